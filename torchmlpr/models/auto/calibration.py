"""The shape of the predictive distribution, learned from the errors on rows that are left out.

The members give each row a mean and a variance. A Bayesian distributional regression corrects them: the location,
log scale, skew and tail weight of a `Shape` are each a sum of a few terms in that mean, and the log scale has terms in
x too. The normal priors centre on no correction, so a few rows change little.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.stored import stored
from torchmlpr.inference.problem import Moments
from torchmlpr.models.auto.buffers import Estimated
from torchmlpr.models.auto.ramps import Ramps
from torchmlpr.models.auto.shape import Shape

_WORTH = 0.7  # of one row, since the errors of left-out rows are not independent
_MEAN_BINS, _FEWEST_BINS, _MOST_BINS = 5, 4, 12
_RESOLUTION = 0.5  # of the terms in the mean, in typical standard deviations
_PILED = 0.25
_STRAY = 1e-3  # the share of rows that may lie anywhere, so that one mistyped target does not set the tails
_LIGHTEST = 0.15  # lighter tails would make a rare large error all but impossible
_MOST_COLUMNS, _MOST_LEVELS = 100, 32  # along which the noise may vary
_USUAL = 0.95  # the share of the rows whose variances the corrections are known to suit
_STEPS, _FIXED_STEPS, _HALVINGS, _CONVERGED = 14, 3, 12, 0.01
_MOST_DOUBT = 0.2  # the largest variance of a log scale that widens an interval
_LARGEST_SCORE = 6.0  # of a row, in estimating the information


@dataclass(frozen=True)
class _Term:
    """Features for one parameter of the `Shape`, and their coefficients' prior, whose size the data may revise."""

    parameter: int
    features: Tensor
    deviation: float
    is_learned: bool = False


