"""Amounts that are often exactly zero, such as claims or rainfall."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Gamma, constraints

from torchmlpr.core.parameters import Between, Positive
from torchmlpr.likelihoods.family import ONE, LogLink
from torchmlpr.likelihoods.poisson import poisson_draws
from torchmlpr.likelihoods.quadrature import Feature
from torchmlpr.likelihoods.special import gamma_tail

_TERMS = 32  # of the density's series
_MOST_AMOUNTS = 1e6  # the sum of more is as good as a gamma variable


class Tweedie(LogLink):
    """The sum of a Poisson number of gamma amounts, which is 0 if there are none.

    For one unit of exposure, its mean is μ = exp(f) and its variance is scale^(2 − power) · μ^power. So `scale` has
    the units of y, and its power is the usual dispersion. Both moments grow in proportion to the exposure.
    At 0, `log_prob` is a probability, and elsewhere a density.
    """

    scale = Positive(limits=(1e-30, 1e30))
    power = Between(1, 2, limits=(0.05, 20))
    support, _name, _needs = constraints.nonnegative, "tweedie", "values from 0 up"

    def __init__(self, power: Any = None, *, scale: Any = None) -> None:
        super().__init__(power=power, scale=scale)

    def _compound(self, f: Tensor, exposure: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean number of amounts, and the shape and the scale of each."""
        power, scale = self.power.to(f), self.scale.to(f)
        relative = self._log_mean(f, 1 / scale)
        count = exposure.to(f) * ((2 - power) * relative).exp() / (2 - power)
        return count, (2 - power) / (power - 1), scale * (power - 1) * ((power - 1) * relative).exp()

    def log_prob(self, y: Tensor, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        count, _, size = self._compound(f, exposure)
        return (
            torch.where(y > 0, self._log_series(y.where(y > 0, self.scale.detach().to(y)), exposure), 0.0)
            - count
            - y / size
        )

    def _log_series(self, y: Tensor, exposure: Tensor) -> Tensor:
        """The sum over the number of amounts, in which f plays no part (Dunn and Smyth, 2005)."""
        y, exposure = torch.broadcast_tensors(y, exposure.to(y))
        peak, shape, size = self._compound((y / exposure).log(), exposure)
        width = (peak.detach() / (1 + shape.detach())).sqrt()
        stride = (width / 2).floor().clamp_min(1)  # many terms change slowly, so every few stand for the rest
        steps = torch.arange(_TERMS).to(y).view(-1, *[1] * y.ndim)
        n = (peak.detach() - _TERMS / 2 * stride).round().clamp_min(1) + stride * steps
        terms = n * (peak.log() + shape * (y / size).log()) - (n + 1).lgamma() - (n * shape).lgamma()
        return terms.logsumexp(0) + (stride / y).log()

    def sample(self, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        count, shape, size = self._compound(f, exposure)
        n = poisson_draws(count)
        return Gamma(shape * n.clamp_min(1), 1.0).sample() * size * (n > 0)

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, exposure: Tensor = ONE, **_: Tensor) -> Tensor:
        count, shape, size = self._compound(f, exposure)
        count, x = torch.broadcast_tensors(count, y / size)
        is_huge, shapes, count = count > _MOST_AMOUNTS, count * shape / (1 + shape), count.clamp_max(_MOST_AMOUNTS)
        total, weights = (-count).exp() * (not upper), (-count).exp()
        for n, stride in _likely_numbers(count.detach(), shape.item()):
            weight = stride * (n * count.log() - count - (n + 1).lgamma()).exp()
            counts = weight > 1e-10 * weights  # the others are not worth an incomplete gamma function
            chance = gamma_tail(shape * n[counts], x[counts], upper=upper).to(x)
            total, weights = total + weight * torch.zeros_like(x).masked_scatter(counts, chance), weights + weight
        of_like_moments = gamma_tail(shapes[is_huge], x[is_huge] / (1 + shape), upper=upper).to(x)
        return (total / weights).masked_scatter(is_huge, of_like_moments)

    def _variance_terms(self, exposure: Tensor) -> list[tuple[Tensor | float, Tensor | float]]:
        return [(self.scale ** (2 - self.power) * exposure ** (1 - self.power), self.power)]

    def _grain(self, y: Tensor) -> Tensor:
        """About the size of one amount, where zeros are common."""
        return (y.sum(0) / (y > 0).sum(0)).nan_to_num(1.0) * (y == 0).to(y).mean(0).clamp_min(1e-12)

    @torch.no_grad()
    def _feature(self, y: Tensor, exposure: Tensor = ONE, **_: Tensor) -> Feature:
        exposure = exposure.to(y)
        near = y.where(y > 0, self.scale * exposure ** ((1 - self.power) / (2 - self.power))).clamp_min(1e-300)
        return Feature((near / exposure).log(), self._relative_variance(near, exposure).clamp_max(1).sqrt())

    def _typical(self, y: Tensor, exposure: Tensor = ONE, **_: Tensor) -> dict[str, Tensor | float]:
        """The scale at which half of the variance of y is noise."""
        power, exposure = self.power.item() if not self.raw_power.requires_grad else 1.5, exposure.to(y).expand_as(y)
        rate = y.sum() / exposure.sum()
        relative = ((y - rate * exposure).square() / exposure).mean() / rate.square() / 2
        scale = rate * relative.clamp_min(1e-6) ** (1 / (2 - power))
        return {"power": 1.5, "scale": scale.nan_to_num(1.0)}


def _likely_numbers(count: Tensor, shape: float) -> Iterator[tuple[Tensor, Tensor]]:
    """The numbers from 1 up that hold a Poisson variable's probability, and how many numbers each stands for."""
    width = count.sqrt()
    stride = (width / math.sqrt(1 + shape)).floor().clamp_min(1)
    n, last = (count - 6 * width).floor().clamp_min(1), count + 6 * width + 6
    for step in range(int(((last - n) / stride).nan_to_num().max()) + 1 if count.numel() else 0):
        yield n + step * stride, stride
