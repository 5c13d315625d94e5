# For your own network. Trial 0 starts from scratch, and all others from the pretrained policy or
# from an imitation of the best baseline.
search:
  space:
    model.init: [pretrained, rival]
    ppo.lr: tag(log, interval(1e-4, 2e-3))
scenario:
  reward: delay_change
ppo:
  gamma: 0.95
  lambda_: 0.8
  entropy_coeff: 0.01
  train_batch_size: 450
  num_epochs: 6
budget:
  trials: 6
  episodes: 10
evaluation:
  count: 2
finals:
  seeds: 3