class Calibration(Estimated):
    _stored = stored("positions", "levels", "count", "widening", "findings", "pile")
    ends: Tensor  # the least, the mean and the greatest of the predicted means
    sizes: Tensor  # their spread; the typical standard deviation; the largest usual variance; half the targets' range
    coefficients: Tensor
    covariance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.mean_ramps, self.input_ramps = Ramps(), Ramps()
        self.positions: list[int] = []
        self.levels: list[int] = []
        self.count = 0.0  # the effective number of coefficients
        self.widening = 1.0  # for the uncertainty of all that was estimated
        self.pile: float | None = None  # the upper edge of the least value, if many rows have that
        self.findings = [1.0, 0.0, 0.0]  # how uneven the noise is, and its mean skew and lightness

    def _terms(self, mean: Tensor, x: Tensor) -> list[_Term]:
        least, centre, greatest = self.ends
        one, line = torch.ones_like(mean), (mean.clamp(least, greatest) - centre) / self.sizes[0]
        curve, along_x = 2 * self.mean_ramps(mean, [0])[0], 2 * self.input_ramps(x[:, self.positions], self.levels)[0]
        return [
            *(_Term(0, one, 1.0), _Term(0, line, 0.3, True), _Term(0, curve, 0.2, True)),
            *(_Term(1, one, 1.0), _Term(1, line, 0.2), _Term(1, curve, 0.2, True)),
            _Term(1, along_x, 0.2 / max(len(self.positions), 1) ** 0.5, True),
            *(_Term(2, one, 0.3), _Term(2, line, 0.1)),
            *(_Term(3, one, 0.2), _Term(3, line, 0.05)),
        ]

    @torch.no_grad()
    def start(
        self, predicted: Moments, x: Tensor, levels: dict[int, int], edges: tuple[Tensor, Tensor], count: float
    ) -> None:
        """Learn from left-out rows: their (n, 1) moments, and the `edges` between which each target lies.

        `levels` has the columns of x that may matter, and `count` is the members' effective number of hyperparameters.
        """
        mean, variance = predicted
        lowest = edges[1] == edges[1].min()
        self.pile = edges[1].min().item() if lowest.double().mean() > _PILED else None
        usable = {j: count for j, count in levels.items() if count <= _MOST_LEVELS and len(levels) <= _MOST_COLUMNS}
        self.positions, self.levels = list(usable), list(usable.values())
        self.input_ramps.start(x[:, self.positions], self.levels, max(_MOST_BINS // max(len(usable), 1), _FEWEST_BINS))
        self.ends, typical = torch.stack([mean.min(), mean.mean(), mean.max()]), variance.log().mean().div(2).exp()
        seen = torch.cat([each[each.isfinite()] for each in (*edges, mean[:, 0])]).to(mean)
        # A row's left-out mean falls slightly as its own target rises. Terms that resolved this would see the target.
        self.mean_ramps.start(mean, [0], _MEAN_BINS, narrowest=_RESOLUTION * typical.item())
        spread, reach = mean.std(correction=0).maximum(_RESOLUTION * typical), (seen.max() - seen.min()) / 2
        self.sizes = torch.stack([spread, typical, variance.quantile(_USUAL), reach])
        fit = _Regression(self._terms(mean, x), mean[:, 0], variance[:, 0].sqrt(), self.sizes, edges)
        fit.run()
        self.coefficients, self.covariance = fit.coefficients.to(mean), fit.covariance.to(mean)
        self.count = fit.determined.sum().item()
        self.widening = (1 + (2 * count + self.count) / len(mean)) ** 0.5
        _, log_scale, skew, lightness = _sums(*_design(self._terms(mean, x)), self.coefficients)
        unevenness = (log_scale.quantile(_USUAL) - log_scale.quantile(1 - _USUAL)).exp()
        self.findings = [unevenness.item(), skew.mean().item(), lightness.mean().item()]

    def forward(self, predicted: Moments, x: Tensor) -> Shape:
        """Variance beyond the usual, as of a new unit or far from the data, is left as it is, and is normal."""
        mean, variance = predicted
        design, parameters = _design(self._terms(mean, x))
        shift, log_scale, skew, lightness = _sums(design, parameters, self.coefficients)
        of_scale = design * (parameters == 1)
        # Twice the variance of an uncertain log scale widens the 95% interval as much as integrating over it would.
        doubt = 2 * ((of_scale @ self.covariance) * of_scale).sum(1).clamp_max(_MOST_DOUBT)
        usual = variance[:, 0].minimum(self.sizes[2])
        corrected = (_corrected(usual.sqrt(), log_scale, self.sizes[3]) * doubt.exp()).square()
        total = corrected + (variance[:, 0] - usual) * (corrected / usual).clamp_min(1)
        share = corrected / total
        location = mean[:, 0] + self.sizes[1] * shift
        if self.pile is not None:  # or widening would make values above the pile more likely, and so raise the mean
            location = location - (self.pile - location).relu() * (self.widening * doubt.exp() - 1)
        return Shape(location, self.widening * total.sqrt(), share * skew, share * lightness)


def _corrected(deviation: Tensor, log_scale: Tensor, reach: Tensor) -> Tensor:
    """Rows that pile up at an end put no upper limit on the scale, so the range of the targets does."""
    return (deviation * log_scale.exp()).minimum(deviation.maximum(reach))


def _design(terms: list[_Term]) -> tuple[Tensor, Tensor]:
    """All the features side by side, and the parameter that each belongs to."""
    design = torch.cat([term.features for term in terms], dim=1)
    return design, _for_each_feature(terms, [term.parameter for term in terms]).to(design.device)


def _for_each_feature(terms: list[_Term], values: list[int]) -> Tensor:
    return torch.tensor(values).repeat_interleave(torch.tensor([term.features.shape[1] for term in terms]))


def _sums(design: Tensor, parameters: Tensor, coefficients: Tensor) -> Tensor:
    """(4, n): the shift, the log scale, the skew and the lightness."""
    sums = (coefficients * (parameters == torch.arange(4, device=design.device)[:, None])) @ design.T
    return torch.cat([sums[:3], sums[3:].clamp_max(_LIGHTEST)])


class _Regression:
    """The coefficients' posterior mode by Fisher scoring, with the learned priors' variances by MacKay's updates."""

    def __init__(
        self, terms: list[_Term], mean: Tensor, deviation: Tensor, sizes: Tensor, edges: tuple[Tensor, Tensor]
    ) -> None:
        design, self._parameters = _design(terms)
        self._design, self._mean, self._deviation, self._sizes = (e.double() for e in (design, mean, deviation, sizes))
        self._edges, self._owners = edges, _for_each_feature(terms, list(range(len(terms)))).to(design.device)
        widths, span = edges[1] - edges[0], (2 * self._sizes[3]).maximum(self._sizes[1])
        self._log_stray = (_STRAY * (widths / span).clamp_max(1).where(widths > 0, 1 / span)).log()
        self._allows_strays = False
        self._is_learned = torch.tensor([term.is_learned for term in terms], device=design.device)
        self._variances = self._first_variances = self._design.new_tensor([term.deviation**2 for term in terms])
        self.coefficients, self.covariance = torch.zeros_like(self._design[0]), self._prior.diag()

    @property
    def _prior(self) -> Tensor:
        return self._variances[self._owners]

    @property
    def determined(self) -> Tensor:
        """For each coefficient, the share that the data have set."""
        return (1 - self.covariance.diagonal() / self._prior).clamp_min(0)

    def _log_likelihoods(self, sums: Tensor) -> Tensor:
        scale = _corrected(self._deviation, sums[1], self._sizes[3])
        logs = Shape(self._mean + self._sizes[1] * sums[0], scale, sums[2], sums[3]).log_prob(*self._edges)
        return logs.logaddexp(self._log_stray) if self._allows_strays else logs

    def _log_posterior(self, coefficients: Tensor) -> float:
        total = self._log_likelihoods(_sums(self._design, self._parameters, coefficients)).sum()
        return (_WORTH * total - (coefficients.square() / self._prior).sum() / 2).item()

    def _direction(self) -> Tensor:
        with torch.enable_grad():
            sums = _sums(self._design, self._parameters, self.coefficients).requires_grad_()
            scores = torch.autograd.grad(self._log_likelihoods(sums).sum(), sums)[0].T
        rows = self._design * scores[:, self._parameters]
        tamed = rows / (scores.norm(dim=1, keepdim=True) / _LARGEST_SCORE).clamp_min(1)
        self.covariance = torch.linalg.inv(_WORTH * tamed.T @ tamed + (1 / self._prior).diag())
        return self.covariance @ (_WORTH * rows.sum(0) - self.coefficients / self._prior)

    def run(self) -> None:
        """The tails first get the chance to take in all outliers. A row that they still do not is then a stray."""
        for self._allows_strays in (False, True):
            self._climb()

    def _climb(self) -> None:
        for step in range(_STEPS):
            direction, before = self._direction(), self._log_posterior(self.coefficients)
            trials = (self.coefficients + direction / 2**halvings for halvings in range(_HALVINGS))
            if (better := next((each for each in trials if self._log_posterior(each) > before), None)) is None:
                return
            self.coefficients, gain = better, self._log_posterior(better) - before
            if gain < _CONVERGED and (step >= 2 * _FIXED_STEPS or self._allows_strays):
                return
            if _FIXED_STEPS <= step < _STEPS - 1:
                squares, counts = (
                    torch.zeros_like(self._variances).index_add(0, self._owners, each)
                    for each in (self.coefficients.square(), self.determined)
                )
                revised = (squares + self._first_variances / 2) / (counts + 1)
                self._variances = revised.where(self._is_learned, self._variances)
