"""What the residuals of held-out rows say is wrong with a fit, in plain words."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.prediction import Prediction
from torchmlpr.evaluation.estimates import mean_of

_CLEAR = 2.5  # standard errors: several things are checked at once, and chance should seldom raise one
_OUTLYING = 4.0  # standard deviations


def standardised_residuals(prediction: Prediction, y: Tensor) -> Tensor:
    """The standard normal value that has the same quantile as each observation has in its predictive distribution."""
    return torch.special.ndtri(prediction.cdf(y).double().clamp(1e-15, 1 - 1e-15))


def findings(prediction: Prediction, y: Tensor, *, groups: Any = None, ordered: bool = False) -> Iterator[Note]:
    """Notes on one output's predictions, all of shape (n,)."""

    def mean(values: NDArray[Any]) -> tuple[float, float]:
        estimate = mean_of(values, groups=groups, ordered=ordered)
        return estimate.value, estimate.standard_error

    z, predicted = standardised_residuals(prediction, y).cpu().numpy(), prediction.mean.cpu().numpy()
    covered, error = mean(np.abs(z) <= 1.959964)
    if 0.95 - covered > _CLEAR * max(math.sqrt(0.95 * 0.05 / len(z)), np.nan_to_num(error) / 2):
        cause = "a forecast meets changes that the past did not show" if ordered else "the model may not suit the data"
        message = f"The error bars are too narrow: the 95% intervals hold only {covered:.0%} of the rows; {cause}."
        yield Note("overconfident", message, True)
    half, error = mean(np.abs(z) <= 0.674490)
    if half > 0.7 and half - 0.5 > _CLEAR * max(math.sqrt(0.25 / len(z)), error):
        message = f"Most error bars are wider than needed: the 50% intervals hold {half:.0%} of the rows."
        yield Note("underconfident", message)

    bias, error = mean(z)
    if abs(bias) > max(_CLEAR * error, 0.3):
        side = "low" if bias > 0 else "high"
        message = f"The predictions run {side}, by {abs(bias):.1f} of their standard deviations on average."
        yield Note("biased", message, True)

    if (outliers := int((np.abs(z - np.median(z)) > _OUTLYING).sum())) > 0.002 * len(z) and not ordered:
        message = (
            f"{outliers:,} of {len(z):,} rows missed by more than {_OUTLYING:g} standard deviations, which normal "
            "noise almost never does. Look for wrong entries, or a cause that no column records."
        )
        yield Note("outliers", message, True)

    high = predicted > np.median(predicted)
    if min(high.sum(), (~high).sum()) >= 10 and np.abs(z[~high]).any() and not ordered:
        ratio = np.abs(z[high]).mean() / np.abs(z[~high]).mean()
        # The logarithm of a ratio of mean absolute normal values has a standard error near 1.5/√n.
        if ratio > 0 and abs(math.log(ratio)) > max(_CLEAR * 1.5 / math.sqrt(len(z)), math.log(1.5)):
            message = (
                f"For their error bars, the errors are {max(ratio, 1 / ratio):.1f} times as large where predictions "
                f"are {'high' if ratio > 1 else 'low'}, but the model has one noise level for all rows."
            )
            yield Note("uneven_noise", message, True)
