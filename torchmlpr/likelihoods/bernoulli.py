"""A choice between two classes, with the logistic link."""

import functools
import math

import torch
from torch import Tensor

from torchmlpr.core.labels import Classes, ClassPrediction
from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.core.stored import Stored, stored
from torchmlpr.likelihoods.base import Likelihood
from torchmlpr.likelihoods.binomial import working_logits
from torchmlpr.likelihoods.quadrature import Tilted, in_tiles
from torchmlpr.likelihoods.starting import Working


class Choice(Likelihood):
    """A likelihood of `classes`. A target is a row's place among them."""

    classes: Classes | None = None
    _link, _worth = "logit", 0.1
    _stored = stored(Stored("classes", read=tuple))

    def _arrange(self, x: Tensor, places: Tensor) -> None:
        """Lay out whatever depends on the classes, given the rows' standardised inputs and their (n,) places."""


class Bernoulli(Choice):
    """p(y | f) = σ(yf), where y is −1 for the first of two classes and +1 for the second. A y of 0 says nothing."""

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(y * f) * y.abs()

    def _tilted(self, y: Tensor, mean: Tensor, variance: Tensor, **given: Tensor) -> Tilted:
        value, slope, curvature = in_tiles(expected_sigmoid, mean=y * mean, variance=variance)
        return Tilted(y.abs() * value, y * slope, y.abs() * curvature)

    def _sides(self, f: NormalPrediction) -> Tensor:
        """(..., 2): the log probabilities of −1 and of +1."""
        signs = f.mean.new_tensor([-1, 1])
        return self._tilted(signs, f.mean[..., None], f.variance[..., None]).value.log_softmax(-1)

    def _predict(self, f: NormalPrediction, **given: Tensor) -> ClassPrediction:
        assert self.classes is not None
        return ClassPrediction(self.classes, self._sides(f))

    def _working(self, y: Tensor, **given: Tensor) -> Working:
        return working_logits((y > 0).to(y), y.abs())


@functools.cache
def _probits() -> tuple[list[float], list[float]]:
    """Variances s² and log weights with σ(f) = Σ w Φ(f/s), to about 1e-8.

    The logistic distribution is a normal one whose deviation is twice a Kolmogorov variable k. This is the
    trapezoid rule over log k.
    """
    k = torch.linspace(math.log(0.25), math.log(3.6), 20, dtype=torch.float64).exp()
    j = torch.arange(1, 41, dtype=torch.float64)[:, None]
    weights = ((-1) ** (j - 1) * (j * k).square() * (-2 * (j * k).square()).exp()).sum(0)
    return (2 * k).square().tolist(), (weights / weights.sum()).log().tolist()


def expected_sigmoid(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """log E σ(f) for f ~ N(mean, variance), its slope in the mean, and minus its second derivative."""
    # σ(f) = eᶠ σ(−f) turns the far tail, where a mixture of probits falls too fast, into the near one.
    mirrored = mean < -variance / 2
    squares, log_weights = map(mean.new_tensor, _probits())
    width = (variance[:, None] + squares).sqrt()
    z = torch.where(mirrored, -mean - variance, mean)[:, None] / width
    value = (log_weights + torch.special.log_ndtr(z)).logsumexp(1)
    densities = (log_weights - 0.5 * (z.square() + math.log(2 * math.pi)) - value[:, None]).exp() / width
    slope = densities.sum(1)
    curvature = (slope.square() + (densities * z / width).sum(1)).clamp_min(0)
    return value + mirrored * (mean + variance / 2), torch.where(mirrored, 1 - slope, slope), curvature
