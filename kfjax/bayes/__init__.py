"""Posteriors of bandit models: the hierarchical model, its sampler and the result."""
