"""Many small bounded optimisations at once. Nothing here knows of bandits."""
