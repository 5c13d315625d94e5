# The primary config. `sweeps run --cfg job` prints every key with its default value, and
# docs/configuration.md explains the keys.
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
