"""Noise whose log variance is itself uncertain, as the value g of a second function."""

import torch
from torch import Tensor

from torchmlpr.likelihoods.base import Likelihood
from torchmlpr.likelihoods.quadrature import Feature, Tilted, deviation_from, in_tiles, integrate

_FURTHEST = 100.0  # from the usual noise's log variance
_BEND = 4.0  # the distance in g over which a row's likelihood changes its shape


def tilted_with_noise(likelihood: Likelihood, y: Tensor, mean: Tensor, variance: Tensor, **given: Tensor) -> Tilted:
    """For (n, p) targets, and moments (n, 2p) of independent f and then g. The derivatives are for both in turn.

    g is the logarithm of what takes the place of the likelihood's `noise_variance`.
    """

    def tile(g_mean: Tensor, g_variance: Tensor, noise_factor: Tensor, **cells: Tensor) -> tuple[Tensor, ...]:
        inner: list[Tilted] = []

        def log_expected(g: Tensor) -> Tensor:
            factor = (g - likelihood.get_parameter("log_noise_variance")).clamp(-_FURTHEST, _FURTHEST).exp()
            inner[:] = [likelihood._tilted(**cells, noise_factor=noise_factor * factor)]
            return inner[0].value

        deviation = deviation_from(g_variance)
        nodes = integrate(log_expected, g_mean, deviation, Feature(g_mean, torch.full_like(g_mean, _BEND)))
        (_, slopes, curvatures), weights = inner[0], nodes.log_terms.softmax(0)
        slope = (weights * slopes).sum(0)
        return *nodes.tilted(deviation), slope, (weights * (curvatures - (slopes - slope).square())).sum(0)

    (mean, g_mean), (variance, g_variance) = mean.chunk(2, dim=1), variance.chunk(2, dim=1)
    value, g_slope, g_curvature, slope, curvature = in_tiles(
        tile, g_mean=g_mean, g_variance=g_variance, y=y, mean=mean, variance=variance, **given
    )
    return Tilted(value, torch.cat([slope, g_slope], dim=1), torch.cat([curvature, g_curvature], dim=1))
