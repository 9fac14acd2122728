"""The `predict` command: a fitted model and a table in, a table of results out."""

import re
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from torchmlpr import plots
from torchmlpr.app import extrapolation, fitting, latent, run_folder, sheets, validation
from torchmlpr.app.inputs import Settings, describe_gaps, read_file, require_usable
from torchmlpr.app.keys import as_keys
from torchmlpr.app.output import Output
from torchmlpr.app.pages import FIGURES, results_are_saved, save_figure
from torchmlpr.core.checks import one_of, whole_number
from torchmlpr.core.errors import FitWarning, InputError
from torchmlpr.core.prediction import Prediction
from torchmlpr.core.progress import working
from torchmlpr.core.text import counted
from torchmlpr.data import tables
from torchmlpr.data.cells import Spelling
from torchmlpr.data.columns import Columns, Kind
from torchmlpr.data.gaps import count_gaps, fill_gaps
from torchmlpr.data.steps import following
from torchmlpr.evidence import OccamEvidence
from torchmlpr.loading import load
from torchmlpr.models.latent.base import LatentModel
from torchmlpr.models.regressor import Regressor
from torchmlpr.plots import surfaces
from torchmlpr.training.trainer import resolve_device

_PREDICTIONS, _FAR = "predictions.csv", "extrapolated.csv"
_MOST_MADE_ROWS = 1_000_000


def predict(config: Settings, out: Output) -> None:
    sources = [config["data"]["path"], config["horizon"], config["grid"]]
    if config["run"] is None or sources.count(None) != 2:
        raise InputError(
            "Name the model with run=FOLDER, and the rows with one of data.path=FILE.csv, horizon= and grid=."
        )
    if not isinstance(config["level"], float):
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {config['level']!r}.")
    one_of(config["latent"], "value of latent", (True, False))
    run = Path(config["run"])
    model = load(run / run_folder.MODEL if run.is_dir() else run).to(resolve_device(config["device"]))
    if isinstance(model, OccamEvidence):
        name, model = model.best, model.models[model.best]
        print(f"Predicting with the most probable model, {name}, as fitted to {counted(len(model._x), 'row')}.")
    trained = run_folder.read_reading(run if run.is_dir() else run.parent)
    with warnings.catch_warnings(record=True) as caught, working("Predicting"):
        warnings.simplefilter("always", FitWarning)
        if config["data"]["path"] is None:
            done = _without_file(model, config, out)
        else:
            done = (_embed if isinstance(model, LatentModel) else _predict)(model, config, trained, out)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {as_keys(message)}")
    print(done)


def _embed(model: LatentModel, config: Settings, trained: run_folder.Reading, out: Output) -> str:
    if out.recorded(run_folder.MODEL):
        raise InputError(f'"{out.path}" holds a fitted model and its own results. Choose another out=.')
    out.reserve(*latent.RESULTS)
    whole, y, _ = _read(config["data"], model._require_data(), trained)
    named = y.set_axis(model._require_data().names, axis=1)
    for message in extrapolation.suspect_units(model._require_data(), model.y, named):
        _warn(message)
    log_density = model.log_prob(named).numpy()
    return latent.write_results(out, model, whole, y, model.transform(named), log_density=log_density)


def _predict(model: Any, config: Settings, trained: run_folder.Reading, out: Output) -> str:
    out.reserve(_PREDICTIONS, _FAR)
    columns, noiseless = model._require_data(), config["latent"]
    whole, x, known = _read(config["data"], columns, replace(trained, y_variance=None) if noiseless else trained)
    x = x.set_axis(columns.names, axis=1)
    for message in filter(None, [*extrapolation.suspect_units(columns, model._x, x), describe_gaps(x)]):
        _warn(message)
    x = fill_gaps(x, columns.decode(model._x)) if count_gaps(x) else x
    if isinstance(model, Regressor):
        _regress(model, config, whole, x, known, out, later=trained.series or columns[0].kind == "date")
    else:
        sheets.write_csv(out, _PREDICTIONS, sheets.beside(whole, model.predict(x).to_frame(model.targets)))
    return f"Predicted {counted(len(x), 'row')}: {out.path / _PREDICTIONS}"


