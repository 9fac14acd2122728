"""The design matrix of `BayesLinear`, in coordinates that keep its digits.

The *raw* weights are those of the basis's features, then the categories' levels, then the intercept. The
*working* weights belong to the same features less a shift near their mean, so that the intercept is the value
in the middle of the data.
"""

import hashlib

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import total_memory
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.stored import Stored, own_tensors, stored
from torchmlpr.data.columns import Columns, expand_categories
from torchmlpr.kernels.composite import run_network
from torchmlpr.models.linear.bases import Basis

_SAMPLED_ROWS = 1024
_MOST_WEIGHTS = 5000  # each step factorises a square matrix of this size
_FEW_WEIGHTS, _MATRICES = 1000, 24  # for more, a fit's square matrices and their gradients may fill the memory


def require_few_weights(count: int) -> None:
    if count > _MOST_WEIGHTS:
        raise InputError(
            f"These columns and their categories need {count:,} weights, and a linear model takes at most "
            f'{_MOST_WEIGHTS:,}. Use fewer, or a GP with projection="pca".'
        )


class Features(Parametrized):
    """Calling it gives the (n, k) working design matrix."""

    _stored = stored(Stored("columns", read=Columns.from_json))
    _shift: Tensor

    def __init__(self, basis: nn.Module, intercept: bool) -> None:
        super().__init__()
        self.basis, self.intercept = basis, intercept
        self.columns: Columns | None = None
        self.register_buffer("_shift", torch.zeros(0, dtype=torch.float64))

    @property
    def slopes(self) -> int:
        """How many weights there are besides the intercept."""
        return len(self._shift)

    @property
    def count(self) -> int:
        return self.slopes + self.intercept

    @property
    def trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.basis.parameters())

    @property
    def effects(self) -> int:
        """The number of slopes, with all the levels of a category as one."""
        spare = int(self.is_level.sum())
        return self.slopes - (spare and spare - len(self._positions()[1]))

    @property
    def is_level(self) -> Tensor:
        """Which slopes belong to a category's levels."""
        levels = sum(self.columns.levels) if self.columns and isinstance(self.basis, Basis) else 0
        return torch.arange(self.slopes, device=self._shift.device) >= self.slopes - levels

    def forward(self, x: Tensor) -> Tensor:
        features = self._unshifted(x)
        if features.shape[1] != self.slopes:
            raise InputError(f"The basis now gives {features.shape[1]} features instead of {self.slopes}. Fit again.")
        shifted = features - self._shift
        return nn.functional.pad(shifted, (0, 1), value=1.0) if self.intercept else shifted

    def _unshifted(self, x: Tensor) -> Tensor:
        assert self.columns is not None
        levels = self.columns.levels
        if not isinstance(self.basis, Basis):
            return run_network(self.basis, expand_categories(x, levels, spare=False)[0])
        if not any(levels):
            return self.basis._working(x)
        numbers, categories = self._positions()
        one_hot = expand_categories(x[:, categories], [levels[i] for i in categories], spare=False)[0]
        return torch.cat([self.basis._working(x[:, numbers]), one_hot], dim=1) if numbers else one_hot

    def _positions(self) -> tuple[list[int], list[int]]:
        assert self.columns is not None
        levels = self.columns.levels
        return [i for i, count in enumerate(levels) if not count], [i for i, count in enumerate(levels) if count]

    @torch.no_grad()
    def start(self, x: Tensor, columns: Columns) -> None:
        self.columns = columns
        numbers, categories = self._positions()
        if isinstance(self.basis, Basis):
            if not numbers and type(self.basis) is not Basis:
                raise InputError("A basis needs a column of numbers or dates, and all of these are categories.")
            self.basis._start(x[:, numbers] if categories else x, intercept=self.intercept)
        require_few_weights(count := self._unshifted(x[:1]).shape[1] if isinstance(self.basis, Basis) else 0)
        if count > _FEW_WEIGHTS and _MATRICES * count**2 * x.element_size() > total_memory(x.device):
            raise InputError(f"A fit of {count:,} weights does not fit into the memory. Use fewer features.")
        self._shift = self._unshifted(x[:: max(len(x) // _SAMPLED_ROWS, 1)]).mean(0) * self.intercept

    def digest(self) -> str:
        """Stands for the basis's state, so that a summary of the rows is known to be stale when that changes.

        It is of float32 values, which survive casting and moving the model.
        """
        digest = hashlib.sha256()
        for module in self.basis.modules():
            for name, value in (vars(module) | own_tensors(module)).items():
                if isinstance(value, Tensor):
                    digest.update(value.detach().float().cpu().numpy().tobytes())
                elif isinstance(value, int | float | str) and name != "training":
                    digest.update(f"{name}={value}".encode())
        return digest.hexdigest()

    def unseen_variance(self, x: Tensor, prior_variance: Tensor) -> Tensor:
        """(n, p): a level without a weight is as uncertain as its fellows were before the data, (p, k) raw."""
        assert self.columns is not None
        total, stop = x.new_zeros(len(x), len(prior_variance)), self.slopes
        for position in reversed(self._positions()[1]) if isinstance(self.basis, Basis) else ():
            count = self.columns.levels[position]
            total = total + (x[:, position, None] >= count) * prior_variance[:, stop - count : stop].mean(1)
            stop -= count
        return total

    def change(self, *, to_working: bool) -> Tensor:
        """The (k, k) matrix that takes raw weights to working ones, or back."""
        size = self.slopes + 1
        shift, basis = torch.eye(size).to(self._shift), torch.eye(size).to(self._shift)
        shift[-1, :-1] = self._shift if to_working else -self._shift
        own = self.basis._change(to_working=to_working) if isinstance(self.basis, Basis) else None
        if own is not None:
            places = torch.tensor([*range(len(own) - 1), size - 1], device=own.device)
            basis[places[:, None], places] = own
        return (shift @ basis if to_working else basis @ shift)[: self.count, : self.count]

    @property
    def names(self) -> list[str]:
        assert self.columns is not None
        if isinstance(self.basis, Basis):
            names = self.basis._names([column.name for column in self.columns if not column.levels])
            names = names + [name for column in self.columns if column.levels for name in column.feature_names]
        else:
            names = [f"feature {index}" for index in range(self.slopes)]
        return names + ["intercept"] * self.intercept
