"""The ticks and axis limits that the studies' figures share."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter

_WIDEST_RATIO = 1e4  # of an axis with plain ticks; a longer one has no room for them


def plain_log_ticks(axis: Axis, steps: Sequence[float] = (1, 3)) -> None:
    """Label 0.1, 0.3, 1, ... in place of powers of ten, of which a short axis shows only one or two."""
    low, high = axis.get_view_interval()
    if high > _WIDEST_RATIO * low:
        return
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())


def share_limits(grid: Sequence[Axes]) -> None:
    """Give all panels the same axis limits, and label only the outer panels."""
    for axes in grid[1:]:
        axes.sharex(grid[0])
        axes.sharey(grid[0])
    grid[0].autoscale_view()
    for axes in grid:
        axes.label_outer()
