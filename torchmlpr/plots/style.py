"""The look that all figures share."""

import textwrap

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
MODEL, HELD_OUT, DATA = "#0072B2", "#D55E00", "#333333"
COLOURS = (MODEL, HELD_OUT, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # without its black and faint yellow


def panels(count: int = 1, *, across: int = 1, size: tuple[float, float] = (8, 4.2)) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels of the given size. pyplot does not track it, so it needs no closing."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(size[0] * across, size[1] * down), layout="constrained")
    axes = [figure.add_subplot(down, across, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.2)
        each.set_axisbelow(True)
    return figure, axes


def literal(text: str, width: int = 60) -> str:
    """A user's text as a label: shortened, and with dollar signs that do not start a formula."""
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    return "\n".join(literal(line, width) for line in textwrap.wrap(text, width, max_lines=3, placeholder="…"))


def concise_dates(axes: Axes, ticks: int) -> None:
    locator = dates.AutoDateLocator(minticks=2, maxticks=ticks)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def dot_size(count: int) -> float:
    return float(np.clip(4000 / max(count, 1), 3, 20))


def array(values: Tensor) -> NDArray[np.float64]:
    return values.detach().double().cpu().numpy()
