"""Sparse inference, by Titsias's variational bound on inducing points."""
