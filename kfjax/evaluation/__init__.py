"""Evaluation of fitted models: comparison, cross-validation, recovery from simulations, predictive checks."""
