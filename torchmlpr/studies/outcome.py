"""What a study returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from numpy.typing import NDArray

from torchmlpr.plots.picture import Picture

Array = NDArray[np.float64]


@dataclass
class Study:
    """A report that a study fills in as it goes. Its page shows the sentences and figures in the order they came."""

    setup: str  # the experiment, for a reader who has not seen the code
    results: dict[str, Any] = field(default_factory=dict)  # numbers, arrays and `Estimate`s, in lists and dicts
    figures: list[Picture] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)

    def say(self, *sentences: str) -> None:
        self.sentences += sentences

    def add_figure(self, figure: Figure, name: str, title: str, caption: str) -> None:
        """Unless a panel has its own legend, the figure gets one above its panels, which shows each label once."""
        entries: dict[str, Artist] = {}
        for axes in figure.axes:
            handles, labels = axes.get_legend_handles_labels()
            entries.update(zip(labels, handles, strict=True))
        if entries and not any(axes.get_legend() for axes in figure.axes):
            figure.legend(entries.values(), entries, loc="outside upper center", ncols=len(entries), frameon=False)
        self.figures.append(Picture(name, title, caption, figure))
