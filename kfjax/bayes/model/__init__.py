"""What is sampled: the joint density of a population, its participants and their responses."""
