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
from torchmlpr.app.validation import baseline_forecasts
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


def write(out: Output, sealed: Sealed, training: Sample, ledger: Path) -> None:
    """The baselines predict now, from the training rows, so that `test` needs nothing but this folder."""
    sample = sealed.sample
    optional = {name: getattr(sample, name) for name in ("y_variance", "groups", "times")}
    content = {
        "ledger": _path_from(out.path, ledger).as_posix(),
        "fingerprints": sealed.fingerprints,
        "x": {name: cells.as_text(values).tolist() for name, values in sample.x.items()},
        "y": sample.targets.tolist(),
        **{name: None if values is None else values.tolist() for name, values in optional.items()},
        "baselines": {
            name: {"mean": each.mean.tolist(), "variance": each.variance.tolist()}
            for name, each in baseline_forecasts(training, sample).items()
        },
    }
    out.write_aside(run_folder.SEALED, run_folder.stored(content, indent=None))


def _path_from(run: Path, ledger: Path) -> Path:
    """A relative path lets the two be moved together. On Windows there is none from one drive to another."""
    try:
        return Path(os.path.relpath(ledger.resolve(), run.resolve()))
    except ValueError:
        return ledger.resolve()


def read(run: Path, columns: Columns, classes: Classes | None = None) -> tuple[Sealed, dict[str, Prediction], Path]:
    """The sealed rows, the baselines' predictions for them, and the ledger."""

    def parse(stored: dict[str, Any]) -> tuple[Sealed, dict[str, Prediction], Path]:
        text = pd.DataFrame(stored["x"])[columns.names]
        x = convert(text, Spelling(decimal="."), {column.name: column.kind for column in columns})
        x = frames.on_clocks(x, columns.items)
        optional: list[Any] = [stored[name] and np.array(stored[name]) for name in ("y_variance", "groups", "times")]
        baselines: dict[str, Prediction] = {
            name: NormalPrediction(as_matrix(each["mean"], "mean"), as_matrix(each["variance"], "variance"))
            for name, each in stored["baselines"].items()
        }
        if classes:  # the stored mean is the probability of the second class
            for name, each in stored["baselines"].items():
                chance = as_matrix(each["mean"], "mean")
                baselines[name] = ClassPrediction(classes, torch.cat([1 - chance, chance], dim=1).log())
        sealed = Sealed(replace(Sample(x, np.array(stored["y"]), *optional), classes=classes), stored["fingerprints"])
        parts = x, stored["y"], stored["fingerprints"], *(each.mean for each in baselines.values()), *optional
        if len({len(part) for part in parts if part is not None}) > 1:
            raise InputError("its lists differ in length.")
        return sealed, baselines, (run / stored["ledger"]).resolve()

    return checksums.read_json(run / run_folder.SEALED, parse, run_folder.RESTORE)
