"""The values of `target_transform`: what a model with normal noise describes in place of y."""

from typing import Any

from torch import Tensor

from torchmlpr.core.checks import one_of
from torchmlpr.core.prediction import LogNormalPrediction, NormalPrediction, Prediction


class Transform:
    """The identity, and the interface of the others."""

    needs_positive = False

    def forward(self, y: Tensor) -> Tensor:
        return y

    def inverse(self, z: Tensor) -> Tensor:
        return z

    def variance(self, y: Tensor, variance: Tensor) -> Tensor:
        """A variance at y, after the transform and to first order."""
        return variance

    def log_jacobian(self, y: Tensor) -> Tensor:
        """What turns the log density of each transformed value into that of y."""
        return y.new_zeros(())

    def prediction(self, z: NormalPrediction) -> Prediction:
        """The distribution of y, from that of its transform."""
        return z

    def transformed(self, prediction: Any) -> Prediction:
        """The reverse of `prediction`."""
        return prediction


class Logarithm(Transform):
    needs_positive = True

    def forward(self, y: Tensor) -> Tensor:
        return y.log()

    def inverse(self, z: Tensor) -> Tensor:
        return z.exp()

    def variance(self, y: Tensor, variance: Tensor) -> Tensor:
        return variance / y.square() if variance.any() else variance

    def log_jacobian(self, y: Tensor) -> Tensor:
        return -y.log()

    def prediction(self, z: NormalPrediction) -> Prediction:
        return LogNormalPrediction(z)

    def transformed(self, prediction: LogNormalPrediction) -> Prediction:
        return prediction._logarithm


_NAMED = {None: Transform(), "log": Logarithm()}


def transform_named(name: Any) -> Transform:
    return _NAMED[one_of(name, "target_transform", tuple(_NAMED))]
