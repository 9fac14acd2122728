"""Simple predictors that a model has to beat. The linear baseline is `BayesLinear()` itself."""

import numbers
import sys
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core.checks import as_matrix, as_tensor, device_of, quoted, require_finite
from torchmlpr.core.errors import InputError
from torchmlpr.core.labels import Classes, ClassPrediction, classes_of, codes_of
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.scale import varies
from torchmlpr.data.columns import Columns
from torchmlpr.kernels.periodogram import CALENDAR, strongest_cycle, strongest_period
from torchmlpr.models.linear.regression import BayesLinear
from torchmlpr.models.observations import Observations

_FEWEST_CYCLES = 3
_PEAK_WIDTH = 0.25  # cycles over the whole series: two periods that drift apart by less look alike


class MeanBaseline:
    """Ignores x, and predicts N(ȳ, s²(1 + 1/n)) from the training targets' mean and variance."""

    def fit(self, x: Any, y: Any) -> Self:
        values = as_tensor(y, "y")
        require_finite(as_matrix(values, "y"), "y")
        self._values, self._mean = values, values.mean(0)
        self._variance = values.var(0, correction=int(len(values) > 1)) * (1 + 1 / len(values))
        return self

    def predict(self, x: Any) -> Prediction:
        mean, variance = self._mean.to(device_of(x)), self._variance.to(device_of(x))
        return NormalPrediction(mean.expand(len(x), *mean.shape), variance)

    def loo(self) -> Prediction:
        """The prediction of each training row from the others."""
        others, deviations = max(len(self._values) - 1, 1), self._values - self._mean
        squares = deviations.square().sum(0) - deviations.square() * (1 + 1 / others)
        variance = squares.clamp_min(0) / max(others - 1, 1) * (1 + 1 / others)
        # Where all the others agree, they say nothing about the size of an error.
        learned = varies(squares, len(deviations) * deviations.square())
        return NormalPrediction(self._mean - deviations / others, variance.where(learned, self._variance))


class LevelBaseline(BayesLinear):
    """Ignores x, as `MeanBaseline` does, but has a likelihood and takes the rows' further values."""

    def fit(self, x: Any, y: Any, **options: Any) -> Self:
        return super().fit(torch.zeros(len(x), device=device_of(x)), y, **options)

    def predict(self, x: Any, **options: Any) -> Prediction:
        return super().predict(torch.zeros(len(x), device=device_of(x)), **options)


class BaseRateBaseline:
    """Ignores x, and gives each label its share of the training rows, as if there were one more of each."""

    def __init__(self, classes: Classes | None = None) -> None:
        self._given = classes

    def fit(self, x: Any, y: Any) -> Self:
        self._classes = classes_of(y, self._given)
        counts = codes_of(y, self._classes).long().bincount(minlength=len(self._classes))
        self._log_probs = (counts + 1).double().log().log_softmax(0)
        return self

    def predict(self, x: Any) -> Prediction:
        return ClassPrediction(self._classes, self._log_probs.to(device_of(x)).expand(len(x), -1))


class _Series:
    """The mean target at each distinct time, and the `scatter` of rows that share a time."""

    def __init__(self, x: Any, y: Any, name: str) -> None:
        self.columns = Columns.of(x)
        data = Observations.read(self.columns, x, y, None, positive=False)
        self.times, moment = data.x[:, 0].unique(return_inverse=True)
        if self.columns.levels != [0] or len(self.times) < 2:
            raise InputError(f"The {name} baseline needs one column of numbers or dates, with two times or more.")
        totals = data.y.new_zeros(len(self.times), data.y.shape[1]).index_add_(0, moment, data.y)
        self.levels, self._flat = totals / moment.bincount()[:, None], data.flat
        self.scatter = (data.y - self.levels[moment]).square().sum(0) / max(len(moment) - len(self.times), 1)

    def prediction(self, mean: Tensor, variance: Tensor, device: torch.device) -> Prediction:
        prediction = NormalPrediction(mean.to(device), variance.to(device))
        return prediction[:, 0] if self._flat else prediction


class LastValueBaseline:
    """A random walk from the latest training value, whose variance grows with the time since. x is the time.

    Rows of the same time are averaged, and their scatter adds to the variance.
    """

    def fit(self, x: Any, y: Any) -> Self:
        self._series = series = _Series(x, y, "last-value")
        self._rate = series.levels.diff(dim=0).square().sum(0) / (series.times[-1] - series.times[0])
        return self

    def predict(self, x: Any) -> Prediction:
        series = self._series
        variance = (series.columns.encode(x).to(series.times) - series.times[-1]).abs() * self._rate + series.scatter
        return series.prediction(series.levels[-1], variance, device_of(x))


def has_season(times: Any, y: Tensor) -> bool:
    """Whether the first output has a cycle that stands out of its periodogram, and is seen several times over."""
    x = as_tensor(times, "times")
    period, prominent = strongest_cycle(x, y[:, 0])
    return prominent and _FEWEST_CYCLES * period <= float(x.max() - x.min())


class SeasonalBaseline:
    """The value at the same point of the last cycle that the training rows cover. x is the time.

    `period` is in the units of x, so in days for dates. Left None, it is the peak of the periodogram. The variance
    is that of the change over one cycle, times the number of cycles that the forecast reaches ahead.
    """

    def __init__(self, period: float | None = None) -> None:
        if period is not None and not (isinstance(period, numbers.Real) and 0 < period <= sys.float_info.max):
            raise InputError(f"period must be a positive number, not {quoted(period)}.")
        self._given = period

    def fit(self, x: Any, y: Any) -> Self:
        self._series = series = _Series(x, y, "seasonal")
        times = series.times
        self.period = self._given or strongest_period(times, series.levels[:, 0])
        self._half_step = times.diff().median() / 2
        if self._given is None:
            self.period = self._rounded(self.period)
        later = times - self.period >= times[0] - self._half_step
        if not later.any():
            raise InputError(f"The seasonal baseline needs more than one cycle of {self.period:g}. Add rows.")
        self._change = (series.levels[later] - self._nearest(times[later] - self.period)).square().mean(0)
        return self

    def _rounded(self, period: float) -> float:
        """A period within the periodogram's error of the calendar's, or of a whole number of steps, is that."""
        times = self._series.times
        span, step = float(times[-1] - times[0]), float(times.diff().mean())
        natural = [*(CALENDAR if self._series.columns[0].kind == "date" else ()), round(period / step) * step]
        return next((each for each in natural if abs(each - period) * span < _PEAK_WIDTH * period**2), period)

    def _nearest(self, wanted: Tensor) -> Tensor:
        times = self._series.times
        return self._series.levels[torch.bucketize(wanted, (times[1:] + times[:-1]) / 2)]

    def predict(self, x: Any) -> Prediction:
        series = self._series
        wanted = series.columns.encode(x)[:, 0].to(series.times)
        ahead = ((wanted - series.times[-1] - self._half_step) / self.period).ceil().clamp_min(0)
        behind = ((series.times[0] - self._half_step - wanted) / self.period).ceil().clamp_min(0)
        variance = (ahead + behind).clamp_min(1)[:, None] * self._change + series.scatter
        return series.prediction(self._nearest(wanted + (behind - ahead) * self.period), variance, device_of(x))
