"""Scores with standard errors."""

from torchmlpr.evaluation.estimates import Estimate
from torchmlpr.evaluation.metrics import score

__all__ = ["Estimate", "score"]
