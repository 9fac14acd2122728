"""The models as scikit-learn estimators, under the same names: for pipelines, searches and cross-validation."""

from torchmlpr.sklearn.classifier import BayesLogistic, GPClassifier
from torchmlpr.sklearn.regressors import BayesLinear, GPRegressor
from torchmlpr.sklearn.transformers import GPLVM, PPCA

__all__ = ["GPLVM", "PPCA", "BayesLinear", "BayesLogistic", "GPClassifier", "GPRegressor"]
