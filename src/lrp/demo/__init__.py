"""A synthetic workload and a mock provider, so that everything runs with no key or network."""
