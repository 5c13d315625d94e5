# Search the learning rate and the discount factor, for automated cars on the merge.
defaults:
  - override /scenario: merge
search:
  space:
    ppo.lr: tag(log, interval(1e-3, 1e-2))
    ppo.gamma: interval(0.85, 0.98)
budget:
  trials: 6
