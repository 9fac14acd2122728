"""Kernels that depend only on the distance between rows."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.checks import one_of, quoted
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Positive, slot_of
from torchmlpr.core.scale import spread
from torchmlpr.data.columns import expand_categories
from torchmlpr.kernels.base import Dims, Kernel
from torchmlpr.kernels.distance import distances, squared_distances
from torchmlpr.kernels.periodogram import strongest_period
from torchmlpr.kernels.start import Start

VARIANCE_LIMITS = (1e-10, 1e8)
LARGEST_EXPONENT = 200.0  # exp(−200) is nothing, and further out processors slow down on subnormal numbers


def per_column(values: Tensor, owners: list[int], width: int, name: str) -> Tensor:
    """Spread one value, or one for each of `width` user's columns, over the feature columns they own."""
    if values.numel() == 1:
        return values.reshape(())
    if values.shape != (width,):
        raise InputError(f"{name} has {values.numel()} values, but the kernel reads {width} columns.")
    return values if len(owners) == width else values[owners]


class Stationary(Kernel):
    """variance · profile(r), with r the distance after dividing each column by its lengthscale.

    `ard=False` shares one lengthscale among the columns. Two rows of different categories are 1 apart in
    that column. A subclass writes `profile`, and declares any further hyperparameter as a `Positive()`.
    """

    lengthscale = Positive()
    variance = Positive(limits=VARIANCE_LIMITS, may_be_zero=True)
    log_lengthscale: Tensor
    log_variance: Tensor
    _origin: Tensor

    def __init__(
        self, lengthscale: Any = None, *, variance: Any = None, ard: bool = True, dims: Dims = None, **others: Any
    ) -> None:
        super().__init__(dims=dims, lengthscale=lengthscale, variance=variance, **others)
        self.ard = bool(one_of(ard, "value of ard", (True, False)))
        if self.variance.numel() > 1:
            raise InputError(f"variance must be one number, not {variance!r}.")
        if not ard and self.lengthscale.numel() > 1:
            raise InputError(f"ard=False shares one lengthscale, but {self.lengthscale.numel()} were given.")
        self.register_buffer("_origin", torch.zeros(0, dtype=torch.float64))

    def profile(self, r: Tensor) -> Tensor:
        """The correlation at scaled distance r ≥ 0, cell by cell, with profile(0) = 1."""
        raise NotImplementedError(f"{type(self).__name__} must define profile(r).")

    def _of_squared(self, squared: Tensor) -> Tensor:
        return self.profile(distances(squared))

    def _centred(self, x: Tensor, levels: list[int]) -> Tensor:
        """Distances ignore the origin, but rounding does not: a timestamp would lose half its digits."""
        origin = self._origin if len(self._origin) == x.shape[1] else x[:1].detach().sum(0)
        return x - (origin * x.new_tensor([count == 0 for count in levels]) if any(levels) else origin)

    def _unscaled_features(self, x: Tensor, levels: list[int]) -> tuple[Tensor, list[int]]:
        """The features before division by the lengthscales, and the column that owns each."""
        return expand_categories(self._centred(x, levels), levels, height=math.sqrt(0.5))

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        features, owners = self._unscaled_features(x, levels)
        return features / per_column(self.lengthscale, owners, len(levels), "lengthscale")

    def _lengthscale_owners(self) -> list[int]:
        """For each feature column, the entry of `lengthscale` that divides it."""
        assert self._columns is not None
        owners = self._unscaled_features(*self._select(self._like.reshape(0, len(self._columns)), self._columns))[1]
        return owners if self.lengthscale.numel() > 1 else [0] * len(owners)

    def _pairs(self, a: Tensor, b: Tensor) -> Tensor:
        return squared_distances(a, b)

    def _own_pairs(self, a: Tensor) -> Tensor:
        return a.new_zeros(len(a))

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return self.variance * self._of_squared(next(tables))

    def _start(self, start: Start) -> None:
        super()._start(start)
        self._origin = self._select(start.x, start.columns)[0].mean(0).to(self._like)

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        x, levels = self._select(start.x, start.columns)
        scales = torch.where(x.new_tensor(levels) > 0, math.sqrt(0.5), spread(x))
        if start.shrink is not None:
            scales = scales * start.shrink[self._positions(start.columns)]
        # Either way, two typical rows start about √2 lengthscales apart.
        lengthscale = scales * math.sqrt(len(levels)) if self.ard else scales.norm() + (not levels)
        return {"lengthscale": start.stretch * lengthscale, "variance": start.variance}


class RBF(Stationary):
    """variance · exp(−r²/2): infinitely smooth functions."""

    def profile(self, r: Tensor) -> Tensor:
        return _gaussian(r.square())

    def _of_squared(self, squared: Tensor) -> Tensor:
        return _gaussian(squared) if type(self).profile is RBF.profile else super()._of_squared(squared)


def _gaussian(squared: Tensor) -> Tensor:
    return _Matern.apply(squared, math.inf)


