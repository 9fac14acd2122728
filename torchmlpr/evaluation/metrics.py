"""Scores of a prediction against what was observed. They use only the methods of `Prediction`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchmlpr.core.checks import as_matrix, as_tensor, one_of, require_finite
from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import Prediction, with_trailing_shape
from torchmlpr.evaluation.estimates import Estimate, mean_of

LABELS = {"rmse": "RMSE", "mae": "MAE", "nlpd": "NLPD", "crps": "CRPS", "coverage": "95% coverage"}


def score(prediction: Prediction, y: Any, *, groups: Any = None, ordered: bool = False) -> dict[str, Estimate]:
    """Return "rmse", "mae", "nlpd" (negative log predictive density), "crps" and "coverage" (of the 95% interval).

    Several outputs are averaged within each row; `prediction[:, j]` scores one alone. The standard errors take
    rows as independent, unless they share a label in `groups`, or are `ordered` in time.
    """
    return summarise(row_losses(prediction, y), groups=groups, ordered=ordered)


@torch.no_grad()
def row_losses(prediction: Prediction, y: Any) -> pd.DataFrame:
    """Each row's term in each metric's mean. Under "rmse" that is the squared error."""
    if not isinstance(prediction, Prediction):
        raise InputError(f"Scores need the Prediction that predict returns, not a {type(prediction).__name__}.")
    observed = with_trailing_shape(as_tensor(y, "y"), prediction.batch_shape, "y").to(prediction.mean)
    if observed.shape != prediction.batch_shape or not len(observed):
        raise InputError(f"y has shape {tuple(observed.shape)}, where one value for each prediction is needed.")
    require_finite(as_matrix(observed, "y"), "y")
    lower, upper = prediction.interval(0.95)
    losses = {
        "rmse": (observed - prediction.mean).square(),
        "mae": (observed - prediction.mean).abs(),
        "nlpd": -prediction.log_prob(observed),
        "crps": prediction.crps(observed),
        "coverage": (lower <= observed) & (observed <= upper),
    }
    return pd.DataFrame(
        {name: each.double().reshape(len(each), -1).mean(1).cpu().numpy() for name, each in losses.items()}
    )


def summarise(losses: pd.DataFrame, *, groups: Any = None, ordered: bool = False) -> dict[str, Estimate]:
    scores = {name: mean_of(losses[name], groups=groups, ordered=ordered) for name in LABELS}
    root = math.sqrt(scores["rmse"].value)
    error = scores["rmse"].standard_error / (2 * root) if root else 0.0
    return scores | {"rmse": replace(scores["rmse"], value=root, standard_error=error)}


def loss_metric(metric: Any) -> str:
    """The name of a metric that models can be ranked by."""
    if one_of(metric.lower() if isinstance(metric, str) else metric, "metric", LABELS) == "coverage":
        raise InputError('Coverage is best at 95%, not at its lowest, so it cannot rank models. Use "nlpd" or "crps".')
    return str(metric).lower()


def value_of(losses: Any, metric: str) -> float:
    return float(np.sqrt(np.mean(losses)) if metric == "rmse" else np.mean(losses))
