"""Positive amounts, whose spread grows with their size."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from torchmlpr.core.parameters import Positive
from torchmlpr.likelihoods.family import NOISE_SHARE, ONE, LogLink
from torchmlpr.likelihoods.special import gamma_tail


class Gamma(LogLink):
    """A positive amount with mean μ = exposure · exp(f) and variance dispersion · μ². Its shape is 1 / dispersion."""

    dispersion = Positive(limits=(1e-6, 1e4))
    support, _name, _needs = constraints.positive, "gamma", "positive values (if some are 0, use tweedie)"

    def __init__(self, dispersion: Any = None) -> None:
        super().__init__(dispersion=dispersion)

    def log_prob(self, y: Tensor, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        shape, log_ratio = 1 / self.dispersion.to(f), y.log() - self._log_mean(f, exposure)
        return shape * (log_ratio - log_ratio.expm1()) + (shape * (shape.log() - 1) - shape.lgamma() - y.log())

    def sample(self, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        shape, mean = 1 / self.dispersion.to(f), self._log_mean(f, exposure).exp()
        return torch.distributions.Gamma(shape, shape).sample(mean.shape) * mean

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, exposure: Tensor = ONE, **_: Tensor) -> Tensor:
        shape = 1 / self.dispersion.to(f)
        return gamma_tail(shape, shape * y / self._log_mean(f, exposure).exp(), upper=upper)

    def _variance_terms(self, exposure: Tensor) -> list[tuple[Tensor | float, Tensor | float]]:
        return [(self.dispersion, 2.0)]

    def _grain(self, y: Tensor) -> float:
        return 1e-300

    def _typical(self, y: Tensor, exposure: Tensor = ONE, **_: Tensor) -> dict[str, Tensor | float]:
        return {"dispersion": (NOISE_SHARE * self._log_variance(y, exposure)).clamp(1e-8, 1)}
