"""A choice between two classes, with the logistic link."""

import functools
import math

import torch
from torch import Tensor

from torchmlpr.core.labels import Classes, ClassPrediction
from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.core.stored import Stored, stored
from torchmlpr.likelihoods.base import Likelihood


class Bernoulli(Likelihood):
    """p(y | f) = σ(yf), where y is −1 for the first of the `classes` and +1 for the second."""

    classes: Classes | None = None
    _stored = stored(Stored("classes", read=tuple))

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        return torch.nn.functional.logsigmoid(y * f)

    def predict(self, f: NormalPrediction) -> ClassPrediction:
        assert self.classes is not None
        tiles = zip(f.mean.split(TILE_ROWS), f.variance.split(TILE_ROWS), strict=True)
        parts = [torch.stack([expected_sigmoid(y * mean, variance)[0] for y in (-1, 1)], 1) for mean, variance in tiles]
        return ClassPrediction(self.classes, torch.cat(parts).log_softmax(1))

    def log_expected(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        value, slope, curvature = expected_sigmoid(y * mean, variance)
        return value, y * slope, curvature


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
