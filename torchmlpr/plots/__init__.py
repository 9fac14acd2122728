"""Functions from models and predictions to matplotlib figures."""

from torchmlpr.plots.checks import calibration, predicted_against_observed, residuals
from torchmlpr.plots.comparisons import paired_differences
from torchmlpr.plots.curves import components, effects, fit, relevance
from torchmlpr.plots.latent import latent_map, loadings, reconstruction, scree

__all__ = [
    "calibration",
    "components",
    "effects",
    "fit",
    "latent_map",
    "loadings",
    "paired_differences",
    "predicted_against_observed",
    "reconstruction",
    "relevance",
    "residuals",
    "scree",
]
