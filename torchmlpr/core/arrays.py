"""Handing a user's tensors to NumPy, pandas and scikit-learn, which read none that is on a GPU or has a graph."""

from typing import Any

from torch import Tensor


def without_tensors(values: Any) -> Any:
    """A tensor as an array, a list of tensors as a list of arrays, and anything else as it is."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return [without_tensors(each) for each in values]
    return values.numpy(force=True) if isinstance(values, Tensor) else values
