"""The models, and the baselines that they are scored against."""

from typing import TYPE_CHECKING, Any

from torchmlpr.models.auto import AutoClassifier, AutoRegressor
from torchmlpr.models.base import Model
from torchmlpr.models.baselines import LastValueBaseline, MeanBaseline, SeasonalBaseline
from torchmlpr.models.gp.classifier import GPClassifier
from torchmlpr.models.gp.model import GPRegressor
from torchmlpr.models.latent.gplvm import GPLVM
from torchmlpr.models.latent.ppca import PPCA
from torchmlpr.models.linear.bases import FourierBasis, PolynomialBasis, RadialBasis
from torchmlpr.models.linear.logistic import BayesLogistic
from torchmlpr.models.linear.regression import BayesLinear

if TYPE_CHECKING:
    from torchmlpr.models.forecast import Forecaster
else:

    def __getattr__(name: str) -> Any:
        """A forecaster needs pandas, which a model of arrays should not wait for."""
        if name != "Forecaster":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from torchmlpr.models.forecast import Forecaster

        return Forecaster


__all__ = [
    "GPLVM",
    "PPCA",
    "AutoClassifier",
    "AutoRegressor",
    "BayesLinear",
    "BayesLogistic",
    "Forecaster",
    "FourierBasis",
    "GPClassifier",
    "GPRegressor",
    "LastValueBaseline",
    "MeanBaseline",
    "Model",
    "PolynomialBasis",
    "RadialBasis",
    "SeasonalBaseline",
]
