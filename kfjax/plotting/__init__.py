"""Figures, drawn from arrays and data frames. Nothing here knows a result class."""
