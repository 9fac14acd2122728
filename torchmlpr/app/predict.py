"""The `predict` command: a fitted model and a table in, `predictions.csv` out."""

import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from torchmlpr.app import run_folder
from torchmlpr.app.inputs import Settings, describe_gaps, read_file, require_usable
from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import FitWarning, InputError, counted
from torchmlpr.core.files import write_atomically
from torchmlpr.data import tables
from torchmlpr.data.cells import Spelling, as_text
from torchmlpr.data.columns import Columns, Kind
from torchmlpr.data.gaps import fill_gaps
from torchmlpr.models import load
from torchmlpr.models.regressor import Regressor
from torchmlpr.training.trainer import resolve_device

_FORMULA = r"^(?![-+]?[\d.,]*(?:[eE][-+]?\d+)?$)(?=[-+=@\t\r])"  # what a spreadsheet would run; numbers are not


def predict(config: Settings, out: Path) -> None:
    if config["run"] is None or config["data"]["path"] is None:
        raise InputError("Name the model and the rows to predict: run=FOLDER data.path=FILE.csv.")
    run, result = Path(config["run"]), out / "predictions.csv"
    if not isinstance(config["level"], float):
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {config['level']!r}.")
    if result.exists() and Path(config["data"]["path"]).exists() and result.samefile(config["data"]["path"]):
        raise InputError(f'"{result}" is the input, and would be overwritten. Choose another out=.')
    model: Regressor = load(run / run_folder.MODEL if run.is_dir() else run).to(resolve_device(config["device"]))
    columns = model._require_data()
    latent = one_of(config["latent"], "value of latent", (True, False))
    trained = run_folder.read_reading(run if run.is_dir() else run.parent)
    text, x, known = _read(config["data"], columns, replace(trained, y_variance=None) if latent else trained)
    if known is None and model._y_variance.any() and not latent:
        print(
            "Warning: the model was trained with known variances, and these intervals have none. Set data.y_variance."
        )

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        prediction = model.predict(fill_gaps(x, columns.decode(model._x)), latent=latent, y_variance=known)
    parts = prediction.mean, prediction.stddev, *prediction.interval(config["level"])
    added = {
        f"{f'log_{target}' if latent and model._is_log else target}_{suffix}": values.reshape(len(x), -1)[
            :, output
        ].numpy()
        for output, target in enumerate(model.targets)
        for suffix, values in zip(("mean", "std", "lower", "upper"), parts, strict=True)
    }
    table = text.rename(columns={name: f"{name}_input" for name in added})
    table = table.apply(lambda cells: cells.str.replace(_FORMULA, "'", regex=True)).assign(**added)
    header = table.columns.str.replace(_FORMULA, "'", regex=True).tolist()
    write_atomically(result, table.to_csv(index=False, header=header, lineterminator="\n").encode())

    for message in filter(None, [describe_gaps(x), *(str(warning.message) for warning in caught)]):
        print(f"Warning: {message}")
    print(f"Predicted {counted(len(table), 'row')}: {result}")


def _read(
    data: Settings, columns: Columns, trained: run_folder.Reading
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series | None]:
    """The file's cells as text, the model's inputs, and any known variances."""
    text, spelling = read_file({**data, "header": trained.header if data["header"] is None else data["header"]})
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
        raise InputError(f"The file lacks one of the model's inputs. {error}") from None
    kinds: dict[str, Kind] = {name: column.kind for name, column in zip(found, columns, strict=True)}
    variance = [name for name in text.columns if name == trained.y_variance]
    if data["y_variance"] is not None:
        variance = [tables.find_column(text, data["y_variance"])]
    kinds |= dict.fromkeys(variance, "number")
    table = tables.convert(text[list(kinds)], spelling, kinds)
    require_usable(table, complete=variance)
    for name in (name for name, kind in kinds.items() if kind == "number"):  # the output has one decimal mark
        text[name] = as_text(table[name])
    return text, table[found].set_axis(columns.names, axis=1), table[variance[0]] if variance else None
