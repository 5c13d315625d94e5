# Use the Ray cluster at RAY_ADDRESS, or start Ray on this machine if that variable is not set.
# The sweep chooses a value for each cluster.* key that you leave unset.
address: null
