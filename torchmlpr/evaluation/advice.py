"""What the table itself suggests about how to model it."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.data.cells import kind_of
from torchmlpr.evaluation.estimates import mean_of

_NEARLY_EQUAL = 0.999  # a correlation
_MANY_COLUMNS, _MOST_ROWS = 10, 2000
_COLLINEAR_VARIANCE, _COLLINEAR_SHARE = 0.99, 0.25  # 99% of the variance lies in a quarter of the directions
_WORTH_A_LOG = 0.05  # nats for each row


def leaks(x: pd.DataFrame, y: pd.DataFrame) -> Iterator[Note]:
    """Warn of inputs that nearly equal a target. A single input is not checked, since that is normal in calibration."""
    for target, values in y.items() if x.shape[1] > 1 else ():
        if kind_of(values) == "number" and values.nunique() > 1 and len(values) >= 10:
            with np.errstate(all="ignore"):
                correlation = (
                    _numbers(x).dropna(axis=1, thresh=10).corrwith(values.astype(float).set_axis(x.index)).abs()
                )
            for name in correlation.index[correlation > _NEARLY_EQUAL][:3]:
                message = (
                    f'The input "{name}" all but equals the target "{target}", up to its units: their correlation is '
                    f"{correlation[name]:.4f}. If it will not be known when predicting, leave it out with data.ignore."
                )
                yield Note("leak", message, worrying=True)


def collinearity(x: pd.DataFrame) -> Iterator[Note]:
    numbers = _numbers(x.iloc[:: math.ceil(len(x) / _MOST_ROWS)])
    numbers = numbers.loc[:, numbers.std() > 0]
    if numbers.shape[1] >= _MANY_COLUMNS:
        values = torch.linalg.svdvals(torch.tensor(((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()))
        needed = int((values.square().cumsum(0) < _COLLINEAR_VARIANCE * values.square().sum()).sum()) + 1
        if needed <= _COLLINEAR_SHARE * len(values):
            message = (
                f"The columns are collinear: {needed} of their {numbers.shape[1]:,} directions hold "
                f"{_COLLINEAR_VARIANCE:.0%} of the variance, which drowns the others. Try model.projection=pca."
            )
            yield Note("collinear", message)


def logarithm(predicted: Tensor, y: Tensor) -> Iterator[Note]:
    """Whether errors in proportion to the predictions explain y better than errors of one size."""
    if len(y) < 10 or not (y > 0).all():
        return
    mean = predicted.clamp_min(y.min())
    ratios, errors = (y / mean).log(), y - predicted
    gains = _normal_log_density(ratios - ratios.mean()) - y.log() - _normal_log_density(errors - errors.mean())
    gain = mean_of(gains.cpu().numpy())
    if gain.value > max(_WORTH_A_LOG, gain.standard_error):
        message = (
            "The errors grow with the target, which is positive: on a log scale the rows are more probable by "
            f"{gain} nats each. Try model.target_transform=log."
        )
        yield Note("try_log", message)


def _normal_log_density(errors: Tensor) -> Tensor:
    variance = errors.square().mean()
    return -0.5 * (errors.square() / variance + variance.log())


def _numbers(x: pd.DataFrame) -> pd.DataFrame:
    return x[[name for name, values in x.items() if kind_of(values) == "number"]].astype(float)
