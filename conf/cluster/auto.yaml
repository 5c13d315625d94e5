# Embedded Ray, or the cluster at RAY_ADDRESS. The planner chooses whatever is not set.
address: null
