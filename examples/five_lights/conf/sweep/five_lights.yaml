# From examples/five_lights: sweeps run sweep=five_lights
# On the head of four nodes, add cluster.address=auto.
defaults:
  - override /scenario: gym
  - override /ppo: large_batch
scenario:
  env: lights:TrafficLightEnv
  objective: queue
  direction: min
  aggregate: mean
  existing: {fixed_plan: true}
model:
  module: model:TrafficLightModel
ppo:
  minibatch_size: 128 # RLlib's default.
  # Without these two it learns next to nothing, and the health check says why.
  normalize_observations: true
  normalize_rewards: true
search:
  space:
    ppo.lr: tag(log, interval(5e-5, 1e-3))
    ppo.lambda_: interval(0.7, 0.95)
budget:
  trials: 4
  steps: 320000
