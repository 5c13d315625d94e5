# Use the PPO settings in the scenario's file in conf/scenario/, and the built-in defaults for the
# keys that the file does not set. `sweeps run --cfg job` prints the result.
