"""The sealed test set: setting its rows aside, and keeping them in the run folder until `test` opens them."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchmlpr.app import run_folder
from torchmlpr.app.inputs import Inputs, Settings
from torchmlpr.app.output import Output
from torchmlpr.app.validation import baseline_forecasts, losses_of
from torchmlpr.core import checksums
from torchmlpr.core.checks import as_matrix, whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.labels import Classes, ClassPrediction
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.text import counted
from torchmlpr.data import cells, frames
from torchmlpr.data.columns import Columns
from torchmlpr.data.conversion import convert
from torchmlpr.data.spelling import Spelling
from torchmlpr.evaluation.ledger import fingerprints
from torchmlpr.evaluation.sample import Sample
from torchmlpr.evaluation.splits import FEWEST_TRAINING_ROWS, latest_share


@dataclass(frozen=True)
class Sealed:
    sample: Sample
    fingerprints: list[str]


def set_aside(inputs: Inputs, sample: Sample, settings: Settings) -> tuple[Sample, Sealed | None]:
    """The rows that may be used, and the sealed ones.

    A row's content decides its side, so another seed, row order or choice of inputs seals the same rows.
    """
    if not settings["test"]:
        return sample, None
    prints = fingerprints(pd.DataFrame({name: _read(values, inputs) for name, values in inputs.whole.items()}))
    if sample.times is not None:
        held = latest_share(sample.times, settings["test"], "time")
    else:
        keys = pd.Series(prints) if inputs.split_by is None else cells.as_text(inputs.split_by).reset_index(drop=True)
        seed = whole_number(settings["test_seed"], "split.test_seed")
        salted = keys + f" {seed} " + keys.groupby(keys).cumcount().astype(str)
        hashes = salted.map(lambda key: hashlib.sha256(key.encode()).hexdigest())
        together = sample.copies() if sample.groups is None else sample.groups
        # A group takes the hash of its first row, so that its size does not change its chance of being sealed.
        order = hashes.groupby(together).transform("min" if sample.groups is None else "first").to_numpy(str)
        unit = "distinct row" if sample.groups is None else "group"
        classes = None if sample.classes is None else sample.class_codes
        held = latest_share(order, settings["test"], unit, classes=classes)
    if held.sum() < 2 or (~held).sum() < FEWEST_TRAINING_ROWS:
        raise InputError(
            f"split.test={settings['test']} seals {held.sum():,} of {counted(len(held), 'row')}, too few on one side."
        )
    inputs.summary.append(f"Sealed {counted(int(held.sum()), 'row')} as a test set, which no fit sees.")
    rows = np.flatnonzero(held)
    return sample.take(np.flatnonzero(~held)), Sealed(sample.take(rows), [prints[row] for row in rows])


def _read(values: pd.Series, inputs: Inputs) -> pd.Series:
    """A column as it is read rather than as it is spelt, so that saving the file anew changes no fingerprint."""
    try:
        return cells.as_text(cells.typed(values, spelling=replace(inputs.spelling, clocks={})))
    except InputError:
        return cells.as_text(values)


def ledger_for(config: Settings) -> Path:
    return Path(config["ledger"] or Path(config["out"]).resolve().parent / "test-ledger")


def write(out: Output, sealed: Sealed, training: Sample, model: Any, ledger: Path) -> None:
    """The baselines predict now, from the training rows, so that `test` needs nothing but this folder."""
    sample = sealed.sample
    optional = {name: getattr(sample, name) for name in ("y_variance", "groups", "times")}
    content = {
        "ledger": _path_from(out.path, ledger).as_posix(),
        "fingerprints": sealed.fingerprints,
        "x": {name: cells.as_text(values).tolist() for name, values in sample.with_units_for(model).x.items()},
        "y": sample.targets.tolist(),
        **{name: None if values is None else values.tolist() for name, values in optional.items()},
        "baselines": {
            name: _as_stored(each, sample) for name, each in baseline_forecasts(training, sample, model).items()
        },
    }
    if sample.given:
        content["given"] = {name: values.tolist() for name, values in sample.given.items()}
    if len(sample.classes or ()) > 2 or getattr(model, "order", None):
        content["classes"] = sample.classes
    out.write_aside(run_folder.SEALED, run_folder.stored(content, indent=None))


def _as_stored(prediction: Prediction, sample: Sample) -> dict[str, Any]:
    """Its mean and variance if those describe it, and otherwise its losses."""
    if isinstance(prediction, NormalPrediction) or len(sample.classes or ()) == 2:
        return {"mean": prediction.mean.tolist(), "variance": prediction.variance.tolist()}
    losses = losses_of(prediction, sample)
    return {"losses": [each.to_dict("list") for each in losses], "measure": losses[0].attrs["measure"]}


def _read_losses(stored: dict[str, Any], sample: Sample) -> list[pd.DataFrame]:
    if "losses" in stored:
        found = [pd.DataFrame(each, dtype=float).fillna(np.inf) for each in stored["losses"]]
        for each in found:
            each.attrs["measure"] = stored["measure"]
        return found
    mean = as_matrix(stored["mean"], "mean")
    if sample.classes:  # the mean is the probability of the second class
        return losses_of(ClassPrediction(sample.classes, torch.cat([1 - mean, mean], dim=1).log()), sample)
    return losses_of(NormalPrediction(mean, as_matrix(stored["variance"], "variance")), sample)


def _path_from(run: Path, ledger: Path) -> Path:
    """A relative path lets the two be moved together. On Windows there is none from one drive to another."""
    try:
        return Path(os.path.relpath(ledger.resolve(), run.resolve()))
    except ValueError:
        return ledger.resolve()


def read(
    run: Path, columns: Columns, classes: Classes | None = None
) -> tuple[Sealed, dict[str, list[pd.DataFrame]], Path]:
    """The sealed rows, the baselines' losses on them, and the ledger."""

    def parse(stored: dict[str, Any]) -> tuple[Sealed, dict[str, list[pd.DataFrame]], Path]:
        text = pd.DataFrame(stored["x"])[columns.names]
        x = convert(text, Spelling(decimal="."), {column.name: column.kind for column in columns})
        x = frames.on_clocks(x, columns.items)
        optional: list[Any] = [stored[name] and np.array(stored[name]) for name in ("y_variance", "groups", "times")]
        given = {name: np.array(values) for name, values in stored.get("given", {}).items()}
        means = (each["mean"] for each in stored["baselines"].values() if "mean" in each)
        parts = x, stored["y"], stored["fingerprints"], *means, *optional, *given.values()
        if len({len(part) for part in parts if part is not None}) > 1:
            raise InputError("its lists differ in length.")
        own = tuple(stored["classes"]) if "classes" in stored else classes
        sample = replace(Sample(x, np.array(stored["y"]), *optional), classes=own, given=given)
        baselines = {name: _read_losses(each, sample) for name, each in stored["baselines"].items()}
        return Sealed(sample, stored["fingerprints"]), baselines, (run / stored["ledger"]).resolve()

    return checksums.read_json(run / run_folder.SEALED, parse, run_folder.RESTORE)
