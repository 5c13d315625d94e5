# Search the learning rate and the entropy bonus. To make your own sweep, copy this file to
# conf/sweep/mine.yaml and run: sweeps run sweep=mine
search:
  space:
    ppo.lr: tag(log, interval(2e-4, 2e-2))
    ppo.entropy_coeff: tag(log, interval(1e-3, 2e-1))
budget:
  trials: 8
  steps: 7200
