"""Collinear inputs, such as a spectrum's channels, as a few whitened principal components."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core import syntax
from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.scale import is_constant
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Column, Columns
from torchmlpr.models.latent.ppca import PPCA
from torchmlpr.models.latent.spectrum import Spectrum, supported_components
from torchmlpr.models.registry import register

_ROWS_PER_COMPONENT = 4
_MOST_AUTOMATIC = 64
_KEPT_VARIANCE = 0.99


@register()
class Projection(Parametrized):
    """Standardises the columns of numbers and dates, and gives their PPCA scores, whitened. Categories pass through."""

    _centre: Tensor
    _matrix: Tensor

    def __init__(self, n_components: int | str = "auto") -> None:
        super().__init__()
        self._asked = n_components if n_components == "auto" else whole_number(n_components, "n_components", least=1)
        for name in ("_centre", "_matrix"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @classmethod
    def of(cls, choice: Any) -> "Projection | None":
        """From None, "pca", "pca(10)", a number of components, or a `PPCA` that has that number."""
        if choice is None or isinstance(choice, cls):
            return choice
        if isinstance(choice, PPCA):
            return cls(choice._arguments()["n_components"])
        if isinstance(choice, numbers.Real):
            return cls(choice)  # type: ignore[arg-type]
        return syntax.build(syntax.tree(choice, "projection"), "projection", {"pca": cls})

    @property
    def n_components(self) -> int | str:
        return self._matrix.shape[1] if self._matrix.numel() else self._asked

    def forward(self, x: Tensor, columns: Columns) -> Tensor:
        numeric = torch.tensor(columns.levels, device=x.device) == 0
        return torch.cat([(x[:, numeric] - self._centre) @ self._matrix, x[:, ~numeric]], dim=1)

    def _columns(self, columns: Columns) -> Columns:
        scores = (Column(f"pc{index + 1}") for index in range(self._matrix.shape[1]))
        return Columns((*scores, *(column for column in columns if column.levels)), named=True)

    @torch.no_grad()
    def _start(self, x: Tensor, columns: Columns, y: Tensor, *, reset: bool) -> None:
        values = x[:, torch.tensor(columns.levels, device=x.device) == 0]
        if not reset and self._matrix.numel() and len(self._centre) == values.shape[1]:
            return
        centre, varying = values.mean(0), ~is_constant(values)
        if not varying.any():
            raise InputError("A projection needs columns of numbers that vary, and these rows have none.")
        stretch = torch.where(varying, 1 / values.std(0), 0.0)
        spectrum = Spectrum.of(rows := (values - centre) * stretch)
        count = _enough(rows, spectrum, y) if isinstance(self._asked, str) else self._asked
        if count > spectrum.rank:
            raise InputError(
                f"The projection asks for {counted(count, 'component')}, but {counted(len(x), 'row')} of these "
                f"{counted(values.shape[1], 'column')} span only {spectrum.rank}. Ask for fewer."
            )
        self._centre = centre
        self._matrix = stretch[:, None] * spectrum.axes(count) * (len(x) / spectrum.values[:count]).sqrt()

    def _arguments(self) -> dict[str, Any]:
        return {"n_components": self._asked}


def _enough(rows: Tensor, spectrum: Spectrum, y: Tensor) -> int:
    """Those that describe the inputs, and further ones as far as they help a line to predict y, by its BIC.

    A faint component can matter much: most of a spectrum's variance is its baseline, not the substance sought.
    """
    n = len(rows)
    most = max(min(spectrum.rank, n // _ROWS_PER_COMPONENT, _MOST_AUTOMATIC), 1)
    shares = spectrum.values.cumsum(0) / spectrum.values.sum()
    describing, above_noise = int((shares < _KEPT_VARIANCE).sum()) + 1, supported_components(rows, spectrum, n)
    if above_noise and shares[above_noise - 1] > 0.5:  # else the "noise" is the columns' own information
        describing = min(describing, above_noise)
    targets = y - y.mean(0)
    along = (rows @ spectrum.axes(most)).T @ targets / spectrum.values[:most, None].sqrt()
    left = (1 - along.square().cumsum(0) / targets.square().sum(0)).nan_to_num(1.0).clamp_min(1e-12)
    criterion = n * left.log().mean(1) + math.log(n) * torch.arange(most, device=y.device)
    return min(max(describing, int(criterion.argmin()) + 1), most)
