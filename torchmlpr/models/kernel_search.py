"""The search behind `GPRegressor(kernel="auto")`."""

from typing import TYPE_CHECKING, Any

from torchmlpr.core.parameters import Parametrized
from torchmlpr.training import FitResult, Trainer

if TYPE_CHECKING:
    from torchmlpr.models.gp import GPRegressor


class KernelSearch(Parametrized):
    @classmethod
    def asked_for(cls, kernel: Any) -> "KernelSearch | None":
        """The search that a value of `kernel=` stands for, if it is one."""
        return kernel if isinstance(kernel, cls) else None

    def _run(self, model: "GPRegressor", trainer: Trainer) -> FitResult:
        """Fit a model that has its data, and leave it with the winning kernel."""
        raise NotImplementedError
