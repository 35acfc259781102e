"""The saved format, checkpoints and exported tables."""
