# From examples/plugins: sweeps run sweep=loops
scenario:
  sumocfg: net/street.sumocfg
  observation: loops:Loops
search:
  space:
    scenario.observation_args.setback_m: interval(25, 80)
    ppo.lr: tag(log, interval(5e-4, 5e-3))
budget:
  trials: 6
