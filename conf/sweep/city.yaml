# The sweep for your own road network (see docs/starting.md).
# A few PPO trials train the pretrained policy, and the best weights are then fine-tuned on the whole
# network's delay. Fine-tuning gains the most for its episodes, so it gets most of them.
search:
  space:
    model.lean: interval(0, 3)
    ppo.lr: tag(log, interval(3e-4, 3e-3))
model:
  init: pretrained
scenario:
  reward: delay_change
  decision_s: 2
ppo:
  lr: 1e-3
  # With a lower gamma, PPO does not look far enough ahead to see how much a phase switch delays
  # a long queue, and training then makes the delay worse.
  gamma: 0.995
  lambda_: 0.95
  entropy_coeff: 0.0
  train_batch_size: 1200
  num_epochs: 6
budget:
  trials: 4
  episodes: 30
evaluation:
  count: 3
  # A congested episode's delay varies by about a tenth, so fewer would choose weights by luck.
  episodes: 6
finetune:
  episodes: 216
finals:
  episodes: 16
