# The phase scorer, with the defaults of sweeps/config/schema.py.
