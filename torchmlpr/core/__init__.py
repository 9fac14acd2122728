"""Hyperparameters, input checks, guarded linear algebra and the distributions that models return."""

from torchmlpr.core.errors import FitWarning, InputError, Note, NumericalError
from torchmlpr.core.gaussian import Gaussian
from torchmlpr.core.labels import ClassPrediction
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import Positive, fixed
from torchmlpr.core.prediction import Prediction

__all__ = [
    "ClassPrediction",
    "FitWarning",
    "Gaussian",
    "InputError",
    "Note",
    "NumericalError",
    "Objective",
    "Positive",
    "Prediction",
    "fixed",
]
