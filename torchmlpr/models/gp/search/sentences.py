"""Each term of a kernel that the search built, in words and in the data's units."""

import math

import torch
from torch import Tensor

from torchmlpr.core.scale import spread
from torchmlpr.core.text import in_words
from torchmlpr.data.columns import Column
from torchmlpr.kernels import Kernel, Linear, Periodic, Stationary
from torchmlpr.kernels.base import leaves_of
from torchmlpr.kernels.composite import terms_of
from torchmlpr.models.base import required_columns
from torchmlpr.models.gp.posterior import Posterior
from torchmlpr.models.gp.process import Process

_MOST_COLUMNS_NAMED = 3
_FAINT = 0.1  # of the strongest column's effect
_TEXTURES = {0.5: "jaggedly", 1.5: "roughly", 2.5: "smoothly", None: "very smoothly"}


@torch.no_grad()
def sentences(process: Process) -> list[str]:
    """A sentence for each term. Its size is the standard deviation of its fitted part over the rows."""
    columns, x, target, posterior = (
        required_columns(process),
        process.rows.x,
        process.rows.targets[0],
        Posterior.of(process),
    )
    name, found = f"log {target}" if process.likelihood.target_transform else target, []
    for term in terms_of(process.kernel):
        part = posterior.component(x, term).mean[:, 0]
        first, *others = leaves_of(term)
        positions = columns.positions(first.dims)
        clauses = [_shape(first, x[:, positions], [columns[i] for i in positions], part)]
        clauses += [_modulation(leaf, x[:, positions[0]], columns[positions[0]]) for leaf in others]
        found.append(f"A part of {name} of about ±{_number(part.std(correction=0), 2)} {', '.join(clauses)}.")
    return found


def _shape(leaf: Kernel, x: Tensor, columns: list[Column], part: Tensor) -> str:
    if isinstance(leaf, Periodic):
        return f"repeats every {_length(leaf.period, columns[0])}"
    scales = torch.where(x.new_tensor([len(column.levels) for column in columns]) > 0, 1.0, spread(x))
    if isinstance(leaf, Linear):
        centred = (x - x.mean(0)) / scales
        slopes = torch.linalg.pinv(centred, rtol=1e-6) @ (part - part.mean())
        return in_words([_slope(slopes[i] / scales[i], columns[i]) for i in _strongest(slopes.abs())])
    assert isinstance(leaf, Stationary)
    chosen = _strongest(scales / leaf.lengthscale)
    reaches = [_length(leaf.lengthscale[i], columns[i], 2) for i in chosen if not columns[i].levels]
    groups = [columns[i].name for i in chosen if columns[i].levels]
    clauses = [f"varies {_TEXTURES[getattr(leaf, 'nu', None)]} over about {in_words(reaches)}"] if reaches else []
    return ", and ".join(clauses + [f"differs by {in_words(groups)}"] * bool(groups))


def _modulation(leaf: Kernel, x: Tensor, column: Column) -> str:
    if isinstance(leaf, Stationary):
        return f"changing its shape over about {_length(leaf.lengthscale, column, 2)}"
    assert isinstance(leaf, Linear)
    first, last = (float(end - leaf.center) for end in x.aminmax())
    if first * last <= 0:
        return f"fading out and returning reversed along {column.name}"
    change = (
        f"growing {_number(last / first, 2)}-fold" if abs(last) > abs(first) else f"shrinking to {last / first:.0%}"
    )
    return f"{change} over the range of {column.name}"


def _strongest(effects: Tensor) -> list[int]:
    order = effects.argsort(descending=True, stable=True)[:_MOST_COLUMNS_NAMED].tolist()
    return [i for i in order if effects[i] >= _FAINT * effects.max()]


def _slope(slope: Tensor, column: Column) -> str:
    if column.levels:
        return f"differs by {column.name}"
    step = "a day" if column.kind == "date" else f"per unit of {column.name}"
    return f"{'rises' if slope >= 0 else 'falls'} by {_number(slope.abs(), 3)} {step}"


def _length(length: Tensor, column: Column, digits: int = 3) -> str:
    if column.kind != "date":
        return f"{_number(length, digits)} in {column.name}"
    days = float(length)
    units = ((2 * 365.25, 365.25, "year"), (1.5, 1.0, "day"), (1 / 12, 1 / 24, "hour"), (0.0, 1 / 1440, "minute"))
    size, unit = next((size, unit) for least, size, unit in units if days >= least)
    count = _number(days / size, digits)
    return f"{count} {unit}{'s' * (count != '1')}"


def _number(value: Tensor | float, digits: int) -> str:
    rounded = float(f"{float(value):.{digits}g}")
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 and math.isfinite(rounded) else f"{rounded:g}"
