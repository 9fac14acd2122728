"""Means of per-row losses, with standard errors that allow for dependence between rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.errors import InputError


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error, which is NaN where there are too few rows or groups to tell."""

    value: float
    standard_error: float
    degrees_of_freedom: float = math.inf  # about how many independent values the error was measured from

    def __str__(self) -> str:
        """Both numbers, to the second significant digit of the error."""
        if not 1e-12 * abs(self.value) < self.standard_error < math.inf:
            return f"{self.value:.4g}" + " ± 0" * math.isfinite(self.standard_error)
        places = 1 - math.floor(math.log10(self.standard_error))
        if not -6 <= places <= 8 or abs(self.value) > 1e12:
            return f"{self.value:.3e} ± {self.standard_error:.1e}"
        return " ± ".join(f"{round(x, places):,.{max(places, 0)}f}" for x in (self.value, self.standard_error))


def mean_of(values: Any, *, groups: Any = None, ordered: bool = False) -> Estimate:
    """The mean of n values. Those in one of `groups` may be related, and so may neighbours if `ordered`."""
    values, groups = np.asarray(without_tensors(values), dtype=np.float64).ravel(), without_tensors(groups)
    n, mean = len(values), float(values.mean())
    if not math.isfinite(mean):
        return Estimate(mean, math.nan, 0)
    unit = 2.0 ** (math.frexp(np.abs(values).max())[1] - 1)  # so that squares of huge values do not overflow
    deviations, sizes = (values - mean) / unit, np.ones(n)
    if groups is not None:
        if len(groups) != n:
            raise InputError(f"groups has {len(groups):,} labels for {n:,} rows.")
        label = pd.factorize(np.ravel(groups), use_na_sentinel=False)[0]  # numbered in order of appearance
        deviations, sizes = (np.bincount(label, each).astype(float) for each in (deviations, sizes))
    if len(deviations) < 2:
        return Estimate(mean, math.nan, 0)
    # A group pulls the mean towards itself, the more the larger it is, and so hides part of its own deviation.
    variance = float(np.sum(deviations**2 / (1 - sizes / n))) / n**2
    inflation = _correlation_time(deviations) if ordered else 1.0
    independent = n**2 / float(sizes @ sizes) / (2 * inflation - 1)
    return Estimate(mean, unit * math.sqrt(inflation * variance), max(independent - 1, 1))


def _correlation_time(deviations: NDArray[np.float64]) -> float:
    """How many rows are worth one independent row: 1 + 2 Σ autocorrelations, while pairs of them stay positive."""
    if not deviations.any():
        return 1.0
    n = len(deviations)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(deviations, 2 * n)) ** 2)[: n - n % 2]
    pairs = covariances.reshape(-1, 2).sum(1) / covariances[0]
    time = max(2 * float(pairs[np.cumprod(pairs > 0) > 0].sum()) - 1, 1.0)
    return time / max(1 - (time - 1) / n, 0.5)  # subtracting the sample mean hid this share of the variance
