"""Maps of a regressor with two inputs."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import Prediction, of_output
from torchmlpr.models.base import required_columns
from torchmlpr.models.regressor import Regressor
from torchmlpr.plots.curves import axis_positions, per_unit, require_output
from torchmlpr.plots.style import array, concise_dates, dot_size, literal, panels

_MOST_DOTS = 3000
_MOST_POINTS = 1000  # along each side, which is more than the figure has pixels


def has_map(model: Regressor) -> bool:
    return (
        required_columns(model).levels == [0, 0]
        and len(model.rows.x) > 0
        and bool((model.rows.filled.std(0) > 0).all())
    )


def grid_over(model: Regressor, points: int) -> Tensor:
    """Evenly spaced inputs over the box that holds the training rows. The last column varies fastest."""
    lines = (
        torch.linspace(float(low), float(high), points, dtype=torch.float64)
        for low, high in zip(*model.rows.filled.aminmax(dim=0), strict=True)
    )
    return torch.cartesian_prod(*lines).reshape(-1, model.rows.x.shape[1])


def maps(model: Regressor, *, points: int = 60, output: int = 0) -> Figure:
    """For two inputs: the predicted mean and standard deviation of a new observation, under the training rows."""
    if not has_map(model):
        raise InputError("A map needs a model of two inputs that vary, both numbers or dates.")
    require_output(model, output)
    grid = grid_over(model, whole_number(points, "points", least=1, most=_MOST_POINTS))
    return draw(model, grid, model.predict(required_columns(model).decode(grid)), output)


def draw(model: Regressor, grid: Tensor, prediction: Prediction, output: int) -> Figure:
    columns, points, target = required_columns(model), round(len(grid) ** 0.5), literal(per_unit(model, output), 45)
    # Longitude belongs across, whichever column comes first.
    across, up = (
        (1, 0) if columns[0].name.lower().startswith(("lat", "north")) or columns[0].name.lower() == "y" else (0, 1)
    )
    rows, own = model.rows.x.cpu()[:: len(model.rows.x) // _MOST_DOTS + 1], of_output(prediction, output)
    figure, pair = panels(2, across=2, size=(4.9, 4.1))
    layers = ((own.mean, "viridis", f"mean of {target}"), (own.stddev, "cividis", f"standard deviation of {target}"))
    for axes, (values, colours, label) in zip(pair, layers, strict=True):
        x, y = (axis_positions(columns[i], grid[:, i]).reshape(points, points) for i in (across, up))
        mesh = axes.pcolormesh(x, y, array(values).reshape(points, points), cmap=colours, shading="gouraud")
        x, y = (axis_positions(columns[i], rows[:, i]) for i in (across, up))
        axes.scatter(x, y, dot_size(len(rows)) / 2, "white", edgecolors="black", linewidths=0.3, label="training rows")
        axes.set(xlabel=literal(columns[across].name, 36), ylabel=literal(columns[up].name, 36))
        axes.grid(visible=False)
        if columns[across].kind == "date":
            concise_dates(axes, 5)
        figure.colorbar(mesh, ax=axes, label=label)
    pair[0].legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    return figure
