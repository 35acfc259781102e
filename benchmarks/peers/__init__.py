"""What kfjax is measured against. Nothing here imports JAX or kfjax."""
