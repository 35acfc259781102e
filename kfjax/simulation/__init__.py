"""Tasks, and agents that play them."""
