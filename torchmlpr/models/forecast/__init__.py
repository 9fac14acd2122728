"""`Forecaster`: a structural Gaussian process for one series or many. docs/theory.md has the mathematics."""

from torchmlpr.models.forecast.model import Forecaster

__all__ = ["Forecaster"]
