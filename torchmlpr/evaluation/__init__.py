"""Splits, scores with standard errors, and the comparison of models."""

from torchmlpr.evaluation.comparison import Comparison, compare
from torchmlpr.evaluation.estimates import Estimate, mean_of
from torchmlpr.evaluation.metrics import row_losses, score
from torchmlpr.evaluation.paired import Paired
from torchmlpr.evaluation.refits import RefitSpread, refit_spread
from torchmlpr.evaluation.splits import Split, split
from torchmlpr.evaluation.streams import StreamResult, score_stream

__all__ = [
    "Comparison",
    "Estimate",
    "Paired",
    "RefitSpread",
    "Split",
    "StreamResult",
    "compare",
    "mean_of",
    "refit_spread",
    "row_losses",
    "score",
    "score_stream",
    "split",
]
