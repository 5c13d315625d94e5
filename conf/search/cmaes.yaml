sampler: cmaes
