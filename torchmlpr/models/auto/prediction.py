"""What an `AutoRegressor` predicts: a `Shape` on the modelled scale, taken back to the target's own."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.special import ndtr, ndtri

from torchmlpr.core.prediction import Prediction
from torchmlpr.likelihoods.predictions import Predictive
from torchmlpr.likelihoods.quadrature import in_tiles
from torchmlpr.models.auto.scale import Scale
from torchmlpr.models.auto.shape import Shape

_NODES, _FURTHEST_SCORE = 161, 6.0  # of the integral for the moments
_COUNTED = 8  # the whole numbers on each side of the median whose probabilities are summed
_FURTHEST_KNEE = 3.0  # in spreads of z above the largest training row
_SUPPORTS = {
    "real": constraints.real,
    "positive": constraints.positive,
    "nonnegative": constraints.nonnegative,
    "count": constraints.nonnegative_integer,
    "share": constraints.unit_interval,
}


class _WithPiles(constraints.Constraint):
    measure = "a probability at an end of the range and a density elsewhere"

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high

    def check(self, value: Tensor) -> Tensor:
        return (value >= self._low) & (value <= self._high)


class ScaledPrediction(Predictive):
    """For each row it holds the parameters of a `Shape`, of which the location is called `mean`.

    The exponential of a heavy tail would have no mean. So on a log scale, y grows only linearly in z above a knee,
    which lies at the largest training row or at the cell's own location, if that is a little higher.
    """

    _likelihood: Scale

    @classmethod
    def of(cls, scale: Scale, shape: Shape) -> "ScaledPrediction":
        return cls(scale, **dict(zip(("mean", *shape._fields[1:]), shape, strict=True)))

    @property
    def _shape(self) -> Shape:
        return Shape(*(each.double() for each in self._cells.values()))

    @property
    def support(self) -> Any:
        scale = self._likelihood
        has_piles = scale.kind != "count" and (scale.floor, scale.ceiling) != (None, None)
        return _WithPiles(*scale.limits) if has_piles else _SUPPORTS[scale.kind]

    def _above_knee(self, z: Tensor) -> Tensor:
        """How far z lies above the knee, in units of log y."""
        scale, shape = self._likelihood, self._shape
        if scale.curve != "log" or scale.largest is None:
            return torch.zeros_like(z)
        knee = shape.location.clamp(scale.largest, scale.largest + _FURTHEST_KNEE)
        return (z.nan_to_num(posinf=0.0) - knee).clamp_min(0) * scale.unit

    def _unrounded_at(self, u: Tensor) -> Tensor:
        excess = self._above_knee(z := self._shape.value(u))
        return self._likelihood.inverse(z + (excess.log1p() - excess) / self._likelihood.unit)

    def _edge(self, y: Tensor, side: int) -> tuple[Tensor, Tensor]:
        """`Scale.edge` with the knee, and the logarithm of the slope that the knee adds."""
        excess = self._above_knee(z := self._likelihood.edge(y.double(), side)).clamp_max(100)
        return z + (excess.expm1() - excess) / self._likelihood.unit, excess

    def _at(self, u: Tensor) -> Tensor:
        y = self._unrounded_at(u.double())
        return (y.round() if self._likelihood.kind == "count" else y).to(self._like.dtype)

    def icdf(self, value: Tensor) -> Tensor:
        return self._at(ndtri(torch.as_tensor(value, dtype=torch.float64, device=self._like.device)))

    def cdf(self, value: Any) -> Tensor:
        y = self._observed(value)
        y = y.floor() if self._likelihood.kind == "count" else y
        return ndtr(self._shape.score(self._edge(y, 1)[0])).to(self._like.dtype)

    def log_prob(self, value: Any) -> Tensor:
        y, scale = self._observed(value).double(), self._likelihood
        is_possible = scale.allows(y)
        y = y.where(is_possible, 1.0 if scale.kind == "count" else 0.5)
        (low, bend), high = self._edge(y, -1), self._edge(y, 1)[0]
        slope = (scale.log_slope(y.where(low == high, 0.5)) + bend).where(low == high, 0.0)
        return (self._shape.log_prob(low, high) + slope).where(is_possible, -math.inf).to(self._like.dtype)

    def _log_tail(self, value: Tensor, side: Tensor) -> Tensor:
        is_count = self._likelihood.kind == "count"
        least, most = (value.ceil(), value.floor()) if is_count else (value, value)
        low, high = (
            self._edge(least, -1)[0].where(side > 0, -math.inf),
            self._edge(most, 1)[0].where(side < 0, math.inf),
        )
        return self._shape.log_prob(low, high).to(self._like.dtype)

    _unrounded = Prediction._unrounded

    def _drawn(self, z: Tensor, *_: Tensor, **cells: Tensor) -> Tensor:
        return self._at(z)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self._likelihood.kind != "count"

    def crps(self, value: Any) -> Tensor:
        below, above = self._crps_parts(self._observed(value))
        return below + above

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        mean, variance = in_tiles(lambda **cells: type(self)(self._likelihood, **cells)._integrated(), **self._cells)
        return mean, variance

    def _integrated(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance of (n,) cells. Of a count, the values near the median are summed one by one."""
        u = torch.linspace(-_FURTHEST_SCORE, _FURTHEST_SCORE, _NODES, dtype=torch.float64).to(self._like)
        weights, median = (-u.square() / 2).softmax(0), self._at(u.new_zeros(())).detach()
        offsets = self._unrounded_at(u[:, None]) - median
        if self._likelihood.kind != "count":
            first, second = weights @ offsets, weights @ offsets.square()
        else:
            steps = torch.arange(_COUNTED).to(u)[:, None]
            above, below = 1 - self.cdf(median + steps), self.cdf(median - steps - 1)
            first = (above - below).sum(0) + weights @ (offsets - offsets.clamp(-_COUNTED, _COUNTED))
            second = ((2 * steps + 1) * (above + below)).sum(0) + weights @ (offsets.square() - _COUNTED**2).relu()
        return median + first, (second - first.square()).clamp_min(0)
