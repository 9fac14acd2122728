"""A figure as a page shows it."""

from dataclasses import dataclass

from matplotlib.figure import Figure


@dataclass(frozen=True)
class Picture:
    name: str  # of its file
    title: str
    caption: str
    figure: Figure
