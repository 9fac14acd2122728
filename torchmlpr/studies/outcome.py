"""What a study returns, and the wording that all studies share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Plot:
    name: str  # of its file
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Study:
    setup: str  # the experiment, for a reader who has not seen the code
    results: Mapping[str, Any]  # numbers, arrays and `Estimate`s, in lists and dicts
    figures: tuple[Plot, ...]
    sentences: tuple[str, ...]


def in_words(values: Iterable[Any], spec: str = "") -> str:
    """`1, 2 and 5`, each in the given format."""
    *others, last = (format(value, spec) for value in values)
    return f"{', '.join(others)} and {last}" if others else last
