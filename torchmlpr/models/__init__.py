"""The models, the baselines that they are scored against, and their files."""

from torchmlpr.models.base import Model
from torchmlpr.models.baselines import MeanBaseline
from torchmlpr.models.gp import GPRegressor
from torchmlpr.models.saving import load

__all__ = ["GPRegressor", "MeanBaseline", "Model", "load"]
