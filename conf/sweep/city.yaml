# For your own network. Trial 0, which stands in the finals as the defaults, has the values below
# the space. The others also try an imitation of the best baseline, and longer greens.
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
  # A shorter horizon does not see what a switch costs a long queue, and training then adds delay.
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
