"""Counts of independent events."""

import torch
from torch import Tensor
from torch.distributions import constraints

from torchmlpr.likelihoods.family import ONE, LogLink
from torchmlpr.likelihoods.special import gamma_tail

COUNTS = "counts, which are whole numbers from 0 up (for other amounts, use tweedie or gamma)"
_LARGEST_RATE = 1e18  # that PyTorch can draw from


def poisson_draws(rate: Tensor) -> Tensor:
    return torch.where(rate < _LARGEST_RATE, torch.poisson(rate.clamp_max(_LARGEST_RATE)), rate)


class Poisson(LogLink):
    """A count with mean and variance exposure · exp(f)."""

    support, _name, _needs = constraints.nonnegative_integer, "poisson", COUNTS

    def __init__(self) -> None:
        super().__init__()

    def log_prob(self, y: Tensor, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        log_mean = self._log_mean(f, exposure)
        return y * log_mean - log_mean.exp() - (y + 1).lgamma()

    def sample(self, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        return poisson_draws(self._log_mean(f, exposure).exp())

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, exposure: Tensor = ONE, **_: Tensor) -> Tensor:
        return gamma_tail(y.floor() + 1, self._log_mean(f, exposure).exp(), upper=not upper)

    def _variance_terms(self, exposure: Tensor) -> list[tuple[Tensor | float, Tensor | float]]:
        return [(1.0, 1.0)]
