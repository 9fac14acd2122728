"""The models, the baselines that they are scored against, and their files."""

from torchmlpr.models.base import Model
from torchmlpr.models.baselines import LastValueBaseline, MeanBaseline
from torchmlpr.models.gp import GPRegressor
from torchmlpr.models.latent.gplvm import GPLVM
from torchmlpr.models.latent.ppca import PPCA
from torchmlpr.models.linear.bases import FourierBasis, PolynomialBasis, RadialBasis
from torchmlpr.models.linear.regression import BayesLinear
from torchmlpr.models.saving import load

__all__ = [
    "GPLVM",
    "PPCA",
    "BayesLinear",
    "FourierBasis",
    "GPRegressor",
    "LastValueBaseline",
    "MeanBaseline",
    "Model",
    "PolynomialBasis",
    "RadialBasis",
    "load",
]
