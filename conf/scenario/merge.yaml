# @package _global_
# Automated cars on a one-lane road that jams where an on-ramp joins it (see docs/highway.md).
# The PPO settings and the budget below suit this road.
scenario:
  kind: highway
  length_m: 600
  lanes: 1
  on_ramp_m: 400
  off_ramp_m: null
  ramp_length_m: 200
  ramp_speed_mps: 15
  main_per_hour: 1400
  automated_share: 0.2
  ramp_per_hour: 800
  entry_speed: avg
  step_s: 0.5
  warmup_steps: 100
  episode_steps: 1100
  decision_steps: 4
  acceleration_mps2: 2.6
  sees_merge: true
  shared_reward: true
ppo:
  lr: 2e-3
  gamma: 0.94
  lambda_: 0.9
  entropy_coeff: 0.01
  train_batch_size: 1100
  minibatch_size: 256
  normalize_observations: true
  normalize_rewards: true
budget:
  steps: 110000
evaluation:
  count: 3
