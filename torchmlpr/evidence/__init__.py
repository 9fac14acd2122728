"""How probable each of several models is: the evidence, and its estimators."""

from torchmlpr.evidence.grid import grid_inputs, grid_models
from torchmlpr.evidence.hypothesis import Hypothesis
from torchmlpr.evidence.labelings import Labelings
from torchmlpr.evidence.occam import OccamEvidence

__all__ = ["Hypothesis", "Labelings", "OccamEvidence", "grid_inputs", "grid_models"]
