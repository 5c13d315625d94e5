# The built-in model that suits the scenario, with the defaults of sweeps/config/schema.py.
