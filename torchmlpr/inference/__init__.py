"""How a Gaussian process is solved. `GPRegressor(inference=...)` takes a name, or one of these with its settings."""

from torchmlpr.inference.sparse.solver import Sparse
from torchmlpr.inference.vecchia.solver import Vecchia

__all__ = ["Sparse", "Vecchia"]
