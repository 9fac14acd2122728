"""The sinh-arcsinh distribution (Jones and Pewsey, 2009): a normal one that is bent to be skewed or heavy-tailed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr

_FURTHEST = 1e4  # a normal score that stands for infinity


class Shape(NamedTuple):
    """z = location + scale · δ sinh((asinh(u) + skew) / δ), for a standard normal u and δ = exp(lightness).

    With `skew` and `lightness` at 0 it is normal. A negative `lightness` makes the tails heavy.
    """

    location: Tensor
    scale: Tensor
    skew: Tensor
    lightness: Tensor

    def value(self, u: Tensor) -> Tensor:
        delta = self.lightness.exp()
        return self.location + self.scale * delta * ((u.asinh() + self.skew) / delta).sinh()

    def _angle(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """asinh(u), and the ratio from which it comes."""
        delta = self.lightness.exp()
        ratio = (z - self.location) / (self.scale * delta)
        return delta * ratio.asinh() - self.skew, ratio

    def score(self, z: Tensor) -> Tensor:
        """The u that gives z."""
        return self._angle(z.nan_to_num(0.0, 0.0, 0.0))[0].sinh().where(z.isfinite(), z.clamp(-_FURTHEST, _FURTHEST))

    def log_density(self, z: Tensor) -> Tensor:
        angle, ratio = self._angle(z)
        log_rate = angle.cosh().log() - ratio.square().log1p() / 2 - self.scale.log()
        return log_rate - (angle.sinh().square() + math.log(2 * math.pi)) / 2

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
