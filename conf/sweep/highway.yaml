# Search the learning rate and the discount factor, for automated cars on the highway.
defaults:
  - override /scenario: highway
search:
  space:
    ppo.lr: tag(log, interval(5e-4, 2e-2))
    ppo.gamma: interval(0.6, 0.99)
budget:
  trials: 8
