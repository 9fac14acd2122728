"""Simple predictors that a model has to beat."""

from typing import Any, Self

from torchmlpr.core.checks import as_matrix, as_tensor, require_finite
from torchmlpr.core.prediction import NormalPrediction, Prediction


class MeanBaseline:
    """Ignores x, and predicts N(ȳ, s²(1 + 1/n)) from the training targets' mean and variance."""

    def fit(self, x: Any, y: Any) -> Self:
        values = as_tensor(y, "y")
        require_finite(as_matrix(values, "y"), "y")
        self._mean = values.mean(0)
        self._variance = values.var(0, correction=int(len(values) > 1)) * (1 + 1 / len(values))
        return self

    def predict(self, x: Any) -> Prediction:
        return NormalPrediction(self._mean.expand(len(x), *self._mean.shape), self._variance)
