"""The legends, ticks and grids of panels that the studies' figures share."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

_WIDEST_RATIO = 1e4  # of an axis with plain ticks; a longer one has no room for them


def legend_above(figure: Figure) -> None:
    """One row for all panels, with each label once."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=len(entries), frameon=False)


def plain_log_ticks(axis: Axis, steps: Sequence[float] = (1, 3)) -> None:
    """0.1, 0.3, 1, ... in place of powers of ten, of which a short axis shows only one or two."""
    low, high = axis.get_view_interval()
    if high > _WIDEST_RATIO * low:
        return
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())


def share_limits(grid: Sequence[Axes]) -> None:
    """Put the panels on one scale, which only the outer ones label."""
    for axes in grid[1:]:
        axes.sharex(grid[0])
        axes.sharey(grid[0])
    grid[0].autoscale_view()
    for axes in grid:
        axes.label_outer()
