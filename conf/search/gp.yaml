sampler: gp
