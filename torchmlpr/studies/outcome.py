"""What a study returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchmlpr.plots.picture import Picture

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Study:
    setup: str  # the experiment, for a reader who has not seen the code
    results: Mapping[str, Any]  # numbers, arrays and `Estimate`s, in lists and dicts
    figures: tuple[Picture, ...]
    sentences: tuple[str, ...]
