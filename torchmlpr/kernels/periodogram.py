"""Finding the period to start a periodic kernel from."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchmlpr.core.scale import spread

Array = NDArray[np.float64]

CALENDAR = (1.0, 7.0, 365.25)  # the periods, in days, that dated records tend to keep to
_OVERSAMPLING = 8  # frequencies tried within the width of one peak
_MOST_CYCLES = 2**16
_FEWEST_CYCLES = 1.5  # anything slower cannot be told from a trend
_HARMONICS = 4


def strongest_period(x: Tensor, y: Tensor, taken: Sequence[float] = ()) -> float:
    """The period of the strongest cycle of y along x, both (n,), after removing a trend and `taken` periods."""
    return strongest_cycle(x, y, taken)[0]


def strongest_cycle(x: Tensor, y: Tensor, taken: Sequence[float] = ()) -> tuple[float, bool]:
    """That period, and whether its peak stands clearly above its surroundings.

    Rows may be unevenly spaced. They are binned on a fine grid, so that one FFT gives the whole periodogram.
    """
    inputs, targets = x.double().cpu().numpy(), y.double().cpu().numpy()
    distinct = np.unique(inputs)
    if len(distinct) < 8:
        return 4 * float(spread(x[:, None])), False
    span = float(distinct[-1] - distinct[0])
    time = (inputs - distinct[0]) / span
    trend = np.vander(2 * time - 1, 3)
    known = np.hstack([trend, *(_waves(time, span / period, _HARMONICS) for period in taken)])

    # Cycles shorter than two typical steps would be aliases of longer ones.
    fastest = min(0.5 * span / float(np.median(np.diff(distinct))), _MOST_CYCLES)
    bins = 2 ** math.ceil(math.log2(16 * fastest))
    binned = np.bincount(np.rint(time * bins + 1e-6).astype(int), _unexplained(known, targets), bins + 1)
    cycles = np.arange(int(fastest * _OVERSAMPLING + 1e-6) + 1) / _OVERSAMPLING
    power = np.abs(np.fft.rfft(binned, bins * _OVERSAMPLING)[: len(cycles)]) ** 2
    power[cycles < _FEWEST_CYCLES] = 0

    # A wandering trend has most power at slow frequencies, so prefer a peak that stands above its surroundings.
    prominent = power > _background(power) * (math.log(len(cycles)) + 5)
    peak = float(cycles[np.argmax(power * prominent if prominent.any() else power)])

    def misfit(frequency: float) -> float:
        design = np.hstack([known, _waves(time, frequency, 1)])
        return float(np.sum(_unexplained(design, targets) ** 2))

    peak = min(peak + np.linspace(-1, 1, 17) / _OVERSAMPLING, key=misfit)
    return span / _fundamental(peak, power, prominent), bool(prominent.any())


def _fundamental(peak: float, power: Array, prominent: NDArray[np.bool_]) -> float:
    """The strongest peak may be an overtone: look for a prominent one at a half or a third of it."""
    for divisor in (3, 2):
        index = round(peak / divisor * _OVERSAMPLING)
        near = power[max(index - _OVERSAMPLING, 0) : index + _OVERSAMPLING + 1]
        if prominent[index] and power[index] > 0.8 * near.max():
            return peak / divisor
    return peak


def _background(power: Array) -> Array:
    """The mean power that noise alone would have at each frequency, from the median of its surroundings."""
    centres = np.unique(np.geomspace(1, len(power) - 1, 40).astype(int))
    reach = 8 * _OVERSAMPLING
    windows = [power[max(min(c // 2, c - reach), 0) : max(2 * c, c + reach)] for c in centres]
    medians = [np.median(window[window > 0]) if window.any() else 0.0 for window in windows]
    return np.interp(np.arange(len(power)), centres, medians) / math.log(2)


def _waves(time: Array, frequency: float, harmonics: int) -> Array:
    angle = 2 * np.pi * frequency * np.outer(time, np.arange(1, harmonics + 1))
    return np.hstack([np.cos(angle), np.sin(angle)])


def _unexplained(design: Array, targets: Array) -> Array:
    return targets - design @ np.linalg.lstsq(design, targets, rcond=1e-8)[0]
