"""Counts that vary more than Poisson counts do."""

from typing import Any

from torch import Tensor
from torch.distributions import Gamma, constraints

from torchmlpr.core.parameters import Positive
from torchmlpr.likelihoods.family import NOISE_SHARE, ONE, LogLink
from torchmlpr.likelihoods.poisson import COUNTS, poisson_draws
from torchmlpr.likelihoods.special import beta_tail, log_beta


class NegativeBinomial(LogLink):
    """A count with mean μ = exposure · exp(f) and variance μ + dispersion · μ². With no dispersion it is Poisson."""

    dispersion = Positive(limits=(1e-4, 1e4))
    support, _name, _needs = constraints.nonnegative_integer, "negative_binomial", COUNTS

    def __init__(self, dispersion: Any = None) -> None:
        super().__init__(dispersion=dispersion)

    def _size_and_logit(self, f: Tensor, exposure: Tensor) -> tuple[Tensor, Tensor]:
        size = 1 / self.dispersion.to(f)
        return size, self._log_mean(f, exposure) - size.log()

    def log_prob(self, y: Tensor, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        size, logit = self._size_and_logit(f, exposure)
        return y * logit - (y + size) * logit.exp().log1p() - (log_beta(size, y + 1) + (y + size).log())

    def sample(self, f: Tensor, exposure: Tensor = ONE) -> Tensor:
        size, logit = self._size_and_logit(f, exposure)
        return poisson_draws(Gamma(size, 1.0).sample(logit.shape) * logit.exp())

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, exposure: Tensor = ONE, **_: Tensor) -> Tensor:
        size, logit = self._size_and_logit(f, exposure)
        return beta_tail(size, y.floor() + 1, -logit, upper=upper)

    def _variance_terms(self, exposure: Tensor) -> list[tuple[Tensor | float, Tensor | float]]:
        return [(1.0, 1.0), (self.dispersion, 2.0)]

    def _typical(self, y: Tensor, exposure: Tensor = ONE, **_: Tensor) -> dict[str, Tensor | float]:
        return {"dispersion": NOISE_SHARE * (self._log_variance(y, exposure) + 1 / (1 + y.mean()))}
