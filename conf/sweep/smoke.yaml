# Run two short trials, to check within a minute that everything works.
search:
  space:
    ppo.lr: tag(log, interval(1e-3, 1e-2))
budget:
  trials: 2
  steps: 720
evaluation:
  count: 2
  episodes: 1
finals:
  enabled: false
