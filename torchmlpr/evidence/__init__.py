"""The evidence of a model, with its error, and the probability of each of several models."""

__all__: list[str] = []
