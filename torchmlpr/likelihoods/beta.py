"""Shares between 0 and 1."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from torchmlpr.core.parameters import Positive
from torchmlpr.core.scale import spread
from torchmlpr.likelihoods.family import NOISE_SHARE, LogitLink
from torchmlpr.likelihoods.quadrature import Feature
from torchmlpr.likelihoods.special import beta_tail, log_beta
from torchmlpr.likelihoods.starting import Working

_COARSEST, _FINEST = 0.01, 1e-12  # of the margin
_LARGEST_LOGIT = 100.0


class Beta(LogitLink):
    """A share with mean μ = σ(f) and variance μ(1 − μ) / (1 + precision).

    A beta distribution never gives exactly 0 or 1, so those are read as rounded. Their `log_prob` is the probability
    of lying within a margin of that end: half the least distance from an end among the other training rows.
    """

    precision = Positive(limits=(1e-4, 1e6))
    support, _name, _needs = constraints.unit_interval, "beta", "shares from 0 to 1 (divide percentages by 100)"
    _margin: Tensor

    def __init__(self, precision: Any = None) -> None:
        super().__init__(precision=precision)
        self.register_buffer("_margin", torch.tensor(_COARSEST, dtype=torch.float64))

    def _shapes(self, f: Tensor) -> tuple[Tensor, Tensor]:
        f = f.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        return self.precision.to(f) * f.sigmoid(), self.precision.to(f) * (-f).sigmoid()

    def _inside(self, y: Tensor) -> Tensor:
        margin = self._margin.to(y).clamp_min(torch.finfo(y.dtype).eps)
        return torch.where(y <= 0, margin, torch.where(y >= 1, 1 - margin, y))

    def _unrounded(self, y: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
        is_end = (side == 0) & ((y == 0) | (y == 1))
        return self._inside(y).where(is_end, y), (2 * y - 1).where(is_end, side)

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        (a, b), inside = self._shapes(f), self._inside(y)
        logs = (a - 1) * inside.log() + (b - 1) * (-inside).log1p() - log_beta(a, b)
        for end in (0, 1):
            if (y == end).any():
                cells, at, limit = torch.broadcast_tensors(y == end, f, inside)
                chance = self._tail(limit[cells], at[cells], upper=bool(end))
                logs = logs.masked_scatter(cells, chance.clamp_min(torch.finfo(chance.dtype).tiny).log().to(logs))
        return logs

    def sample(self, f: Tensor) -> Tensor:
        return torch.distributions.Beta(*self._shapes(f)).sample()

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, **_: Tensor) -> Tensor:
        return beta_tail(*self._shapes(f), y.clamp(0, 1).logit(), upper=upper)

    def _spread(self, trials: Tensor) -> Tensor:
        return 1 / (1 + self.precision)

    def _noise(self, share: Tensor) -> Tensor:
        """The variance of the logit of y, to first order."""
        return 1 / ((1 + self.precision.to(share)) * share * (1 - share))

    @torch.no_grad()
    def _feature(self, y: Tensor, **_: Tensor) -> Feature:
        share = self._drawn_in(y)
        return Feature(share.logit(), self._noise(share).clamp_max(1).sqrt())

    def _drawn_in(self, y: Tensor) -> Tensor:
        """Near an end, y says only that the mean is within about 1 / precision of it."""
        return (y.clamp(0, 1) * self.precision.to(y) + 0.1) / (self.precision.to(y) + 0.2)

    def _position(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return mean, (variance + self._noise(mean.sigmoid()).clamp_max(100)).sqrt()

    def _start(self, y: Tensor, *, reset: bool, **given: Tensor) -> None:
        if reset or not self._records["precision"].sized:
            nearest = y.minimum(1 - y).where((y > 0) & (y < 1), 1.0).min()
            self._margin = (nearest / 2).clamp(_FINEST, _COARSEST)
        super()._start(y, reset=reset, **given)

    def _typical(self, y: Tensor, **_: Tensor) -> dict[str, Tensor | float]:
        share = self._inside(y)
        return {"precision": (share.mean(0) * (1 - share.mean(0)) / (NOISE_SHARE * spread(share).square())).mean() + 1}

    def _working(self, y: Tensor, **_: Tensor) -> Working:
        noise = self._noise(share := self._drawn_in(y))
        return Working(share.logit(), noise, noise.mean(0).clamp_max(1))
