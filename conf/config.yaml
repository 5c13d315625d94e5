# Every key and its default: `sweeps run --cfg job`. What they mean: docs/configuration.md.
defaults:
  - schema
  - _self_
  - scenario: arterial
  - ppo: default
  - model: default
  - search: tpe
  - cluster: auto
  - tracking: mlflow
  - sweep@_global_: null
