"""Which of the rows to predict lie where the training rows say little."""

import math
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from torchmlpr.core.prediction import LogNormalPrediction, Prediction, of_output
from torchmlpr.core.text import counted
from torchmlpr.data.cells import as_text
from torchmlpr.data.columns import Columns
from torchmlpr.models.regressor import Regressor

_REFERENCE_ROWS = 500
_FEWEST_ROWS = 10
_UNUSUAL = 3.0  # times the variance that nearly all training rows have, when each is left out


def far_rows(model: Regressor, x: pd.DataFrame, prediction: Prediction | None) -> Tensor:
    """Rows where the function is far less certain than among the training rows: in a gap too, or off a diagonal.

    `prediction` is that of new observations without known variances, if it is at hand.
    """
    if len(model._x) < _FEWEST_ROWS or (parts := model._noise()) is None:
        return torch.zeros(len(x), dtype=torch.bool)
    (noise, known), (loo, rows) = parts, model._loo_sample(_REFERENCE_ROWS)
    usual = (_variance(loo) - noise - known.cpu()[rows]).clamp_min(0)
    variance = _variance(model.predict(x, latent=True)) if prediction is None else _variance(prediction) - noise
    threshold = _UNUSUAL * usual.quantile(0.99)
    if (prior := model._variance_far_from_data(x)) is not None:  # that much must count as far
        threshold = threshold.minimum(((usual.quantile(0.9) + prior.cpu()) / 2).maximum(1.5 * usual.median()))
    return variance > threshold.clamp_min(1e-3 * noise)


def _variance(prediction: Prediction) -> Tensor:
    return of_output(
        prediction._logarithm if isinstance(prediction, LogNormalPrediction) else prediction, 0
    ).variance.cpu()


def suspect_units(columns: Columns, training: Tensor, x: pd.DataFrame) -> Iterator[str]:
    """Columns with a value further outside the training range than that range is wide."""
    if not len(training):
        return
    ends = torch.stack([training.nan_to_num(math.inf).amin(0), training.nan_to_num(-math.inf).amax(0)]).cpu()
    for position, column in enumerate(columns):
        if column.kind != "category":
            own, (low, high) = Columns((column,), named=True), ends[:, position]
            values = own.encode(x[[column.name]], gaps=True)[:, 0]
            if (far := (values < 2 * low - high) | (values > 2 * high - low)).any():
                first, seen = int(far.int().argmax()), as_text(own.decode(ends[:, [position]]).iloc[:, 0])
                yield (
                    f'In {counted(int(far.sum()), "row")}, "{column.name}" is far outside its training range of '
                    f"{seen.iloc[0]} to {seen.iloc[1]}, as with {as_text(x[column.name].iloc[[first]]).iloc[0]} in "
                    f"row {x.index[first]}. Check its units."
                )
