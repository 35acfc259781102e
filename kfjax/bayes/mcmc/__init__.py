"""How a posterior is sampled: NUTS in reparameterised coordinates, with jumps between modes."""
