# Search every PPO setting that matters for signal control, the model's size and the reward.
# This is a large sweep: run it on a cluster or overnight.
search:
  space:
    ppo.lr: tag(log, interval(1e-4, 1e-2))
    ppo.entropy_coeff: tag(log, interval(1e-3, 2e-1))
    ppo.gamma: interval(0.7, 0.98)
    ppo.lambda_: interval(0.5, 0.98)
    ppo.clip_param: interval(0.1, 0.4)
    ppo.num_epochs: int(interval(2, 10))
    ppo.train_batch_size: choice(120, 240, 480, 960)
    ppo.minibatch_size: [null, 64, 128, 256, 512]
    model.hidden: choice([32, 32], [64, 64], [128, 128])
    scenario.reward: choice(delay, log_delay, queue)
budget:
  trials: 64
  steps: 45000
evaluation:
  episodes: 3
