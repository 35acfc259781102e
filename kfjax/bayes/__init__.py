"""Posteriors of bandit models, in three layers.

`model/` is what is sampled, and `mcmc/` is how. The modules here are `kf.sample` and its result.
"""
