sampler: grid
