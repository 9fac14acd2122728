"""The design matrix of `BayesLinear`, in coordinates that keep its digits.

The *raw* weights are those of the basis's features, then the categories' levels, then the intercept. The
*working* weights belong to the same features less a shift near their mean, so that the intercept is the value
in the middle of the data.
"""

from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Parametrized
from torchmlpr.data.columns import Columns, expand_categories
from torchmlpr.kernels.composite import run_network
from torchmlpr.models.linear.bases import Basis

_SAMPLED_ROWS = 1024
_PROBED_ROWS = 16


class Features(Parametrized):
    """Calling it gives the (n, k) working design matrix."""

    _shift: Tensor
    _probe: Tensor
    _probed: Tensor

    def __init__(self, basis: nn.Module, intercept: bool) -> None:
        super().__init__()
        self.basis, self.intercept = basis, intercept
        self.columns: Columns | None = None
        for name in ("_shift", "_probe", "_probed"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @property
    def count(self) -> int:
        return len(self._shift) + self.intercept

    @property
    def trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.basis.parameters())

    def forward(self, x: Tensor) -> Tensor:
        shifted = self._unshifted(x) - self._shift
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
    def start(self, x: Tensor, columns: Columns, *, centre_basis: bool) -> None:
        self.columns = columns
        numbers, categories = self._positions()
        if isinstance(self.basis, Basis):
            if not numbers and type(self.basis) is not Basis:
                raise InputError("A basis needs a column of numbers or dates, and all of these are categories.")
            self.basis._start(x[:, numbers] if categories else x, centre=centre_basis and self.intercept)
        self._shift = self._unshifted(x[:: max(len(x) // _SAMPLED_ROWS, 1)]).mean(0) * self.intercept
        self._probe = x[:: max(len(x) // _PROBED_ROWS, 1)].clone()
        self.remember()

    @torch.no_grad()
    def remember(self) -> None:
        self._probed = self._unshifted(self._probe).clone()

    @torch.no_grad()
    def changed(self) -> bool:
        """Whether the basis now maps a few of the rows to other features than when they were summarised."""
        if type(self.basis) is Basis:
            return False
        now = self._unshifted(self._probe)
        return now.shape != self._probed.shape or not torch.allclose(now, self._probed, rtol=1e-9, atol=1e-12)

    def change(self, *, to_working: bool) -> Tensor:
        """The (k, k) matrix that takes raw weights to working ones, or back."""
        size = len(self._shift) + 1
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
            names = names + [f"{column.name}={level}" for column in self.columns for level in column.levels]
        else:
            names = [f"feature {index}" for index in range(len(self._shift))]
        return names + ["intercept"] * self.intercept

    def _learned(self) -> dict[str, Any]:
        return {"columns": self.columns and self.columns.to_json()}

    def _relearn(self, learned: dict[str, Any]) -> None:
        self.columns = learned["columns"] and Columns.from_json(learned["columns"])
