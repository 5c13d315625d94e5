# @package _global_
# Train on your own environment, which you name with scenario.env (see docs/own-code.md).
# The PPO settings below are general-purpose ones.
scenario:
  kind: gym
ppo:
  lr: 1e-3
  gamma: 0.99
  lambda_: 0.95
  entropy_coeff: 0.0
  vf_clip_param: 1e12
  train_batch_size: 1000
  num_epochs: 8
model:
  activation: tanh
budget:
  steps: 50000
evaluation:
  episodes: 5
