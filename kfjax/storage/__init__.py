"""The saved format, exported tables, and the look that all plots share."""
