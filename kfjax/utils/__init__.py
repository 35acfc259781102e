"""Wording, progress bars, argument checks and devices: what any part may need."""
