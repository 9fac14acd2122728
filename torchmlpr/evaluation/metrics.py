"""Scores of a prediction against what was observed. They use only the methods of `Prediction`."""

import math
from typing import Any

import torch

from torchmlpr.core.checks import as_matrix, as_tensor, require_finite
from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import Prediction, with_trailing_shape
from torchmlpr.evaluation.estimates import Estimate, mean_of


@torch.no_grad()
def score(prediction: Prediction, y: Any, *, groups: Any = None, ordered: bool = False) -> dict[str, Estimate]:
    """Return "rmse", "mae", "nlpd" (negative log predictive density), "crps" and "coverage" (of the 95% interval).

    Several outputs are averaged within each row; `prediction[:, j]` scores one alone. The standard errors take
    rows as independent, unless they share a label in `groups`, or are `ordered` in time.
    """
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
    scores = {
        name: mean_of(cells.double().reshape(len(cells), -1).mean(1).cpu().numpy(), groups=groups, ordered=ordered)
        for name, cells in losses.items()
    }
    root = math.sqrt(scores["rmse"].value)
    return scores | {"rmse": Estimate(root, scores["rmse"].standard_error / (2 * root) if root else 0.0)}
