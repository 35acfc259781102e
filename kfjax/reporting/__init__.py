"""The HTML report: run every analysis, and say what they found."""
