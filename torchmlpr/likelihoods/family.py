"""What the built-in likelihoods share: a distribution function, moments, and a link from f to the mean of y."""

import torch
from torch import Tensor

from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.scale import spread
from torchmlpr.likelihoods.base import Likelihood
from torchmlpr.likelihoods.predictions import FamilyPrediction
from torchmlpr.likelihoods.quadrature import Feature, deviation_from, expectation, in_tiles
from torchmlpr.likelihoods.starting import Working

ONE = torch.ones((), dtype=torch.float64)  # an exposure or a number of trials that was not given
NOISE_SHARE = 0.1  # of the target's variance: where the noise starts, and the centre of its prior

_LARGEST_LOG = 300.0


class Family(Likelihood):
    """A subclass defines `log_prob`, `sample`, `_tail`, `_feature`, `_moments`, `_position` and `_working`."""

    def cdf(self, y: Tensor, f: Tensor, **given: Tensor) -> Tensor:
        return self._tail(y, f, upper=False, **given)

    def _predict(self, f: NormalPrediction, **given: Tensor) -> Prediction:
        return FamilyPrediction(self, mean=f.mean, variance=f.variance, **given)


class LogLink(Family):
    """The mean of y is exposure · exp(f). A subclass gives its variance as a sum of powers of that mean."""

    _takes, _link = ("exposure",), "log"

    def _variance_terms(self, exposure: Tensor) -> list[tuple[Tensor | float, Tensor | float]]:
        """Pairs of a coefficient and a power."""
        raise NotImplementedError

    def _grain(self, y: Tensor) -> Tensor | float:
        """How much y may differ from 0 and still be seen as 0."""
        return 1.0

    def _log_mean(self, f: Tensor, exposure: Tensor) -> Tensor:
        return (f + exposure.log().to(f)).clamp(-_LARGEST_LOG, _LARGEST_LOG)

    def _relative_variance(self, mean: Tensor, exposure: Tensor) -> Tensor:
        return sum(
            (size * mean ** (power - 2) for size, power in self._variance_terms(exposure)), torch.zeros_like(mean)
        )

    def _moments(self, mean: Tensor, variance: Tensor, exposure: Tensor = ONE) -> tuple[Tensor, Tensor]:
        centre, terms = self._log_mean(mean, exposure), self._variance_terms(exposure.to(mean))
        expected = (centre + variance / 2).exp()
        noise = (size * (power * centre + power**2 * variance / 2).exp() for size, power in terms)
        total, largest = (
            sum(noise, (2 * centre + 2 * variance).exp() * -(-variance).expm1()),
            torch.finfo(mean.dtype).max,
        )
        return expected.clamp_max(largest), total.clamp_max(largest)

    def _position(self, mean: Tensor, variance: Tensor, exposure: Tensor = ONE) -> tuple[Tensor, Tensor]:
        typical = self._log_mean(mean, exposure).exp() + self.support.is_discrete
        return typical.log(), (variance + self._relative_variance(typical, exposure.to(mean)).log1p()).sqrt()

    @torch.no_grad()
    def _feature(self, y: Tensor, exposure: Tensor = ONE, **_: Tensor) -> Feature:
        near, exposure = y.clamp_min(0) + self._grain(y) / 2, exposure.to(y)
        return Feature((near / exposure).log(), self._relative_variance(near, exposure).clamp_max(1).sqrt())

    def _rates(self, y: Tensor, exposure: Tensor) -> Tensor:
        """Each row's y per unit of exposure, drawn towards the overall rate where y is coarse."""
        grain, exposure = self._grain(y), exposure.to(y).expand_as(y)
        overall = (y.sum(0) + grain / 2) / exposure.sum(0)
        return (y + grain) / (exposure + grain / overall)

    def _working(self, y: Tensor, exposure: Tensor = ONE, **_: Tensor) -> Working:
        rates, exposure = self._rates(y, exposure), exposure.to(y)
        noise = self._relative_variance(rates * exposure, exposure)
        return Working(rates.log(), noise, noise.mean(0).clamp_max(1))

    def _log_variance(self, y: Tensor, exposure: Tensor) -> Tensor:
        """The variance of the logarithm of the rates, part of which is noise."""
        return spread(self._rates(y, exposure).log()).square().mean()


class LogitLink(Family):
    """The mean share is σ(f). A subclass gives the variance of y over σ(f)(1 − σ(f)), as `_spread`."""

    _link = "logit"

    def _spread(self, trials: Tensor) -> Tensor:
        raise NotImplementedError

    def _moments(self, mean: Tensor, variance: Tensor, trials: Tensor = ONE) -> tuple[Tensor, Tensor]:
        def tile(mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
            normal = mean, deviation_from(variance), Feature(torch.zeros_like(mean), torch.ones_like(mean))
            share = expectation(torch.sigmoid, *normal)
            between = expectation(lambda f: (f.sigmoid() - share).square(), *normal)
            return share, between, expectation(lambda f: f.sigmoid() * (-f).sigmoid(), *normal)

        (share, between, within), trials = in_tiles(tile, mean=mean, variance=variance), trials.to(mean)
        return trials * share, trials.square() * between + self._spread(trials) * within
