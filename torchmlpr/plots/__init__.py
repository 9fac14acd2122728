"""Functions from models and predictions to matplotlib figures."""

from torchmlpr.plots.checks import calibration, predicted_against_observed, residuals
from torchmlpr.plots.comparisons import paired_differences
from torchmlpr.plots.curves import components, effects, fit, relevance

__all__ = [
    "calibration",
    "components",
    "effects",
    "fit",
    "paired_differences",
    "predicted_against_observed",
    "relevance",
    "residuals",
]
