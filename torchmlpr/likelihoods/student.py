"""Noise with heavy tails, for data with outliers."""

import math
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.parameters import Between, slot_of
from torchmlpr.likelihoods.additive import Additive
from torchmlpr.likelihoods.special import student_tail
from torchmlpr.likelihoods.starting import Working

_USUAL_DF = 4.0
_FENCE = 1.5  # Tukey's: so many times the distance between the quartiles beyond them, a value is an outlier


class Student(Additive):
    """y = f + √noise_variance · t, where t has Student's distribution with `df` degrees of freedom.

    `df` is above 2, so that y has a variance. That is `noise_variance` times df / (df − 2).
    """

    df = Between(2, math.inf, limits=(0.05, 100))
    _name = "student"

    def __init__(self, df: Any = None, *, noise_variance: Any = None) -> None:
        super().__init__(df=df, noise_variance=noise_variance)

    def log_prob(self, y: Tensor, f: Tensor, **given: Tensor) -> Tensor:
        df = self.df.to(f)
        spread = df * self._noise(f, **given)
        constant = ((df + 1) / 2).lgamma() - (df / 2).lgamma() - (math.pi * spread).log() / 2
        return constant - (df + 1) / 2 * ((y - f).square() / spread).log1p()

    def sample(self, f: Tensor, **given: Tensor) -> Tensor:
        return f + self._noise(f, **given).sqrt() * torch.distributions.StudentT(self.df.to(f)).sample(f.shape)

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, **given: Tensor) -> Tensor:
        return student_tail(self.df.to(f), (y - f) / self._noise(f, **given).sqrt(), upper=upper)

    def _moments(self, mean: Tensor, variance: Tensor, **given: Tensor) -> tuple[Tensor, Tensor]:
        return mean, variance + self._noise(mean, **given) * self.df / (self.df - 2)

    def _start(self, y: Tensor, *, reset: bool, **given: Tensor) -> None:
        slot_of(self, "df").start(torch.tensor(_USUAL_DF, dtype=torch.float64), reset=reset)

    def _working(self, y: Tensor, **given: Tensor) -> Working:
        """Outliers are drawn in to Tukey's fences, or they would set the scale of everything."""
        low, high = (y.kthvalue(max(round(level * len(y)), 1), dim=0).values for level in (0.25, 0.75))
        fenced = y.clamp(low - _FENCE * (high - low), high + _FENCE * (high - low))
        return super()._working(fenced.where(high > low, y), **given)
