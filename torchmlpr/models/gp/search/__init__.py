"""The search behind `GPRegressor(kernel="auto")`."""

from torchmlpr.models.gp.search.search import KernelSearch

__all__ = ["KernelSearch"]
