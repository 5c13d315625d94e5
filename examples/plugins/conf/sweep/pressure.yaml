# From examples/plugins: sweeps run sweep=pressure
scenario:
  sumocfg: net/street.sumocfg
  reward: pressure:reward
baselines:
  custom:
    longest_queue: pressure:longest_queue
search:
  space:
    scenario.reward_args.weight_out: interval(0, 1)
budget:
  trials: 6
