"""The Gaussian process algebra of a GPLVM, whose inputs are latent points."""
