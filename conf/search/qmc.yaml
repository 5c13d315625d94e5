sampler: qmc
