"""Figures of what a fitted regressor has learned. `output` picks one of several targets."""

import math
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from torchmlpr.core.checks import as_matrix
from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import of_output
from torchmlpr.core.scale import spread
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Column, Columns
from torchmlpr.models.gp.model import GPRegressor
from torchmlpr.models.regressor import Regressor
from torchmlpr.models.rows import training_rows
from torchmlpr.plots.style import DATA, HELD_OUT, MODEL, array, concise_dates, dot_size, literal, panels, wrapped

_CURVE_POINTS = 800
_MOST_DOTS = 4000  # more would hide the band
_SHUFFLED_ROWS = 200
_MOST_BARS, _MOST_PANELS, _MOST_LEVELS = 25, 12, 12


def fit(model: Regressor, *, held_out: tuple[Any, Any] | None = None, output: int = 0) -> Figure:
    """For one input: the training rows, the mean, and the 95% band of new observations.

    `held_out` is (x, y). If those rows all come after the training rows, a GP's band there is that of `forecast`.
    """
    columns, (figure, (axes,)) = _one_input(model, output), panels(size=(9, 4.2))
    rows = [(model.rows.x.cpu(), model.rows.y, DATA, "training rows")]
    if held_out is not None:
        rows.append((columns.encode(held_out[0]).cpu(), as_matrix(held_out[1], "y"), HELD_OUT, "held-out rows"))
    for x, y, colour, label in rows:
        size, every = dot_size(len(model.rows.x)), math.ceil(len(model.rows.x) / _MOST_DOTS)
        if every > 1:  # at random, since a regular step could fall in with a season
            shown = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[::every]
            x, y, label = x[shown], y[shown], f"{label} (1 in {every:,})"
        axes.scatter(axis_positions(columns[0], x[:, 0]), array(y[:, output]), size, colour, linewidths=0, label=label)
    grid = _grid(columns[0], torch.cat([x[:, 0].double() for x, *_ in rows]), _CURVE_POINTS)
    later = held_out is not None and bool(rows[1][0].min() > rows[0][0].max())
    prediction = of_output((model._predict_later if later else model.predict)(columns.decode(grid[:, None])), output)
    _band(axes, columns[0], grid, prediction.mean, *prediction.interval(0.95), ticks=10)
    axes.set_ylabel(literal(model.targets[output], 45))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, markerscale=(20 / size) ** 0.5)
    return figure


def forecast(model: Regressor, x: Any, *, level: float = 0.95, output: int = 0) -> Figure:
    """For one input: the history, and the predictions at the later times x with their band."""
    columns, (figure, (axes,)) = _one_input(model, output), panels(size=(9, 4.2))
    times, order = model.rows.x[:, 0].cpu().sort()
    axes.plot(
        axis_positions(columns[0], times),
        array(model.rows.y[:, output])[order],
        color=DATA,
        linewidth=1,
        label="history",
    )
    ahead, prediction = columns.encode(x)[:, 0].cpu(), of_output(model._predict_later(x), output)
    places, (lower, upper) = axis_positions(columns[0], ahead), map(array, prediction.interval(level))
    axes.fill_between(places, lower, upper, color=MODEL, alpha=0.3, linewidth=1, label=f"{100 * level:g}% band")
    axes.plot(
        places, array(prediction.mean), "." if len(ahead) == 1 else "-", color=MODEL, linewidth=1.2, label="forecast"
    )
    if columns[0].kind == "date":
        concise_dates(axes, 10)
    axes.set(xlabel=literal(columns[0].name), ylabel=literal(model.targets[output], 45))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return figure


def components(model: GPRegressor, *, output: int = 0) -> Figure:
    """For one input: what each term of the kernel's sum adds to the mean.

    There are no bands: terms can trade a constant freely, and that uncertainty would hide their shapes.
    """
    columns = _one_input(model, output)
    grid = _grid(columns[0], model.rows.x[:, 0].cpu(), _CURVE_POINTS)
    terms = model.components(columns.decode(grid[:, None]))
    figure, all_axes = panels(len(terms), size=(9, 2.2))
    target = model.targets[output] if model.target_transform is None else f"log {model.targets[output]}"
    for axes, (name, term) in zip(all_axes, terms.items(), strict=True):
        mean = of_output(term, output).mean
        _band(axes, columns[0], grid, mean, mean, mean, ticks=10)
        axes.set_title(literal(name, 90), loc="left", fontsize="medium")
        axes.set_ylabel(wrapped(target, 20))
    return figure


def relevance(model: Regressor, *, output: int = 0) -> Figure:
    """How far the predictions move, in the target's units, when one column is shuffled among the rows."""
    moves, names = _sensitivities(model, output), training_rows(model).columns.names
    order = np.argsort(-moves, kind="stable")[:_MOST_BARS][::-1]
    figure, (axes,) = panels(size=(7, 1.0 + 0.3 * len(order)))
    axes.barh(range(len(order)), moves[order], color=MODEL, tick_label=[literal(names[i], 36) for i in order])
    axes.set_xlabel(f"typical change in predicted {literal(model.targets[output], 30)} when shuffled")
    axes.grid(axis="y", visible=False)
    return figure


