"""Fixed features of the inputs, for `BayesLinear`. A basis reads numbers and dates; categories pass it by."""

import itertools
import math
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmlpr.core.checks import as_matrix, as_tensor, whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.scale import spread
from torchmlpr.kernels.distance import squared_distances
from torchmlpr.models.registry import register

_MOST_FEATURES = 5000
_MOST_DEGREE = 1000  # beyond this, its binomial coefficients overflow
_MOST_ROWS_FOR_CENTRES = 20_000


class Basis(Parametrized):
    """The columns themselves. Calling a basis maps (n, d) to (n, m)."""

    _laid_out_by_data = False

    def forward(self, x: Tensor) -> Tensor:
        return x

    def _start(self, x: Tensor, *, intercept: bool) -> None:
        """Take from the data whatever was left None."""

    def _names(self, columns: list[str]) -> list[str]:
        return columns

    def _extent(self, means: Tensor, spreads: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """About where each of `width` input columns lies and how far it spreads, given that of the working features."""
        return means[:width], spreads[:width]

    def _working(self, x: Tensor) -> Tensor:
        """Features that span the same functions, given an intercept, but may be better conditioned."""
        return self(x)

    def _change(self, *, to_working: bool) -> Tensor | None:
        """The matrix that takes weights to working ones or back, the intercept last; None if they are the same."""
        return None


def _positive(value: Any, name: str) -> Any:
    if value is None:
        return None
    tensor = as_tensor(value, name)
    if tensor.ndim > 1 or not (tensor.isfinite() & (tensor > 0)).all():
        raise InputError(f"{name} must be a positive number, or one for each column, not {value!r}.")
    return tensor.tolist()


def _require_few(features: int, advice: str) -> None:
    if features > _MOST_FEATURES:
        raise InputError(f"The basis has {features:,} features, and at most {_MOST_FEATURES:,} are allowed. {advice}")


def _per_column(value: Any, x: Tensor, name: str) -> Tensor:
    values = x.new_tensor(value).reshape(-1)
    if len(values) not in (1, x.shape[1]):
        raise InputError(f"{name} has {len(values)} values, but there are {x.shape[1]} columns of numbers.")
    return values.expand(x.shape[1]).clone()


@register()
class PolynomialBasis(Basis):
    """Every product of columns up to `degree`, lowest degree first; `interactions=False` keeps only powers."""

    _centre: Tensor

    def __init__(self, degree: int = 2, *, interactions: bool = True) -> None:
        super().__init__()
        self.degree, self.interactions = whole_number(degree, "degree", least=1, most=_MOST_DEGREE), bool(interactions)
        self.register_buffer("_centre", torch.zeros(0, dtype=torch.float64))

    def _terms(self, width: int) -> list[tuple[int, ...]]:
        """The columns that are multiplied in each feature."""
        count = math.comb(width + self.degree, width) - 1 if self.interactions else width * self.degree
        if count > _MOST_FEATURES:
            raise InputError(
                f"A polynomial of degree {self.degree} in {width} columns has {Decimal(count):,.9g} terms, and at "
                f"most {_MOST_FEATURES:,} are allowed. Lower the degree, or leave out the products of columns with "
                f"polynomial({self.degree}, interactions=False)."
            )
        degrees = range(1, self.degree + 1)
        if not self.interactions:
            return [(column,) * degree for degree in degrees for column in range(width)]
        return [term for k in degrees for term in itertools.combinations_with_replacement(range(width), k)]

    def forward(self, x: Tensor) -> Tensor:
        products = {(): x.new_ones(len(x))} | dict[tuple[int, ...], Tensor]()
        for term in self._terms(x.shape[1]):
            products[term] = products[term[:-1]] * x[:, term[-1]]
        return torch.stack(list(products.values()), dim=1)[:, 1:]

    def _start(self, x: Tensor, *, intercept: bool) -> None:
        self._centre = x.mean(0) * intercept

    def _extent(self, means: Tensor, spreads: Tensor, width: int) -> tuple[Tensor, Tensor]:
        return self._centre + means[:width], spreads[:width]

    def _working(self, x: Tensor) -> Tensor:
        return self(x - self._centre)

    def _change(self, *, to_working: bool) -> Tensor:
        """By the binomial theorem, xᵃ = Σ_b C(a, b) cᵃ⁻ᵇ (x − c)ᵇ in each column."""
        terms = [*self._terms(len(self._centre)), ()]
        change = self._centre.new_ones(len(terms), len(terms))
        binomials, orders = _binomials(self.degree), np.arange(self.degree + 1)
        for column, centre in enumerate((self._centre if to_working else -self._centre).tolist()):
            powers = [term.count(column) for term in terms]
            with np.errstate(over="ignore", invalid="ignore"):
                table = binomials * (centre**orders)[(orders - orders[:, None]).clip(0)]
            if not np.isfinite(table).all():
                raise InputError(f"A polynomial of degree {self.degree} overflows on these data. Lower the degree.")
            change *= change.new_tensor(table)[powers][:, powers]
        return change

    def _names(self, columns: list[str]) -> list[str]:
        return [
            "*".join(columns[i] + f"^{term.count(i)}" * (term.count(i) > 1) for i in dict.fromkeys(term))
            for term in self._terms(len(columns))
        ]


def _binomials(degree: int) -> NDArray[np.float64]:
    """C(a, b) in row b and column a, by Pascal's rule."""
    table = np.zeros((degree + 1, degree + 1))
    table[0] = 1
    for b in range(1, degree + 1):
        table[b, 1:] = table[b - 1, :-1].cumsum()
    return table


@register()
class RadialBasis(Basis):
    """Gaussian bumps exp(−‖(x − centre) / width‖² / 2).

    Left None, `centers` are the middles of up to `count` cells, small where the rows are dense, and each bump's
    `width` is twice the distance to its neighbours.
    """

    _centres: Tensor
    _width: Tensor  # of each column
    _reach: Tensor  # of each bump, in those widths

    def __init__(self, count: int = 20, *, centers: Any = None, width: Any = None) -> None:
        super().__init__()
        self.count, self._given_width = whole_number(count, "count", least=1), _positive(width, "width")
        self._given_centres = None if centers is None else as_matrix(centers, "centers").tolist()
        _require_few(len(self._given_centres or ()), "Pass fewer centers.")
        self._laid_out_by_data = centers is None
        self.register_buffer("_centres", torch.zeros(0, 0, dtype=torch.float64))
        for name in ("_width", "_reach"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        if not len(self._centres):
            self._start(x.detach(), intercept=False)
        centres, width, reach = (each.to(x.device) for each in (self._centres, self._width, self._reach))
        squared = squared_distances((x - centres[0]) / width, (centres - centres[0]) / width)
        return (-0.5 * squared / reach.square()).exp()

    def _start(self, x: Tensor, *, intercept: bool) -> None:
        mean, scale = x.mean(0), spread(x)
        if self._given_centres is None:
            rows = ((x - mean) / scale)[:: math.ceil(len(x) / _MOST_ROWS_FOR_CENTRES)]
            if self.count > _MOST_FEATURES:  # there is at most one bump for each distinct row
                _require_few(min(self.count, len(rows.round(decimals=6).unique(dim=0))), "Lower the count.")
            self._centres = mean + scale * _cell_centres(rows, self.count)
        elif len(self._given_centres[0]) == x.shape[1]:
            self._centres = x.new_tensor(self._given_centres)
        else:
            raise InputError(f"centers has {len(self._given_centres[0])} columns, but x has {x.shape[1]} of numbers.")
        scaled = (self._centres - mean) / scale
        gaps = squared_distances(scaled, scaled).sort(dim=1).values[:, 1:3].sqrt().mean(1)
        given = self._given_width is not None
        self._width = _per_column(self._given_width, x, "width") if given else scale
        self._reach = torch.where((gaps > 0) & (not given), 2 * gaps, 1.0)

    def _extent(self, means: Tensor, spreads: Tensor, width: int) -> tuple[Tensor, Tensor]:
        return self._centres.mean(0), self._width

    def _names(self, columns: list[str]) -> list[str]:
        return [f"bump {index + 1}" for index in range(len(self._centres))]

    def _arguments(self) -> dict[str, Any]:
        return {"count": self.count, "centers": self._given_centres, "width": self._given_width}


def _cell_centres(rows: Tensor, count: int) -> Tensor:
    """Halve the cell that is both fullest and widest, again and again. Rounding does not break ties."""

    def size(cell: Tensor) -> float:
        return round(len(cell) * float((cell.amax(0) - cell.amin(0)).norm()) ** 0.25, 3)

    cells = [rows.round(decimals=6)]
    sizes = [size(cells[0])]
    while len(cells) < count and any(sizes):
        del sizes[largest := sizes.index(max(sizes))]
        cell = cells.pop(largest)
        values = cell[:, cell.std(0).round(decimals=3).argmax()]
        lower = values <= values.median() if values.median() < values.max() else values < values.max()
        cells += [cell[lower], cell[~lower]]
        sizes += map(size, cells[-2:])
    centres = torch.stack([cell.mean(0) for cell in cells])
    return centres[centres[:, 0].argsort(stable=True)]


@register()
class FourierBasis(Basis):
    """cos and sin of 2πkx / period for k = 1, ..., `harmonics`, column by column.

    Left None, the period is twice the column's range, so that the curve need not repeat within the data.
    """

    _period: Tensor
    _origin: Tensor

    def __init__(self, harmonics: int = 5, *, period: Any = None) -> None:
        super().__init__()
        self.harmonics, self._given_period = (
            whole_number(harmonics, "harmonics", least=1, most=_MOST_FEATURES // 2),
            _positive(period, "period"),
        )
        self._laid_out_by_data = period is None
        for name in ("_period", "_origin"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        if not len(self._period):
            self._start(x.detach(), intercept=False)
        angle = 2 * math.pi * (x / self._period.to(x.device))[:, :, None] * torch.arange(1, self.harmonics + 1).to(x)
        return torch.stack([angle.cos(), angle.sin()], dim=3).flatten(1)

    def _start(self, x: Tensor, *, intercept: bool) -> None:
        _require_few(2 * self.harmonics * x.shape[1], "Use fewer harmonics, or fewer columns.")
        twice = 2 * torch.maximum(x.amax(0) - x.amin(0), spread(x))
        self._period = twice if self._given_period is None else _per_column(self._given_period, x, "period")
        self._origin = x.mean(0)

    def _extent(self, means: Tensor, spreads: Tensor, width: int) -> tuple[Tensor, Tensor]:
        return self._origin, self._period / 8

    def _working(self, x: Tensor) -> Tensor:
        return self(x - self._origin)

    def _change(self, *, to_working: bool) -> Tensor:
        """Moving the origin turns each pair of weights through its phase there."""
        cosines, sines = self(self._origin[None] * (1 if to_working else -1)).view(-1, 2).T
        turns = torch.stack([cosines, sines, -sines, cosines], dim=1).view(-1, 2, 2)
        return torch.block_diag(*turns, turns.new_ones(1, 1))

    def _names(self, columns: list[str]) -> list[str]:
        harmonics = range(1, self.harmonics + 1)
        return [f"{wave} {k} of {column}" for column in columns for k in harmonics for wave in ("cos", "sin")]

    def _arguments(self) -> dict[str, Any]:
        return {"harmonics": self.harmonics, "period": self._given_period}


NAMED: dict[str, type[Basis]] = {"polynomial": PolynomialBasis, "radial": RadialBasis, "fourier": FourierBasis}
