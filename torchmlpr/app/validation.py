"""Holding rows out as the `split` settings ask, and scoring a model on them."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from torch import Tensor

from torchmlpr.app.inputs import Inputs, Settings
from torchmlpr.core.checks import as_tensor, one_of
from torchmlpr.core.errors import InputError, Note, counted
from torchmlpr.core.prediction import Prediction, of_output
from torchmlpr.data.cells import kind_of
from torchmlpr.evaluation import Estimate, score, splits
from torchmlpr.evaluation.findings import findings
from torchmlpr.evaluation.splits import Split

FEWEST_ROWS = 10  # below this, a hold-out would score two rows or fewer
METRICS = {"rmse": "RMSE", "mae": "MAE", "nlpd": "NLPD", "crps": "CRPS", "coverage": "95% coverage"}


def choose_split(inputs: Inputs, settings: Settings, seed: int) -> tuple[Split | None, str]:
    """The split, and a phrase that says how its rows were chosen or why there is none."""
    name = one_of(settings["name"], "split", ("random", "group", "time", "none"))
    if name == "none" or len(inputs.x) < FEWEST_ROWS:
        return None, "split=none" if name == "none" else f"there are fewer than {FEWEST_ROWS}"
    if name == "time":
        times = _times(inputs)
        split, how = splits.by_time(times.to_numpy(), settings["validation"]), f"the latest by {times.name}"
    elif name == "group":
        if inputs.split_by is None:
            raise InputError("split=group needs the column that names the groups: split.column=NAME.")
        groups = pd.factorize(inputs.split_by)[0]
        split, how = splits.by_group(groups, settings["validation"], seed), f"whole groups of {inputs.split_by.name}"
    else:
        copies = pd.factorize(pd.util.hash_pandas_object(pd.concat([inputs.x, inputs.y], axis=1), index=False))[0]
        split, how = splits.at_random(copies, settings["validation"], seed), "chosen at random"
        if any(kind_of(values) == "date" for _, values in inputs.x.items()):
            how += " (to judge a forecast, use split=time)"
    if len(split.train) < 3:
        raise InputError(f"The split leaves {counted(len(split.train), 'row')} to train on. Lower split.validation.")
    return split, how


def _times(inputs: Inputs) -> pd.Series:
    dates = [values for _, values in inputs.x.items() if kind_of(values) == "date"]
    candidates = [inputs.split_by] if inputs.split_by is not None else dates or [v for _, v in inputs.x.items()]
    if len(candidates) != 1:
        raise InputError("split=time needs to know which column is the time: split.column=NAME.")
    if kind_of(candidates[0]) == "category" or candidates[0].isna().any():
        raise InputError(f'split=time needs a date or a number in every row of column "{candidates[0].name}".')
    return candidates[0]


@dataclass(frozen=True)
class Check:
    """One target's predictions for rows that the model had not seen, scored beside the baseline's."""

    target: str
    prediction: Prediction
    observed: Tensor
    scores: dict[str, dict[str, Estimate]]  # by model, then by metric
    notes: tuple[Note, ...]


def check(name: str, prediction: Prediction, baseline: Prediction, y: pd.DataFrame, **dependence: Any) -> list[Check]:
    """A `Check` for each column of y."""
    checks = []
    for output, (target, values) in enumerate(y.items()):
        ours, theirs, observed = of_output(prediction, output), of_output(baseline, output), as_tensor(values, "y")
        scores = {name: score(ours, observed, **dependence), "mean baseline": score(theirs, observed, **dependence)}
        checks.append(Check(str(target), ours, observed, scores, tuple(findings(ours, theirs, observed, **dependence))))
    return checks


def score_table(target: str, scores: dict[str, dict[str, Estimate]]) -> str:
    rows = [[target, *METRICS.values()], *([name, *(str(row[m]) for m in METRICS)] for name, row in scores.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
