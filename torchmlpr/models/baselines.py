"""Simple predictors that a model has to beat. The linear baseline is `BayesLinear()` itself."""

from typing import Any, Self

import torch

from torchmlpr.core.checks import as_matrix, as_tensor, require_finite
from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.data.columns import Columns
from torchmlpr.models.observations import Observations


class MeanBaseline:
    """Ignores x, and predicts N(ȳ, s²(1 + 1/n)) from the training targets' mean and variance."""

    def fit(self, x: Any, y: Any) -> Self:
        values = as_tensor(y, "y")
        require_finite(as_matrix(values, "y"), "y")
        self._values, self._mean = values, values.mean(0)
        self._variance = values.var(0, correction=int(len(values) > 1)) * (1 + 1 / len(values))
        return self

    def predict(self, x: Any) -> Prediction:
        return NormalPrediction(self._mean.expand(len(x), *self._mean.shape), self._variance)

    def loo(self) -> Prediction:
        """The prediction of each training row from the others."""
        others, deviations = max(len(self._values) - 1, 1), self._values - self._mean
        squares = deviations.square().sum(0) - deviations.square() * (1 + 1 / others)
        variance = squares.clamp_min(0) / max(others - 1, 1) * (1 + 1 / others)
        return NormalPrediction(self._mean - deviations / others, variance)


class LastValueBaseline:
    """A random walk from the latest training value, whose variance grows with the time since. x is the time.

    Rows of the same time are averaged, and their scatter adds to the variance.
    """

    def fit(self, x: Any, y: Any) -> Self:
        self._columns = Columns.of(x)
        data = Observations.read(self._columns, x, y, None, positive=False)
        times, moment = data.x[:, 0].unique(return_inverse=True)
        if self._columns.levels != [0] or len(times) < 2:
            raise InputError("The last-value baseline needs one column of numbers or dates, with two times or more.")
        levels = (
            data.y.new_zeros(len(times), data.y.shape[1]).index_add_(0, moment, data.y) / moment.bincount()[:, None]
        )
        self._scatter = (data.y - levels[moment]).square().sum(0) / max(len(moment) - len(times), 1)
        self._rate = levels.diff(dim=0).square().sum(0) / (times[-1] - times[0])
        self._time, self._level, self._flat = times[-1], levels[-1], data.flat
        return self

    def predict(self, x: Any) -> Prediction:
        variance = (self._columns.encode(x) - self._time).abs() * self._rate + self._scatter
        prediction = NormalPrediction(self._level * torch.ones_like(variance), variance)
        return prediction[:, 0] if self._flat else prediction
