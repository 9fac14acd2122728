"""The sinh-arcsinh distribution (Jones and Pewsey, 2009): a normal one that is bent to be skewed or heavy-tailed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr

_FURTHEST = 1e4  # a normal score that stands for infinity


class Shape(NamedTuple):
    """z = location + scale · δ sinh((asinh(v) + skew) / δ), with δ = exp(lightness).

    v is a standard normal u up to the size c = `normal_up_to`. Beyond that it is c exp((u² − c²) / 2c²), which joins
    smoothly and falls off as a power, so that one gross error neither sets the other parameters nor scores absurdly.
    A negative `lightness` makes the nearer tails heavy too.
    """

    location: Tensor
    scale: Tensor
    skew: Tensor
    lightness: Tensor
    normal_up_to: Tensor

    @classmethod
    def normal(cls, mean: Tensor, deviation: Tensor) -> "Shape":
        return cls(mean, deviation, torch.zeros_like(mean), torch.zeros_like(mean), torch.full_like(mean, _FURTHEST))

    def value(self, u: Tensor) -> Tensor:
        delta, c = self.lightness.exp(), self.normal_up_to
        v = u.clamp(-c, c) * (((u / c).square() - 1).relu() / 2).exp()
        return self.location + self.scale * delta * ((v.asinh() + self.skew) / delta).sinh()

    def _score_and_slope(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """u, and log du/dz."""
        delta, c = self.lightness.exp(), self.normal_up_to
        ratio = (z - self.location) / (self.scale * delta)
        v = (angle := delta * ratio.asinh() - self.skew).sinh()
        beyond = (v.abs() / c).clamp_min(1).log()
        log_slope = angle.cosh().log() - ratio.square().log1p() / 2 - self.scale.log()
        return v.clamp(-c, c) * (1 + 2 * beyond).sqrt(), log_slope - beyond - (2 * beyond).log1p() / 2

    def score(self, z: Tensor) -> Tensor:
        """The u that gives z."""
        return self._score_and_slope(z.nan_to_num(0.0, 0.0, 0.0))[0].where(z.isfinite(), z.clamp(-_FURTHEST, _FURTHEST))

    def log_density(self, z: Tensor) -> Tensor:
        u, log_slope = self._score_and_slope(z)
        return log_slope - (u.square() + math.log(2 * math.pi)) / 2

    def log_prob(self, low: Tensor, high: Tensor) -> Tensor:
        """The log probability of the range between two ends, or the log density where they are equal."""
        density, is_point = self.log_density(low.nan_to_num(0.0, 0.0, 0.0)), low == high
        if is_point.all():
            return density
        first = self.score(low)
        last = self.score(high).where(~is_point, first + 1)
        flips = first + last > 0  # the far tail has digits only on the left
        larger, smaller = log_ndtr(torch.where(flips, -first, last)), log_ndtr(torch.where(flips, -last, first))
        return density.where(is_point, larger + (-(smaller - larger).clamp_max(-1e-15).expm1()).log())
