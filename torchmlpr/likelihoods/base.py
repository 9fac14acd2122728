"""The interface of a likelihood."""

from torch import Tensor

from torchmlpr.core.parts import Part
from torchmlpr.core.prediction import NormalPrediction, Prediction


class Likelihood(Part):
    """p(y | f), for each cell on its own. Its hyperparameters count as those of the model that holds it.

    The solvers take normal noise, which `Normal.for_solver` gives them. Any other likelihood is fitted by expectation
    propagation, through `log_expected`.
    """

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        """log p(y | f), cell by cell."""
        raise NotImplementedError

    def predict(self, f: NormalPrediction) -> Prediction:
        """The distribution of a new y, ∫ p(y | f) p(f) df, in the data's units."""
        raise NotImplementedError

    def log_expected(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """log E p(y | f) for f ~ N(mean, variance), its slope in the mean, and minus its second derivative."""
        raise NotImplementedError
