"""The kind of a numeric target, and the scales on which it can be modelled."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from torchmlpr.core.scale import is_constant, spread

Kind = Literal["real", "positive", "nonnegative", "count", "share"]
Curve = Literal["identity", "sqrt", "log", "logit"]

_LARGEST_COUNT = 1e9  # beyond this, rounding to whole numbers is lost among other errors
_BEYOND_CENSORED = 3.0  # in spreads of z: how far above the largest limit the true targets may lie
_SMALL = 0.1  # values that all lie below this show no sign of a limit at 1
_FEWEST_PILED, _PILED_SHARE = 5, 0.05
_PILE_WIDTH = 4.0  # in spreads of z: values beyond a pile are very unlikely, but only the kind's limits are certain


@dataclass(frozen=True)
class Scale:
    """z = (curve(y + shift) − centre) / unit, which is standardised.

    The model gives z a continuous distribution. A count stands for all the z that round to it, and an end of the range
    at which the rows pile up stands for all those that lie beyond it.
    """

    kind: Kind = "real"
    curve: Curve = "identity"
    shift: float = 0.0  # which keeps the logarithm of 0 finite
    centre: float = 0.0
    unit: float = 1.0
    largest: float | None = None  # of the training rows' z
    floor: float | None = None  # the piles, other than at the kind's limits
    ceiling: float | None = None

    @classmethod
    def candidates(cls, y: Tensor, sides: Tensor | None = None, *, straight: bool = False) -> list["Scale"]:
        """Those that suit (n,) targets, from the strongest curve to the identity. `straight` leaves only that.

        A target that is censored, on the side −1 or +1, shows that the range goes on beyond it.
        """
        sides = torch.zeros_like(y) if sides is None else sides
        kind, curves = kind_of(y, sides), list[Curve]()
        if kind != "real" and not straight and not is_constant(y[:, None]):
            curves = ["logit" if kind == "share" and y.max() > 0.5 else "log", "sqrt"]
        low, high = cls(kind).limits
        floor, ceiling = (None if (sides == side).any() else _pile(y[sides == 0], side) for side in (-1, 1))
        plain = cls(kind, floor=None if floor == low else floor, ceiling=None if ceiling == high else ceiling)
        return [plain._on(curve, y, _BEYOND_CENSORED * bool((sides > 0).any())) for curve in (*curves, "identity")]

    def _on(self, curve: Curve, y: Tensor, beyond: float) -> "Scale":
        room = y.minimum(1 - y) if curve == "logit" else y
        needs_shift = curve in ("log", "logit") and not room.all()
        shift = room[room > 0].kthvalue(int((room > 0).sum()) // 10 + 1).values.item() if needs_shift else 0.0
        z = (scale := replace(self, curve=curve, shift=shift)).forward(y)
        centre, unit = z.mean().item(), spread(z[:, None]).item()
        return replace(scale, centre=centre, unit=unit, largest=(z.max().item() - centre) / unit + beyond)

    @property
    def limits(self) -> tuple[float, float]:
        return -math.inf if self.kind == "real" else 0.0, 1.0 if self.kind == "share" else math.inf

    def allows(self, y: Tensor) -> Tensor:
        low, high = self.limits
        return (y >= low) & (y <= high) & self.forward(y).isfinite() & ((y % 1 == 0) | (self.kind != "count"))

    def forward(self, y: Tensor) -> Tensor:
        match self.curve:
            case "sqrt":
                y = y.sqrt()
            case "log":
                y = (y + self.shift).log()
            case "logit":
                y = (y + self.shift).log() - (1 - y + self.shift).log()
        return (y - self.centre) / self.unit

    def log_slope(self, y: Tensor) -> Tensor:
        """log dz/dy."""
        logs = torch.full_like(y, -math.log(self.unit))
        match self.curve:
            case "sqrt":
                return logs - (4 * y).log() / 2
            case "log":
                return logs - (y + self.shift).log()
            case "logit":
                return logs + (1 / (y + self.shift) + 1 / (1 - y + self.shift)).log()
        return logs

    def log_jacobian(self, y: Tensor) -> Tensor:
        """log dz/dy across the range of y that is nearer to each of (n,) targets than to any other. Unlike the slope
        at a point, it cannot be inflated where many rows share one value."""
        values, places = y.unique(return_inverse=True)
        if len(values) == 1 or self.curve == "identity":
            return torch.full_like(y, -math.log(self.unit))
        edges = torch.cat([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
        secants = (self.forward(edges).diff() / edges.diff()).log()
        return secants.where(edges.diff() > 1e-6 * values, self.log_slope(values))[places]

    def edge(self, y: Tensor, side: int) -> Tensor:
        """The least z that gives y, for the side −1, or the greatest for +1."""
        y, (low, high) = y + side / 2 * (self.kind == "count"), self.limits
        is_below, is_above = (y < low) | (y == low) & (side < 0), (y > high) | (y == high) & (side > 0)
        z = self.forward(y.masked_fill(is_below | is_above, 0.5))
        for end, direction in self._piles:
            z = z + direction * _PILE_WIDTH * ((direction * (y - end) > 0) | (y == end) & (side == direction))
        return z.masked_fill(is_below, -math.inf).masked_fill(is_above, math.inf)

    def inverse(self, z: Tensor) -> Tensor:
        """y, before any rounding to a count."""
        piled: list[tuple[Tensor, float]] = []
        for end, direction in self._piles:
            past = direction * (z - self.forward(z.new_tensor(end)))
            z, piled = z - direction * past.clamp(0, _PILE_WIDTH), [*piled, ((past >= 0) & (past <= _PILE_WIDTH), end)]
        y = z * self.unit + self.centre
        match self.curve:
            case "sqrt":
                y = y.clamp_min(0).square()
            case "log":
                y = y.exp() - self.shift
            case "logit":
                y = y.sigmoid() * (1 + 2 * self.shift) - self.shift
        for is_piled, end in piled:
            y = y.masked_fill(is_piled, end)  # exactly, or an interval could miss the pile by rounding
        return y.clamp(*self.limits)

    @property
    def _piles(self) -> list[tuple[float, int]]:
        return [(end, direction) for end, direction in ((self.floor, -1), (self.ceiling, 1)) if end is not None]


def kind_of(y: Tensor, sides: Tensor) -> Kind:
    is_count = y.max() < _LARGEST_COUNT and (y % 1 == 0).all()
    if y.min() < 0 or (not is_count and (y[sides < 0] == 0).any()):
        return "real"
    if is_count:
        return "count"
    is_share = _SMALL < y.max() <= 1 and not (y[sides > 0] == 1).any()
    return "share" if is_share else "positive" if y.all() else "nonnegative"


def _pile(y: Tensor, side: int) -> float | None:
    """The least or the greatest value, if many rows have it, and more than have the value next to it."""
    values, counts = (side * y).unique(return_counts=True)
    is_pile = len(values) > 1 and counts[-1] >= max(int(counts[-2]) + 1, _FEWEST_PILED, _PILED_SHARE * len(y))
    return side * values[-1].item() + 0.0 if is_pile else None
