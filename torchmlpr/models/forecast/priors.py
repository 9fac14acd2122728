"""The hyperparameters of a series, and their normal priors.

Each is the logarithm of a variance or of a timescale in steps, except for `power`, `noise_growth` and `likeness`. A
variance is relative to the series' mean squared change from row to row. The means and the widths down to the seasons'
were set on series of up to 12 steps a year, and the rest by judgement; docs/benchmarks.md says how.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from torchmlpr.models.forecast.design import MONTHS, Design


class Normal(NamedTuple):
    mean: float
    deviation: float
    slope: float = 0.0  # of the mean, in the logarithm of the number of steps in a year
    is_variance: bool = True


NORMALS = {
    "noise": Normal(-1.3, 1.8, 0.3),
    "noise_growth": Normal(0.05, 1.1, 0.0, False),  # of the noise's and the level's log variance, across the series
    "power": Normal(-0.1, 1.8, 0.0, False),  # the logit of the Box–Cox power
    "level": Normal(-0.9, 1.6, -0.7),
    "slope": Normal(-1.5, 1.85, -1.8),
    "slope_timescale": Normal(0.8, 0.8, 0.77, False),
    "line": Normal(-0.65, 1.3, -2.15),
    "slow_slope": Normal(-2.2, 1.5, -2.15),
    "slow_slope_timescale": Normal(3.0, 0.8, 1.0, False),
    "short_term": Normal(-1.2, 1.7),
    "short_term_timescale": Normal(0.5, 0.8, 0.2, False),
    "season": Normal(0.2, 2.6),
    "smoothness": Normal(-0.1, 0.65, 0.0, False),  # the variance of harmonic j falls as j to the power of minus this
    "drift": Normal(-1.7, 1.9),
    "drift_cycles": Normal(2.7, 0.9, 0.0, False),
    "medium_term": Normal(-1.5, 2.0),
    "medium_term_timescale": Normal(1.0, 1.0, 0.5, False),
    "medium_term_rise": Normal(0.0, 1.5, 0.0, False),  # the timescale on which they are smooth
    "holiday": Normal(0.0, 2.0),
    "near_holiday": Normal(-2.0, 2.0),
    "covariate": Normal(3.0, 1.5),  # of all together. It is wide, so that their effects are hardly shrunk
    "curve": Normal(-4.0, 2.5),
    "likeness": Normal(0.5, 0.5, 0.0, False),  # the multiple of the other series' pattern that this one has
}
_SCALE_VARIANCE = 6.0  # of a term that all log variances share, so that only their ratios are held to much
_SPARSE_SCALE_VARIANCE = 1.0  # sparse demand has the absolute scale of a logarithm
_DOUBT = 0.4  # the share of a mean's change beyond 12 steps a year that adds to its width
_PINNED = 0.01  # the width for what the model of sparse demand estimates in another way, or does not have
_DEFAULT_WEIGHT, _ROUNDS = 2.0, 30  # in learning a table's prior: the default counts as so many series


class Prior(NamedTuple):
    mean: Tensor  # (…, hyperparameters)
    precision: Tensor  # (…, hyperparameters, hyperparameters)

    def pull(self, values: Tensor) -> Tensor:
        """Minus the gradient of the log density at (series, draws, hyperparameters) values."""
        return (values - self.mean[:, None]) @ self.precision

    def log_density(self, values: Tensor) -> Tensor:
        """Without its constant."""
        return -(self.pull(values) * (values - self.mean[:, None])).sum(-1) / 2


@dataclass(frozen=True)
class Hyperparameters:
    """Those that a design has, in order."""

    design: Design

    @cached_property
    def names(self) -> list[str]:
        pieces = self.design.pieces
        own = [name for each in pieces for name in (each.name, each.timescale) if name]
        own += [f"smoothness[{each.name}]" for each in self.design.seasons]
        can_borrow = self.design.series is not None and any(each.is_shared for each in pieces)
        return ["noise", "noise_growth", "power", *dict.fromkeys(own), *["likeness"] * can_borrow]

    @property
    def normals(self) -> list[Normal]:
        return [NORMALS[name.partition("[")[0]] for name in self.names]

    def readable(self, values: Tensor) -> dict[str, float]:
        """By name, and with the logarithms undone."""
        plain = {"power": values.sigmoid(), "noise_growth": values, "likeness": values}
        return {name: plain.get(name, values.exp())[j].item() for j, name in enumerate(self.names)}

    def default(self, log_units: Tensor, *, is_sparse: bool) -> Prior:
        """For series whose mean squared changes have these logarithms. The precision is one for all."""
        means, widths, slopes, is_variance = log_units.new_tensor(self.normals).T
        cycle = self.design.cycle
        variances = widths.square() + (_DOUBT * slopes * math.log(max(cycle / MONTHS, 1))).square()
        means, shared = means + slopes * math.log(cycle), _SCALE_VARIANCE
        if is_sparse:
            means[:3], variances[:3], is_variance[0], shared = 0, _PINNED**2, 0, _SPARSE_SCALE_VARIANCE
        covariance = variances.diag() + shared * is_variance.outer(is_variance)
        return Prior(means + log_units[:, None] * is_variance, covariance.inverse())


def learned(default: Prior, used: Prior, modes: Tensor, curvatures: Tensor) -> Prior:
    """The prior of a table's series, by expectation maximisation from some series' posteriors under the `used` one.

    Each one's likelihood is taken to be Gaussian in the hyperparameters, as it is near the mode.
    """
    sites = curvatures - used.precision
    pulls = curvatures @ modes[..., None] - used.precision @ used.mean[..., None]
    centre, breadth, (mean, precision) = default.mean, default.precision.inverse(), default
    for _ in range(_ROUNDS):
        covariances = (sites + precision).inverse()
        means = (covariances @ (pulls + precision @ mean[:, None]))[..., 0]
        mean = (means.sum(0) + centre) / (len(means) + 1)
        scatter = (means - mean).T @ (means - mean) + covariances.sum(0)
        precision = ((scatter + _DEFAULT_WEIGHT * breadth) / (len(means) + _DEFAULT_WEIGHT)).inverse()
    return Prior(mean, (precision + precision.T) / 2)
