"""Bayesian linear regression and its parts."""

__all__: list[str] = []
