# Learning rate and horizon, for automated cars on the highway.
defaults:
  - override /scenario: highway
search:
  space:
    ppo.lr: tag(log, interval(2e-4, 1e-2))
    ppo.gamma: interval(0.95, 0.999)
budget:
  trials: 8
