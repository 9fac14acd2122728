"""All that a fit has learned about each series and each training row."""

import math

import torch
from torch import Tensor, nn

from torchmlpr.core.stored import resize
from torchmlpr.models.auto.buffers import Estimated
from torchmlpr.models.forecast import covariates
from torchmlpr.models.forecast.design import Design, ends_of, series_codes
from torchmlpr.models.forecast.priors import Hyperparameters, Prior
from torchmlpr.models.forecast.scales import POSITIVE, REAL, SPARSE, Scale, means_by, scales_of

KINDS = (REAL, POSITIVE, SPARSE)
BY_ROW = ("working", "weight", "outlier", "jump")
_FOR_ALL = ("precision", "correlation")
_DIFFUSE = 100.0  # the prior variance of a series' level, over the variance of its values
_GUESSED_CHANGE = 0.2  # from row to row, relative to the level, where there are too few rows to measure it
_LEAST_CHANGE = 1e-7
_SPARSE_CHANGE = 0.1  # of the log mean of sparse demand, which its noise hides
_FEWEST_ROWS = 3
_MOST_DRAWS, _FEWEST_DRAWS, _DRAW_WORK = 32, 4, 2**15  # the last is draws times rows, since a long series needs fewer


class Panel(Estimated):
    """The first size of each tensor is the series, unless it says otherwise. One more entry stands for a new series."""

    kind: Tensor
    shift: Tensor
    level: Tensor
    knee: Tensor
    start: Tensor  # the first and the last training time, in steps
    end: Tensor
    log_unit: Tensor  # of the mean squared change from row to row, relative to the level
    spread: Tensor  # the variance of the values, likewise
    level_variance: Tensor  # its prior one
    covariate_means: Tensor
    pattern: Tensor  # the other series' mean state: their seasons, and their effects of holidays and covariates
    prior_mean: Tensor
    precision: Tensor  # of the prior, for each kind of series
    offsets: Tensor  # (series, draws, hyperparameters): draws from the posterior, less its `mode`
    surprises: Tensor  # the `Rates` of outliers and shifts
    dispersion: Tensor  # of sparse demand: its variance over its mean
    size: Tensor  # and the mean size of one order
    correlation: Tensor  # one number: between two series' errors at the same time

    # For each training row.
    working: Tensor  # the Gaussian pseudo-observation of sparse demand
    weight: Tensor  # the multiple of the noise variance that it has
    outlier: Tensor  # its further noise variance
    jump: Tensor  # the further variance of the level's change before it

    def __init__(self) -> None:
        super().__init__()
        self.mode = nn.Parameter(torch.zeros(0, dtype=torch.float64))

    def begin(self, design: Design, x: Tensor, y: Tensor, series: int) -> None:
        """Measure each of so many series, and put it at the mean of the default prior."""
        codes, count, steps = series_codes(x, design.series), series + 1, design.clock.steps(x[:, design.time])
        self.kind, self.shift, self.level, self.knee = scales_of(y, codes, count, design)
        self.start, self.end = ends_of(steps, codes, count)
        self.covariate_means = covariates.means_of(covariates.values_of(design.terms, x), codes, count)
        self._measure(y, codes, steps)

        hyperparameters = Hyperparameters(design)
        priors = [hyperparameters.default(self.log_unit, is_sparse=kind == SPARSE) for kind in KINDS]
        self.prior_mean = priors[SPARSE].mean.where(self.kind[:, None] == SPARSE, priors[REAL].mean)
        self.precision = torch.stack([each.precision for each in priors])
        resize(self.mode, self.prior_mean.shape)
        self.mode.data.copy_(self.prior_mean)
        draws = 2 ** int(math.log2(min(max(_DRAW_WORK / int(codes.bincount().max()), _FEWEST_DRAWS), _MOST_DRAWS)))
        self.offsets = y.new_zeros(count, draws, len(hyperparameters.names))
        self.pattern, self.surprises = y.new_zeros(count, design.width), y.new_zeros(count, 5)
        self.dispersion, self.correlation = self.level * self.knee / 2, y.new_zeros(())
        self.size = self.dispersion.clone()
        self.level_variance = _DIFFUSE * self.spread
        self.working, self.weight, self.outlier, self.jump = (y.new_full(y.shape, each) for each in (0, 1, 0, 0))

    def _measure(self, y: Tensor, codes: Tensor, steps: Tensor) -> None:
        count, order = len(self.kind), in_order(codes, steps)
        v = (y + self.shift[codes]) / self.level[codes]
        z = v.log().where(self.kind[codes] == POSITIVE, v)
        follows = codes[order].diff() == 0
        squares = means_by(z[order].diff()[follows].square(), codes[order][1:][follows], count)
        is_guessed = codes.bincount(minlength=count) < _FEWEST_ROWS
        squares = squares.clamp_min(_LEAST_CHANGE**2).where(~is_guessed, _GUESSED_CHANGE**2)
        self.log_unit = squares.where(self.kind != SPARSE, _SPARSE_CHANGE**2).log()
        variance = means_by((z - means_by(z, codes, count)[codes]).square(), codes, count)
        self.spread = variance.maximum(self.log_unit.exp()).where(self.kind != SPARSE, _GUESSED_CHANGE**2)

    def prior(self, series: Tensor) -> Prior:
        return Prior(self.prior_mean[series], self.precision[self.kind[series].long()])

    def scale(self, series: Tensor, power: Tensor) -> Scale:
        """(series, draws), for draws of the hyperparameter `power`."""
        kind = self.kind[series, None].expand_as(power)
        own = (each[series, None].expand_as(power) for each in (self.shift, self.level, self.knee))
        floor = torch.zeros_like(power).masked_fill(kind == REAL, -math.inf)
        return Scale(*own, power.sigmoid().where(kind == POSITIVE, (kind == REAL).to(power)), floor)  # type: ignore[call-arg]

    def keep_rows(self, is_kept: Tensor) -> None:
        for name in BY_ROW:
            setattr(self, name, getattr(self, name)[is_kept])

    @torch.no_grad()
    def copy_series(self, to: Tensor, source: "Panel", series: Tensor) -> None:
        """Give these series all that is known about those of a panel, which may be this one."""
        for name, values in [*source.named_buffers(), ("mode", source.mode)]:
            if name not in (*BY_ROW, *_FOR_ALL):
                getattr(self, name)[to] = values[series]


def in_order(codes: Tensor, steps: Tensor) -> Tensor:
    """The rows by series, and within each by time."""
    by_time = steps.argsort(stable=True)
    return by_time[codes[by_time].argsort(stable=True)]
