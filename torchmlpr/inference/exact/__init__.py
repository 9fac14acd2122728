"""Exact inference, by Cholesky factorisation."""
