"""The `predict` command: a fitted model and a table in, a table of results out."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchmlpr.app import latent, run_folder, sheets
from torchmlpr.app.inputs import Settings, describe_gaps, read_file, require_usable
from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import FitWarning, InputError, counted
from torchmlpr.core.prediction import Prediction
from torchmlpr.data import tables
from torchmlpr.data.cells import Spelling, as_text
from torchmlpr.data.columns import Columns, Kind
from torchmlpr.data.gaps import fill_gaps
from torchmlpr.models import load
from torchmlpr.models.latent.base import LatentModel
from torchmlpr.models.regressor import Regressor
from torchmlpr.training.trainer import resolve_device

_FAR = 0.5  # beyond the training rows, as a share of their range


def predict(config: Settings, out: Path) -> None:
    if config["run"] is None or config["data"]["path"] is None:
        raise InputError("Name the model and the rows to predict: run=FOLDER data.path=FILE.csv.")
    if not isinstance(config["level"], float):
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {config['level']!r}.")
    one_of(config["latent"], "value of latent", (True, False))
    run = Path(config["run"])
    model = load(run / run_folder.MODEL if run.is_dir() else run).to(resolve_device(config["device"]))
    trained = run_folder.read_reading(run if run.is_dir() else run.parent)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        done = (_embed if isinstance(model, LatentModel) else _predict)(model, config, trained, out)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {message}")
    print(done)


def _embed(model: LatentModel, config: Settings, trained: run_folder.Reading, out: Path) -> str:
    sheets.spare_input(config["data"]["path"], out, latent.RESULTS)
    if (out / run_folder.MODEL).exists():
        raise InputError(f'"{out}" holds the latent.csv of its own training rows. Choose another out=.')
    whole, y, _ = _read(config["data"], model._require_data(), trained)
    named = y.set_axis(model._require_data().names, axis=1)
    latent.write_results(out, model, whole, y, model.transform(named), log_density=model.log_prob(named).numpy())
    return f"Embedded {counted(len(y), 'row')}: {out / 'latent.csv'}"


def _predict(model: Any, config: Settings, trained: run_folder.Reading, out: Path) -> str:
    if not hasattr(model, "predict"):
        raise InputError(f"A saved {type(model).__name__} does not predict. Train the model that it favours.")
    sheets.spare_input(config["data"]["path"], out, ["predictions.csv"])
    columns, noiseless = model._require_data(), config["latent"]
    whole, x, known = _read(config["data"], columns, replace(trained, y_variance=None) if noiseless else trained)
    x = x.set_axis(columns.names, axis=1)
    for message in _far_from_training(x, model):
        warnings.warn(message, FitWarning, stacklevel=1)
    if gaps := describe_gaps(x):
        warnings.warn(gaps, FitWarning, stacklevel=1)
        x = fill_gaps(x, columns.decode(model._x))
    if isinstance(model, Regressor):
        if known is None and model._y_variance.any() and not noiseless:
            message = "The model was trained with known variances, and these intervals have none. Set data.y_variance."
            warnings.warn(message, FitWarning, stacklevel=1)
        targets = [f"log_{name}" if noiseless and model._is_log else name for name in model.targets]
        added = _summaries(model.predict(x, latent=noiseless, y_variance=known), targets, config["level"])
    else:
        added = _classes(model.predict(x), model.targets[0])
    sheets.write_csv(out / "predictions.csv", sheets.beside(whole, added))
    return f"Predicted {counted(len(x), 'row')}: {out / 'predictions.csv'}"


def _far_from_training(x: pd.DataFrame, model: Any) -> Iterator[str]:
    columns: Columns = model._require_data()
    if not len(model._x):
        return
    low, high = model._x.cpu().aminmax(dim=0)
    for position, column in enumerate(columns):
        if column.kind != "category":
            own = Columns((column,), named=True)
            values, reach = own.encode(x, gaps=True)[:, 0], _FAR * (high - low)[position]
            if (far := (values < low[position] - reach) | (values > high[position] + reach)).any():
                first, seen = (
                    int(far.int().argmax()),
                    as_text(own.decode(torch.stack([low, high])[:, [position]]).iloc[:, 0]),
                )
                yield (
                    f'In {counted(int(far.sum()), "row")}, "{column.name}" is far outside its training range of '
                    f"{seen.iloc[0]} to {seen.iloc[1]}, as with {as_text(x[column.name].iloc[[first]]).iloc[0]} in row "
                    f"{x.index[first]}. Check its units: predictions there are extrapolations."
                )


def _summaries(prediction: Prediction, targets: list[str], level: float) -> pd.DataFrame:
    lower, upper = prediction.interval(level)
    parts = {"mean": prediction.mean, "std": prediction.stddev, "lower": lower, "upper": upper}
    return pd.DataFrame(
        {
            f"{target}_{suffix}": values.reshape(-1, len(targets))[:, output].numpy()
            for output, target in enumerate(targets)
            for suffix, values in parts.items()
        }
    )


def _classes(prediction: Any, target: str) -> pd.DataFrame:
    classes, probabilities = list(prediction.classes), prediction.probs.numpy()
    table = pd.DataFrame(probabilities, columns=[f"{target}_probability_{name}" for name in classes])
    table.insert(0, f"{target}_predicted", [classes[index] for index in probabilities.argmax(1)])
    return table


def _read(
    data: Settings, columns: Columns, trained: run_folder.Reading
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series | None]:
    """The file's cells, the model's inputs under the file's names for them, and any known variances."""
    source = read_file({**data, "header": trained.header if data["header"] is None else data["header"]})
    text, spelling = source.raw, source.spelling
    spelling = Spelling(
        spelling.decimal or trained.spelling.decimal,
        trained.spelling.dayfirst if spelling.dayfirst is None else spelling.dayfirst,
        spelling.missing + trained.spelling.missing,
    )
    if not columns.named and text.shape[1] != len(columns):
        raise InputError(
            f"The model has {counted(len(columns), 'unnamed input')}, and the file {text.shape[1]} columns."
        )
    try:
        found = [tables.find_column(text, name) for name in columns.names] if columns.named else list(text.columns)
    except InputError as error:
        advice = " The file seems to have no header. Add one." * (text.columns[0] == "column1" and bool(source.notes))
        raise InputError(f"The file lacks one of the model's inputs. {error}{advice}") from None
    kinds: dict[str, Kind] = {name: column.kind for name, column in zip(found, columns, strict=True)}
    variance = [name for name in text.columns if name == trained.y_variance]
    if data["y_variance"] is not None:
        variance = [tables.find_column(text, data["y_variance"])]
    kinds |= dict.fromkeys(variance, "number")
    table = tables.convert(text[list(kinds)], spelling, kinds)
    require_usable(table, complete=variance)
    for name in (name for name, kind in kinds.items() if kind == "number"):  # the output has one decimal mark
        text[name] = table[name]
    return text, table[found], table[variance[0]] if variance else None
