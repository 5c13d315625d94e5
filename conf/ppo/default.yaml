# The defaults of sweeps/config/schema.py: small batches, for signals on any network.
