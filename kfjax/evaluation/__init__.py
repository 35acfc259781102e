"""Judge fitted models: compare them, recover them from simulations, and try to falsify them."""
