# From examples/plugins: sweeps run sweep=buses
scenario:
  sumocfg: net/street.sumocfg
  objective: bus_delay_s
  limits:
    passenger_delay_s: 9 # SUMO calls a car "passenger".
search:
  space:
    scenario.priority.bus: tag(log, interval(3, 100))
budget:
  trials: 6
