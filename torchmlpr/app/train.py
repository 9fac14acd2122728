"""The `train` command: validate on held-out rows, refit on all, and leave a run folder."""

import copy
import sys
import warnings
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchmlpr.app import report, run_folder
from torchmlpr.app.inputs import Inputs, Settings, fill_gaps, read_inputs
from torchmlpr.app.validation import Check, check, choose_split, score_table
from torchmlpr.callbacks import TensorBoard
from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import FitWarning, InputError, Note, counted
from torchmlpr.evaluation.splits import Rows, Split
from torchmlpr.kernels.expressions import parse_value
from torchmlpr.models import GPRegressor, MeanBaseline
from torchmlpr.training import Trainer


def train(config: Settings, out: Path) -> None:
    if (out / run_folder.MODEL).exists():
        raise InputError(f'"{out}" already holds a fitted model. Choose another out=.')
    model, trainer = _model(config["model"]), _trainer(config, TensorBoard(out))
    inputs = read_inputs(config["data"], config["split"])
    _require_valid_targets(inputs, model)
    split, how = choose_split(inputs, config["split"], trainer.seed)
    print(*inputs.account, sep="\n", flush=True)
    run_folder.write_reading(out, inputs.spelling, config["data"]["header"])

    everything = _rows(inputs, np.arange(len(inputs.x)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # the summary has them all
        model.fit(**(everything if split is None else _rows(inputs, split.train)), trainer=trainer)
        validated, held_out = model, None
        if split is not None:
            validated, held_out = copy.deepcopy(model), _rows(inputs, split.held_out, training=split.train)
            _refit(model, everything, _trainer(config, TensorBoard(out, pictures=False, prefix="refit_"), restarts=0))
        model.save(out / run_folder.MODEL)
        assert model.fit_result is not None
        print(f"\n{model.summary()}", flush=True)
        if model.fit_result.interrupted:
            print(f"\nSaved the best model so far as {out / run_folder.MODEL}")
            raise KeyboardInterrupt
        checks, heading = _checks(config["model"]["name"], validated, inputs, split, held_out, how)

    print(f"\n{heading}", *(score_table(each.target, each.scores) for each in checks), sep="\n")
    notes = _notes(checks)
    for note in notes:
        print(f"{'Warning' if note.worrying else 'Note'}: {note.message}")
    _write_metrics(out, config, model, checks, notes, held_out=split is not None)
    try:
        report.write(
            out, report.Run(inputs, model, validated, held_out, checks, heading, (*model.fit_result.notes, *notes))
        )
    except Exception as error:
        print(f"Warning: the model is saved, but its report could not be made: {error}", file=sys.stderr)
    print(f"\nRun folder: {out}\nOpen report.html there, or run: torchmlpr predict run={out} data.path=NEW.csv")


def _model(settings: Settings) -> GPRegressor:
    arguments = dict(settings)
    one_of(arguments.pop("name"), "model", ["gp"])
    for name in ("noise_variance", "mean"):
        if isinstance(arguments[name], str):
            arguments[name] = parse_value(arguments[name])
    try:
        return GPRegressor(**arguments)
    except TypeError as error:
        raise InputError(f"The model settings do not fit: {error}.") from None


def _trainer(config: Settings, board: TensorBoard, **changes: Any) -> Trainer:
    try:
        return Trainer(**config["trainer"] | changes, seed=config["seed"], device=config["device"], callbacks=[board])
    except TypeError as error:
        raise InputError(f"The trainer settings do not fit: {error}.") from None


def _require_valid_targets(inputs: Inputs, model: GPRegressor) -> None:
    """The model checks these too, but could not name the row in the file."""
    rules = [(values, values <= 0, "a log target must be positive") for _, values in inputs.y.items() if model._is_log]
    if inputs.y_variance is not None:
        rules.append((inputs.y_variance, inputs.y_variance < 0, "a variance cannot be negative"))
    for values, broken, rule in rules:
        if broken.any():
            raise InputError(
                f'Column "{values.name}", row {broken.idxmax()} is {values[broken].iloc[0]:g}, but {rule}.'
            )


def _rows(inputs: Inputs, rows: Rows, training: Rows | None = None) -> dict[str, Any]:
    """The arguments of `fit` for these rows, with empty cells filled from the training rows alone."""
    x = fill_gaps(inputs.x.iloc[rows], inputs.x.iloc[rows if training is None else training])
    known = None if inputs.y_variance is None else inputs.y_variance.iloc[rows]
    y = inputs.y.iloc[rows, 0] if inputs.y.shape[1] == 1 else inputs.y.iloc[rows]
    return {"x": x, "y": y, "y_variance": known}


def _refit(model: GPRegressor, everything: dict[str, Any], trainer: Trainer) -> None:
    """Go on from the validated hyperparameters, so that the scores describe the model that is saved."""
    first = model.fit_result
    if first is not None and first.interrupted:
        model.condition(**everything).fit_result = first
    else:
        model.fit(**everything, trainer=trainer, warm_start=True)


def _checks(
    name: str, model: GPRegressor, inputs: Inputs, split: Split | None, held_out: dict[str, Any] | None, how: str
) -> tuple[list[Check], str]:
    baseline = MeanBaseline().fit(model.x, model.y)
    if split is None or held_out is None:
        heading = (
            f"No rows were held out ({how}). These leave-one-out scores are optimistic, since all rows were fitted:"
        )
        observed = pd.DataFrame(model.y.cpu().numpy(), columns=inputs.y.columns)
        return check(name, model.loo(), baseline.predict(observed), observed), heading
    prediction = model.predict(held_out["x"], y_variance=held_out["y_variance"])
    heading = f"Validation on {counted(len(split.held_out), 'held-out row')}, {how}, ± one standard error:"
    dependence = {"groups": split.groups, "ordered": split.ordered}
    return check(name, prediction, baseline.predict(held_out["x"]), pd.DataFrame(held_out["y"]), **dependence), heading


def _notes(checks: list[Check]) -> list[Note]:
    several = len(checks) > 1
    return [Note(n.kind, f"{each.target}: " * several + n.message, n.worrying) for each in checks for n in each.notes]


def _write_metrics(
    out: Path, config: Settings, model: GPRegressor, checks: list[Check], notes: Iterable[Note], *, held_out: bool
) -> None:
    result, section = model.fit_result, "validation" if held_out else "leave_one_out"
    assert result is not None
    likelihood = model._likelihood()
    scores = {
        each.target: {
            name: {metric: asdict(value) for metric, value in row.items()} for name, row in each.scores.items()
        }
        for each in checks
    }
    content = {
        "rows": len(model.y),
        section: scores,
        "log_marginal_likelihood": likelihood,
        "kernel": str(model.kernel),
        "hyperparameters": model.hyperparameters(),
        "fit": {key: value for key, value in asdict(result).items() if key not in ("history", "notes")},
        "notes": [asdict(note) for note in (*result.notes, *notes)],
    }
    run_folder.write_json(out / run_folder.METRICS, content)

    settings = {
        f"{group}.{key}": value for group in ("model", "trainer", "split") for key, value in config[group].items()
    }
    settings |= {"data": config["data"]["path"] or config["data"]["name"], "target": ", ".join(model.targets)}
    metrics = {
        f"{section}/{metric}" + f"[{each.target}]" * (len(checks) > 1): estimate.value
        for each in checks
        for metric, estimate in each.scores[config["model"]["name"]].items()
    }
    TensorBoard(out).log_hparams(settings | {"seed": config["seed"]}, metrics | {"log_marginal_likelihood": likelihood})
