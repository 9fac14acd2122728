"""Models that leave no choices to make. docs/auto.md describes the method."""

from torchmlpr.models.auto.classifier import AutoClassifier
from torchmlpr.models.auto.regressor import AutoRegressor

__all__ = ["AutoClassifier", "AutoRegressor"]
