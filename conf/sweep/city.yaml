# The sweep for your own road network (see docs/starting.md).
# Trial 0 uses the fixed values further down, which the finals call "the defaults". The other trials
# also try imitating the best baseline (model.init=rival) and keeping greens longer (model.lean).
search:
  space:
    model.init: [pretrained, rival]
    model.lean: interval(0, 12)
    ppo.lr: tag(log, interval(1e-4, 2e-3))
model:
  init: pretrained
scenario:
  reward: delay_change
ppo:
  lr: 5e-4
  # With a lower gamma, PPO does not look far enough ahead to see how much a phase switch delays
  # a long queue, and training then makes the delay worse.
  gamma: 0.99
  lambda_: 0.9
  entropy_coeff: 0.0
  train_batch_size: 600
  num_epochs: 6
budget:
  trials: 8
  episodes: 10
evaluation:
  count: 2
finals:
  seeds: 3
