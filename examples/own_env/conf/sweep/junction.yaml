# From examples/own_env: sweeps run sweep=junction
defaults:
  - override /scenario: gym
scenario:
  env: junction:TrafficLightEnv
  files: [net]
  objective: standing
  direction: min
  existing: {fixed_plan: true}
model:
  module: model:TrafficLightModel
ppo:
  lr: 1e-2
  gamma: 0.8
  train_batch_size: 100
search:
  space:
    ppo.lr: tag(log, interval(1e-3, 3e-2))
    scenario.env_config.green_s: choice(5, 10)
    model.args.width: choice(16, 64)
budget:
  trials: 4
  steps: 1200
evaluation:
  count: 2
  episodes: 2
finals:
  top: 1
