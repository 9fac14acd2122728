"""The models as scikit-learn estimators, under the same names: for pipelines, searches and cross-validation."""

from torchmlpr.sklearn.classifier import AutoClassifier, BayesLogistic, GPClassifier
from torchmlpr.sklearn.regressors import AutoRegressor, BayesLinear, GPRegressor
from torchmlpr.sklearn.transformers import GPLVM, PPCA

__all__ = [
    "GPLVM",
    "PPCA",
    "AutoClassifier",
    "AutoRegressor",
    "BayesLinear",
    "BayesLogistic",
    "GPClassifier",
    "GPRegressor",
]
