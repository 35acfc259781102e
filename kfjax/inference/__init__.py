"""Estimating parameters from choices."""