def effects(model: Regressor, *, output: int = 0) -> Figure:
    """The fitted function and its 95% band along each of the most relevant columns, the others as in a typical row."""
    columns, x = training_rows(model).columns, model.rows.x.cpu()
    # A real row, since the medians of related columns can make a combination that never occurs.
    unusual = torch.where(torch.tensor(columns.levels) > 0, x != x.mode(0).values, (x - x.median(0).values) / spread(x))
    typical = x[unusual.square().sum(1).argmin()]
    order = np.argsort(-_sensitivities(model, output), kind="stable")[:_MOST_PANELS].tolist()
    figure, all_axes = panels(len(order), across=2 if len(order) == 4 else 3, size=(3.2, 2.5))
    for axes, position in zip(all_axes, order, strict=True):
        grid = _grid(columns[position], x[:, position], _MOST_LEVELS if columns[position].levels else 100)
        inputs = typical.repeat(len(grid), 1)
        inputs[:, position] = grid
        latent = of_output(model.predict(columns.decode(inputs), latent=True), output)
        curves = [
            values.exp() if model.target_transform else values for values in (latent.mean, *latent.interval(0.95))
        ]
        axes.sharey(all_axes[0])
        _band(axes, columns[position], grid, *curves, ticks=4, compact=True)
        if columns[position].kind != "category":
            marks = axis_positions(columns[position], x[:: max(len(x) // 300, 1), position])
            axes.plot(marks, [0.02] * len(marks), "|", color=DATA, alpha=0.3, transform=axes.get_xaxis_transform())
    figure.supylabel(literal(model.targets[output], 30), fontsize="medium")
    return figure


def require_output(model: Regressor, output: int) -> None:
    if output not in range(-len(model.targets), len(model.targets)):
        raise InputError(f"output is {output!r}, but the model has {counted(len(model.targets), 'target')}, from 0 on.")


def _one_input(model: Regressor, output: int) -> Columns:
    columns = training_rows(model).columns
    require_output(model, output)
    if len(columns) != 1:
        raise InputError(f"This figure needs one input, and the model has {len(columns)}. Use effects() instead.")
    return columns


def _sensitivities(model: Regressor, output: int) -> Any:
    columns, generator = training_rows(model).columns, torch.Generator().manual_seed(0)
    require_output(model, output)
    x = model.rows.x.cpu()[torch.randperm(len(model.rows.x), generator=generator)[:_SHUFFLED_ROWS]]
    variants = x.repeat(len(columns) + 1, 1, 1)
    for position in range(len(columns)):
        variants[position + 1, :, position] = x[:, position].roll(1)
    means = of_output(model.predict(columns.decode(variants.flatten(0, 1))), output).mean.view(-1, len(x))
    return array((means[1:] - means[0]).square().mean(1).sqrt())


def _grid(column: Column, values: Tensor, points: int) -> Tensor:
    if column.kind != "category":
        return torch.linspace(values.min().item(), values.max().item(), points, dtype=torch.float64)
    counts = values.long().bincount()[: len(column.levels)]
    return counts.argsort(descending=True, stable=True)[:points].sort().values.double()


def axis_positions(column: Column, values: Tensor) -> Any:
    """Where encoded values go on an axis."""
    return Columns((column,)).decode(values[:, None]).iloc[:, 0].to_numpy() if column.kind == "date" else array(values)


def _band(axes: Axes, column: Column, grid: Tensor, *curves: Tensor, ticks: int, compact: bool = False) -> None:
    x, (mean, lower, upper), name = axis_positions(column, grid), map(array, curves), literal(column.name, 9 * ticks)
    if column.kind == "category":
        codes, x = x, np.arange(len(x)) if compact else x
        name += f" (commonest {len(x)})" * (len(x) < len(column.levels))
        axes.vlines(x, lower, upper, color=MODEL, alpha=0.3, linewidth=6, label="95% band")
        axes.plot(x, mean, "o", color=MODEL, label="mean")
        labels = [literal(column.levels[int(code)] or "(empty)", 14) for code in codes]
        crowded = sum(map(len, labels)) > 6 * ticks
        axes.set_xticks(x, labels, rotation=45 * crowded, horizontalalignment="right" if crowded else "center")
        axes.margins(x=0.15)
    else:
        axes.fill_between(x, lower, upper, color=MODEL, alpha=0.22, linewidth=0, label="95% band", zorder=0.8)
        axes.plot(x, mean, color=MODEL, linewidth=1.2, label="mean")
        if column.kind == "date":
            concise_dates(axes, ticks)
    axes.set_xlabel(name)
