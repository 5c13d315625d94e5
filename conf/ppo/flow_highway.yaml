# @package _global_
# The PPO settings of the multiagent_highway experiment in the Flow framework.
# The batches are large, so set budget.steps to a million or more.
ppo:
  train_batch_size: 30000
  minibatch_size: 4096
  num_epochs: 10
  gamma: 0.999
  lambda_: 0.97
  kl_coeff: 0.2
  kl_target: 0.02
  lr: 3e-4
  lr_final_fraction: 1.0
  entropy_coeff: 0.0
model:
  hidden: [32, 32, 32]
  activation: tanh
