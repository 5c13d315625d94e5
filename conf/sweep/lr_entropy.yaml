# Learning rate and entropy bonus. To make your own sweep, copy this file to
# my_conf/sweep/mine.yaml and run: sweeps run --config-dir my_conf sweep=mine
search:
  space:
    ppo.lr: tag(log, interval(3e-4, 1e-2))
    ppo.entropy_coeff: tag(log, interval(1e-4, 5e-2))
budget:
  trials: 8
  steps: 7200
