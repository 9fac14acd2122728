"""The search behind `GPRegressor(kernel="auto")`."""

from torchmlpr.models.kernel_search.search import KernelSearch

__all__ = ["KernelSearch"]
