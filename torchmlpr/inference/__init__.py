"""How a Gaussian process is solved. `GPRegressor(inference=...)` takes a name, or one of these with its settings."""

from torchmlpr.inference.approximations import Sparse, Vecchia

__all__ = ["Sparse", "Vecchia"]
