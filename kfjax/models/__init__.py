"""Learners, rules, parameters and the likelihood: pure JAX."""
