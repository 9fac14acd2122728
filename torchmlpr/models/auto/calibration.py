"""The shape of the predictive distribution, learned from the errors on rows that are left out.

The members give each row a mean and a variance. A regression corrects them: the location, log scale, skew and tail
weight of a `Shape` are each a sum of a few terms in that mean, and the log scale has terms in x too. The priors centre
on no correction, so a few rows change little.

A row's left-out mean falls slightly as its own target rises, so terms that resolved small differences in the mean would
see the target. They are therefore coarse, and the priors of those for the location are held.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.stored import Stored, stored
from torchmlpr.inference.problem import Moments
from torchmlpr.models.auto.buffers import Estimated
from torchmlpr.models.auto.ramps import Ramps
from torchmlpr.models.auto.shape import Shape
from torchmlpr.models.auto.shape_regression import Design, Parameter, ShapeRegression, Term

_MEAN_BINS, _FEWEST_BINS, _MOST_BINS = 5, 4, 12
_RESOLUTION = 0.5  # of the terms in the mean, in typical standard deviations
_MOST_COLUMNS, _MOST_LEVELS = 100, 32  # along which the noise may vary
_PILED = 0.25  # the share of the rows at the least value from which that counts as a pile
_NORMAL_UP_TO = 3.5  # a normal score, which one row in 2,000 exceeds
_USUAL = 0.95  # the share of the rows whose variances the corrections are known to suit
_MOST_DOUBT = 0.2  # the largest variance of a log scale that widens an interval


@dataclass(frozen=True)
class Findings:
    """What the calibration found, for the summary and for comparing it with a likelihood."""

    unevenness: float = 1.0  # the ratio of a large correction of the scale to a small one
    skew: float = 0.0
    lightness: float = 0.0
    count: float = 0.0  # the effective number of coefficients


class Calibration(Estimated):
    _stored = stored("positions", "levels", "widening", "pile", Stored("findings", read=lambda own: Findings(**own)))
    means: Tensor  # the least, the average and the greatest of the predicted means
    spread: Tensor  # of those means
    typical: Tensor  # the typical predicted standard deviation
    usual_variance: Tensor  # the largest that is usual
    reach: Tensor  # half the range of the targets
    coefficients: Tensor
    covariance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.mean_ramps, self.input_ramps, self.findings = Ramps(), Ramps(), Findings()
        self.positions: list[int] = []  # the columns of x along which the noise may vary, and their `levels`
        self.levels: list[int] = []
        self.widening = 1.0  # for the uncertainty of all that was estimated
        self.pile: float | None = None  # the upper edge of the least value, if many rows have that

    def _design(self, mean: Tensor, x: Tensor) -> Design:
        least, centre, greatest = self.means
        one, line = torch.ones_like(mean), (mean.clamp(least, greatest) - centre) / self.spread
        curve, along_x = 2 * self.mean_ramps(mean, [0])[0], 2 * self.input_ramps(x[:, self.positions], self.levels)[0]
        terms = [
            Term(Parameter.SHIFT, one, 1.0),
            Term(Parameter.SHIFT, line, 0.3),
            Term(Parameter.SHIFT, curve, 0.15),
            Term(Parameter.LOG_SCALE, one, 1.0),
            Term(Parameter.LOG_SCALE, line, 0.2),
            Term(Parameter.LOG_SCALE, curve, 0.2, is_learned=True),
            Term(Parameter.LOG_SCALE, along_x, 0.2 / max(len(self.positions), 1) ** 0.5, is_learned=True),
            Term(Parameter.SKEW, one, 0.3),
            Term(Parameter.SKEW, line, 0.1),
            Term(Parameter.LIGHTNESS, one, 0.2),
            Term(Parameter.LIGHTNESS, line, 0.05),
        ]
        return Design(terms)

    def _corrected(self, mean: Tensor, deviation: Tensor, sums: Tensor) -> Shape:
        """Rows that pile up at an end put no upper limit on the scale, so the range of the targets does."""
        shift, log_scale, skew, lightness = sums
        scale = (deviation * log_scale.exp()).minimum(deviation.maximum(self.reach))
        return Shape(mean + self.typical * shift, scale, skew, lightness, torch.full_like(mean, _NORMAL_UP_TO))

    @torch.no_grad()
    def start(
        self, predicted: Moments, x: Tensor, levels: dict[int, int], edges: tuple[Tensor, Tensor], count: float
    ) -> None:
        """Learn from left-out rows: their (n, 1) moments, and the `edges` between which each target lies.

        `levels` has the columns of x that may matter, and `count` is the members' effective number of hyperparameters.
        """
        self._measure(predicted, x, levels, edges)
        mean, deviation, design = predicted.mean[:, 0], predicted.variance[:, 0].sqrt(), self._design(predicted.mean, x)

        def log_likelihoods(sums: Tensor) -> Tensor:
            return self._corrected(mean.double(), deviation.double(), sums.double()).log_prob(*edges)

        (fit := ShapeRegression(design)).climb(log_likelihoods)
        self.coefficients, self.covariance = fit.coefficients, fit.covariance
        _, log_scale, skew, lightness = design.sums(self.coefficients)
        unevenness = (log_scale.quantile(_USUAL) - log_scale.quantile(1 - _USUAL)).exp()
        found = unevenness, skew.mean(), lightness.mean(), fit.determined.sum()
        self.findings = Findings(*(each.item() for each in found))
        self.widening = (1 + (2 * count + self.findings.count) / len(mean)) ** 0.5

    def _measure(self, predicted: Moments, x: Tensor, levels: dict[int, int], edges: tuple[Tensor, Tensor]) -> None:
        """Set the units and the bins of the terms."""
        (mean, variance), is_least = predicted, edges[1] == edges[1].min()
        self.pile = edges[1].min().item() if is_least.double().mean() > _PILED else None
        self.typical, self.usual_variance = variance.log().mean().div(2).exp(), variance.quantile(_USUAL)
        self.means = torch.stack([mean.min(), mean.mean(), mean.max()])
        self.spread = mean.std(correction=0).maximum(_RESOLUTION * self.typical)
        seen = torch.cat([each[each.isfinite()].to(mean) for each in (*edges, mean[:, 0])])
        self.reach = (seen.max() - seen.min()) / 2
        usable = {j: count for j, count in levels.items() if count <= _MOST_LEVELS and len(levels) <= _MOST_COLUMNS}
        self.positions, self.levels = list(usable), list(usable.values())
        self.input_ramps.start(x[:, self.positions], self.levels, max(_MOST_BINS // max(len(usable), 1), _FEWEST_BINS))
        self.mean_ramps.start(mean, [0], _MEAN_BINS, narrowest=_RESOLUTION * self.typical.item())

    def forward(self, predicted: Moments, x: Tensor) -> Shape:
        """Variance beyond the usual, as of a new unit or far from the data, is never shrunk, and is normal."""
        design, mean, variance = self._design(predicted.mean, x), predicted.mean[:, 0], predicted.variance[:, 0]
        usual = variance.minimum(self.usual_variance)
        location, scale, skew, lightness, far = self._corrected(mean, usual.sqrt(), design.sums(self.coefficients))
        # Twice the variance of an uncertain log scale widens the 95% interval as much as integrating over it would.
        of_scale = design.features * (design.parameters == Parameter.LOG_SCALE)
        doubt = (2 * ((of_scale @ self.covariance) * of_scale).sum(1).clamp_max(_MOST_DOUBT)).exp()
        corrected = (scale * doubt).square()
        total = corrected + (variance - usual) * (corrected / usual).clamp_min(1)
        if self.pile is not None:  # or widening would make values above the pile more likely, and so raise the mean
            location = location - (self.pile - location).relu() * (self.widening * doubt - 1)
        share = corrected / total
        return Shape(location, self.widening * total.sqrt(), share * skew, share * lightness, far)