def _without_file(model: Any, config: Settings, out: Output) -> str:
    """Steps beyond the end of a series, or a grid over the training rows, with a figure."""
    setting = "grid" if config["horizon"] is None else "horizon"
    count, widths = whole_number(config[setting], setting, least=1 + (setting == "grid")), (1, 1 + (setting == "grid"))
    if not isinstance(model, Regressor) or len(columns := model._require_rows()) not in widths or any(columns.levels):
        needs = "one input, of dates or numbers" if setting == "horizon" else "one or two inputs of numbers"
        raise InputError(
            f"{setting}= needs a regression on {needs}. For this model, give the rows: data.path=FILE.csv."
        )
    if count ** len(columns) > _MOST_MADE_ROWS:
        raise InputError(
            f"{setting}={count} makes {count ** len(columns):,} rows, and the most is {_MOST_MADE_ROWS:,}."
        )
    out.reserve(_PREDICTIONS, _FAR)
    out.require_folder(FIGURES)
    if setting == "horizon":
        x = following(columns.decode(model._x).iloc[:, 0], count).to_frame()
    else:
        x = columns.decode(grid := surfaces.grid_over(model, count))
    prediction = _regress(model, config, x, x, None, out, later=setting == "horizon")
    with results_are_saved():
        for output in range(len(model.targets)):
            if setting == "horizon":
                name, figure = "forecast", plots.forecast(model, x, level=config["level"], output=output)
            elif surfaces.has_map(model):
                name, figure = "grid", surfaces.draw(model, grid, prediction, output)
            else:
                name, figure = "grid", plots.fit(model, output=output)
            print(f"Figure: {save_figure(out, name + f'_{output + 1}' * (len(model.targets) > 1), figure)[0]}")
    return f"Predicted {counted(len(x), 'row')}: {out.path / _PREDICTIONS}"


def _regress(
    model: Regressor,
    config: Settings,
    whole: pd.DataFrame,
    x: pd.DataFrame,
    known: pd.Series | None,
    out: Output,
    *,
    later: bool,
) -> Prediction:
    noiseless = config["latent"]
    if known is None and model._y_variance.any() and not noiseless:
        _warn("The model was trained with known variances, and these intervals have none. Set data.y_variance.")
    targets = [f"log_{name}" if noiseless and model._is_log else name for name in model.targets]
    predict = model._predict_later if later and not noiseless else partial(model.predict, latent=noiseless)
    prediction = predict(x, y_variance=known)
    validation.print_notes([note for note in fitting.notes_of(model, "backtest") if later and not note.worrying])
    table = sheets.beside(whole, prediction.to_frame(targets, level=config["level"]))
    sheets.write_csv(out, _PREDICTIONS, table)
    if config["horizon"] is None:  # a forecast is meant to lie beyond the data
        far = extrapolation.far_rows(model, x, None if noiseless or known is not None else prediction).numpy()
        if far.any():
            sheets.write_csv(out, _FAR, table[far])
            first = f", first row {x.index[far][0]}" * (config["grid"] is None)
            _warn(
                f"{far.sum():,} of {counted(len(x), 'row')} {'is' if far.sum() == 1 else 'are'} far from all training "
                f"rows, going by the variance{first}. Such predictions are extrapolations; see {out.path / _FAR}"
            )
    return prediction


def _warn(message: str) -> None:
    warnings.warn(message, FitWarning, stacklevel=1)


def _read(
    data: Settings, columns: Columns, trained: run_folder.Reading
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series | None]:
    """The file's cells, the model's inputs under the file's names for them, and any known variances."""
    headerless = columns.named and all(re.fullmatch(r"column\d+", name) for name in columns.names)
    header = data["header"] if data["header"] is not None else False if headerless else trained.header
    source = read_file({**data, "header": header})
    if header is False and data["header"] is None and set(columns.names) <= set(source.raw.iloc[0]):
        source = read_file({**data, "header": True})
    text, own, usual = source.raw, source.spelling, trained.spelling
    # Training's decimal comma is trusted only in a file that could have come from the same place.
    foreign = (
        usual.decimal == ","
        and own.decimal is None
        and source.sep != ";"
        and not (source.sep == "\t" and text.shape[1] > 1)
    )
    spelling = Spelling(
        own.decimal or usual.decimal,
        usual.dayfirst if own.dayfirst is None else own.dayfirst,
        own.missing + usual.missing,
        own.stated,
        doubted=foreign or (own.decimal or usual.decimal) != (usual.decimal or own.decimal),
        levels=tuple(level for column in columns for level in column.levels),
    )
    for note in source.notes:
        _warn(note)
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