class Matern(Stationary):
    """Functions with ⌊nu⌋ derivatives. With s = √(2 nu) r, the profile for nu = 1/2, 3/2 and 5/2 is

    exp(−s),  (1 + s) exp(−s)  and  (1 + s + s²/3) exp(−s).
    """

    def __init__(
        self, nu: float = 2.5, *, lengthscale: Any = None, variance: Any = None, ard: bool = True, dims: Dims = None
    ) -> None:
        super().__init__(lengthscale, variance=variance, ard=ard, dims=dims)
        if nu not in (0.5, 1.5, 2.5):
            raise InputError(f"nu must be 0.5, 1.5 or 2.5, not {quoted(nu)}. For smoother functions use RBF.")
        self.nu = float(nu)

    def profile(self, r: Tensor) -> Tensor:
        return _Matern.apply(r.square(), self.nu)

    def _of_squared(self, squared: Tensor) -> Tensor:
        own = type(self).profile is Matern.profile
        return _Matern.apply(squared, self.nu) if own else super()._of_squared(squared)


def _matern_slope(s: Tensor, decay: Tensor, nu: float) -> Tensor:
    """The derivative of the Matern profile for r², given s and decay = exp(−s)."""
    if nu == 0.5:
        apart = s > math.sqrt(torch.finfo(s.dtype).eps)
        return torch.where(apart, -0.5 * decay / torch.where(apart, s, 1.0), 0.0)
    return -5 / 6 * torch.addcmul(decay, s, decay) if nu == 2.5 else (-1.5 if nu == 1.5 else -0.5) * decay


class _Matern(torch.autograd.Function):
    """The Matern profile as a function of r², with nu = ∞ for the RBF.

    In r² the derivative is finite where rows coincide, and it takes a third of the passes that autograd
    makes through the square root.
    """

    @staticmethod
    def forward(ctx: Any, squared: Tensor, nu: float) -> Tensor:
        s = squared * 0.5 if nu == math.inf else (squared * (2 * nu)).sqrt_()
        decay = s.clamp_max_(LARGEST_EXPONENT).neg().exp_()
        ctx.nu = nu
        ctx.save_for_backward(squared, s, decay)
        if nu == 2.5:
            return torch.addcmul(s, s, s, value=1 / 3).add_(1).mul_(decay)
        return torch.addcmul(decay, s, decay) if nu == 1.5 else decay.view_as(decay)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        squared, s, decay = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted, so the slope needs a graph
            s = squared * 0.5 if ctx.nu == math.inf else distances(squared) * math.sqrt(2 * ctx.nu)
            decay = (-s).exp()
        return gradients[0] * _matern_slope(s, decay, ctx.nu), None


class RationalQuadratic(Stationary):
    """variance · (1 + r²/(2 alpha))^−alpha: a mixture of RBFs of many lengthscales, one RBF as alpha grows."""

    alpha = Positive(limits=(1e-4, 1e4))

    def __init__(
        self, lengthscale: Any = None, *, alpha: Any = None, variance: Any = None, ard: bool = True, dims: Dims = None
    ) -> None:
        super().__init__(lengthscale, variance=variance, ard=ard, dims=dims, alpha=alpha)

    def profile(self, r: Tensor) -> Tensor:
        return self._mixture(r.square())

    def _of_squared(self, squared: Tensor) -> Tensor:
        own = type(self).profile is RationalQuadratic.profile
        return self._mixture(squared) if own else super()._of_squared(squared)

    def _mixture(self, squared: Tensor) -> Tensor:
        return (-self.alpha * (squared * (0.5 / self.alpha)).log1p()).exp()


class Periodic(RBF):
    """variance · exp(−2 Σ_d sin²(π Δ_d / period_d) / lengthscale_d²).

    This is an RBF on each column wrapped around a circle, so it is valid in any dimension, and its
    lengthscale has no units. A period left None starts at the peak of the data's periodogram.
    """

    # The likelihood has a narrow peak at the right period, which a random move would only lose.
    period = Positive(restart_spread=0.0)

    def __init__(
        self, period: Any = None, *, lengthscale: Any = None, variance: Any = None, ard: bool = True, dims: Dims = None
    ) -> None:
        super().__init__(lengthscale, variance=variance, ard=ard, dims=dims, period=period)

    def _unscaled_features(self, x: Tensor, levels: list[int]) -> tuple[Tensor, list[int]]:
        if any(levels):
            raise InputError("A periodic kernel cannot read a category. Pick its columns with dims=[...].")
        owners = list(range(len(levels)))
        angle = self._centred(x, levels) * (2 * math.pi / per_column(self.period, owners, len(levels), "period"))
        return torch.cat([angle.cos(), angle.sin()], dim=1), owners * 2

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        positions, record = self._positions(start.columns), self._records["period"]
        if record.given is None and (start.reset or not record.sized):
            periods = [
                strongest_period(start.x[:, i], start.residual, [p for column, p in start.periods if column == i])
                for i in positions
            ]
        else:
            known = self.period.detach() if record.given is None else torch.tensor(record.given, dtype=torch.float64)
            periods = slot_of(self, "period").shaped(known, torch.Size([len(positions)])).tolist()
        start.periods.extend(zip(positions, periods, strict=True))
        lengthscale = torch.full((len(positions),) if self.ard else (), math.sqrt(max(len(positions), 1)))
        return {"period": start.x.new_tensor(periods), "lengthscale": lengthscale, "variance": start.variance}
