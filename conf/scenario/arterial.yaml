# Signal control on the built-in road with five traffic lights.
# To use your own network instead, set scenario.sumocfg to the path of its .sumocfg file.
sumocfg: null
