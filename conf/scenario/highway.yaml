# @package _global_
# Automated cars on a highway with an on-ramp and an off-ramp (see docs/highway.md).
# The PPO settings and the budget below suit this road.
scenario:
  kind: highway
ppo:
  lr: 4e-3
  gamma: 0.85
  lambda_: 0.9
  entropy_coeff: 0.0
  train_batch_size: 1500
  minibatch_size: 2048
model:
  hidden: [32, 32]
  activation: tanh
budget:
  steps: 30000
evaluation:
  count: 3
