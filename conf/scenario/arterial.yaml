# The built-in road with five lights. Set sumocfg to use your own network in its place.
sumocfg: null
