"""Scores of a prediction against what was observed. They use only the methods of `Prediction`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchmlpr.core.checks import as_matrix, as_tensor, one_of, require_finite
from torchmlpr.core.errors import InputError
from torchmlpr.core.labels import ClassPrediction
from torchmlpr.core.prediction import Prediction, log_score, sides_like, with_trailing_shape
from torchmlpr.evaluation.estimates import Estimate, mean_of
from torchmlpr.models.observations import read_row_values

LABELS = {"rmse": "RMSE", "mae": "MAE", "nlpd": "NLPD", "crps": "CRPS", "coverage": "95% coverage"}
CLASS_LABELS = {"log_loss": "log loss", "brier": "Brier score", "accuracy": "accuracy"}
ALL_LABELS = LABELS | CLASS_LABELS
_FOR_CLASSES = {"nlpd": "log_loss", "crps": "brier"}  # the same scores, under their usual names


def score(
    prediction: Prediction, y: Any, *, censored: Any = None, groups: Any = None, ordered: bool = False
) -> dict[str, Estimate]:
    """Return "rmse", "mae", "nlpd" (negative log predictive density), "crps" and "coverage" (of the 95% interval).

    For a choice between classes they are "log_loss", "brier" and "accuracy".
    Several outputs are averaged within each row; `prediction[:, j]` scores one alone. The standard errors take
    rows as independent, unless they share a label in `groups`, or are `ordered` in time.

    `censored` is as in `fit`. Such a row's NLPD is that of its side of y. Its other scores count only what is certainly
    wrong: the part of the prediction on the other side.
    """
    return summarise(row_losses(prediction, y, censored=censored), groups=groups, ordered=ordered)


@torch.no_grad()
def row_losses(prediction: Prediction, y: Any, *, censored: Any = None) -> pd.DataFrame:
    """Each row's term in each metric's mean. Under "rmse" that is the squared error."""
    if not isinstance(prediction, Prediction):
        raise InputError(f"Scores need the Prediction that predict returns, not a {type(prediction).__name__}.")
    if isinstance(prediction, ClassPrediction):
        right = prediction._codes(y) == prediction.mode
        parts = -prediction.log_prob(y), prediction.crps(y), right
        return pd.DataFrame({name: each.double().cpu().numpy() for name, each in zip(CLASS_LABELS, parts, strict=True)})
    observed = with_trailing_shape(as_tensor(y, "y"), prediction.batch_shape, "y").to(prediction.mean)
    if observed.shape != prediction.batch_shape or not len(observed):
        raise InputError(f"y has shape {tuple(observed.shape)}, where one value for each prediction is needed.")
    require_finite(as_matrix(observed, "y"), "y")
    found = read_row_values({"censored": censored}, y, len(observed), observed[0].numel())
    sides = sides_like(found["censored"], observed) if found else torch.zeros_like(observed)
    certain = prediction.variance == 0
    if certain.ndim == 2 and (certain.any(1) & ~certain.all(1)).any() and (certain.any(0) & ~certain.all(0)).any():
        raise InputError(
            "Some cells are certain, as impute leaves those that it was given, and would flatter the scores. Score "
            "only the hidden ones: score(prediction[hidden], y[hidden])."
        )
    (lower, upper), (limit, beyond) = prediction.interval(0.95), prediction._unrounded(observed, sides)
    errors, crps, cut = observed - prediction.mean, prediction.crps(observed), sides != 0
    errors = errors.masked_fill(errors * sides < 0, 0)
    if found:
        crps = crps.masked_scatter(cut, torch.where(sides[cut] > 0, *prediction[cut]._crps_parts(observed[cut])))
    losses = {
        "rmse": errors.square(),
        "mae": errors.abs(),
        "nlpd": -log_score(prediction, observed, found.get("censored")),
        "crps": crps,
        "coverage": ((lower <= limit) | (beyond > 0)) & ((limit <= upper) | (beyond < 0)),
    }
    return pd.DataFrame(
        {name: each.double().reshape(len(each), -1).mean(1).cpu().numpy() for name, each in losses.items()}
    )


def summarise(losses: pd.DataFrame, *, groups: Any = None, ordered: bool = False) -> dict[str, Estimate]:
    scores = {name: mean_of(losses[name], groups=groups, ordered=ordered) for name in labels_of(losses)}
    if "rmse" not in scores:
        return scores
    root = math.sqrt(scores["rmse"].value)
    error = scores["rmse"].standard_error / (2 * root) if root else 0.0
    return scores | {"rmse": replace(scores["rmse"], value=root, standard_error=error)}


def labels_of(scores: Any) -> dict[str, str]:
    """What to call each metric of some scores or losses."""
    return CLASS_LABELS if "log_loss" in scores else LABELS


def loss_metric(metric: Any, *, classes: bool = False) -> str:
    """The name of a metric that models can be ranked by."""
    if classes:
        name = _FOR_CLASSES.get(str(metric).lower(), str(metric).lower())
        if one_of(name, "metric for classes", CLASS_LABELS) == "accuracy":
            raise InputError('Accuracy ignores how sure a model was, so it does not rank. Use "log_loss" or "brier".')
        return name
    if one_of(metric.lower() if isinstance(metric, str) else metric, "metric", LABELS) == "coverage":
        raise InputError('Coverage is best at 95%, not at its lowest, so it cannot rank models. Use "nlpd" or "crps".')
    return str(metric).lower()


def value_of(losses: Any, metric: str) -> float:
    return float(np.sqrt(np.mean(losses)) if metric == "rmse" else np.mean(losses))
