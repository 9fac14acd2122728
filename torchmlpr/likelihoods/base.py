"""The interface of a likelihood."""

from torch import Tensor

from torchmlpr.core.parameters import Part
from torchmlpr.core.prediction import NormalPrediction, Prediction


class Likelihood(Part):
    """p(y | f), for each cell on its own. Its hyperparameters count as those of the model that holds it."""

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        """log p(y | f), cell by cell."""
        raise NotImplementedError

    def predict(self, f: NormalPrediction) -> Prediction:
        """The distribution of a new y, ∫ p(y | f) p(f) df, in the data's units."""
        raise NotImplementedError
