"""Scoring a model on rows as they arrive: predict, score, then learn."""

import copy
import inspect
import sys
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.progress import working
from torchmlpr.evaluation.estimates import Estimate
from torchmlpr.evaluation.metrics import row_losses, summarise
from torchmlpr.evaluation.sample import Sample


@dataclass(frozen=True)
class StreamResult:
    scores: dict[str, Estimate]  # their errors allow for neighbouring rows being alike
    losses: pd.DataFrame = field(repr=False)  # each row's; "rmse" is the squared error
    model: Any = field(repr=False)  # the copy that has seen the whole stream


def score_stream(
    model: Any,
    x: Any,
    y: Any,
    *,
    y_variance: Any = None,
    exposure: Any = None,
    trials: Any = None,
    censored: Any = None,
    batch_size: int = 1,
    forgetting: float = 1.0,
) -> StreamResult:
    """Predict each batch of rows in order, and only then `update` a copy of the model with it.

    The model must already be fitted or conditioned on earlier rows. `forgetting` is that of `BayesLinear.update`.
    """
    if getattr(model, "columns", None) is None or not hasattr(model, "update"):
        raise InputError(
            "score_stream needs a model with update() that has been fitted or conditioned on earlier rows."
        )
    if forgetting != 1 and "forgetting" not in inspect.signature(model.update).parameters:
        raise InputError(f"Only BayesLinear can forget, not {type(model).__name__}.")
    size = min(whole_number(batch_size, "batch_size", least=1), sys.maxsize // 2)
    options = {"forgetting": forgetting} if forgetting != 1 else {}
    encoded, model, parts = model.columns.encode(x), copy.deepcopy(model), []
    if len(model.targets) > 1 and sorted(getattr(y, "columns", ()), key=str) == sorted(model.targets):
        y = y[list(model.targets)]
    sample = Sample.of(encoded, y, y_variance=y_variance, exposure=exposure, trials=trials, censored=censored)
    inputs = pd.DataFrame(x).iloc if any(model.columns.levels) else encoded  # a table is slow to read row by row
    with working("Scoring the stream", len(sample), unit="row") as work:
        for start in range(0, len(sample), size):
            batch, rows = sample.take(slice(start, start + size)), inputs[start : start + size]
            prediction = model.predict(rows, **batch.values_for(None, predicting=True))
            parts.append(row_losses(prediction, batch.targets, censored=batch.censored))
            model.update(rows, batch.y, **batch.values_for(None), **options)
            work.advance(len(batch))
    losses = pd.concat(parts, ignore_index=True)
    return StreamResult(summarise(losses, ordered=True), losses, model)
