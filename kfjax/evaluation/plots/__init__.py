"""The figures of this package's results."""
