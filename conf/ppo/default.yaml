# The scenario's own settings: conf/scenario/, and beneath that sweeps/config/schema.py.
