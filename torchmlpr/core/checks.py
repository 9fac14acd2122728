"""Turning what a user passes into tensors, or saying why it cannot be done."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.text import shortened

LARGEST = {torch.float64: 1e150, torch.float32: 1e17}  # of a cell, so that sums of many squares are still finite
_LARGE = 2**20  # cells
_LARGEST_WHOLE = 2**64 - 1  # the largest seed that PyTorch takes


def as_tensor(values: Any, name: str) -> Tensor:
    """A float64 copy of real numbers. A tensor keeps its device and its graph."""
    if isinstance(values, Tensor):
        if values.is_complex():
            raise InputError(f"{name} holds complex numbers; only real ones can be used.")
        return values.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    if values is None:
        raise InputError(f"{name} is None, where numbers are needed.")
    try:
        if hasattr(values, "isna") and values.isna().to_numpy().any():
            values = values.astype(object).where(values.notna(), np.nan)
        array = np.asarray(without_tensors(values))
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = _copied(array)
    except OverflowError:
        raise InputError(f"{name} holds a number above 1e308, which is too large to compute with.") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}.") from None
    if np.ma.isMaskedArray(values):
        array[np.ma.getmaskarray(values)] = np.nan
    return torch.from_numpy(array)


def _copied(array: NDArray[Any]) -> NDArray[np.float64]:
    """For a large array NumPy's memory is the quicker to touch, and torch's threads the quicker to fill it."""
    if array.size < _LARGE or array.dtype != np.float64 or not array.flags.carray:
        return np.array(array, dtype=np.float64, order="C")
    return torch.from_numpy(np.empty_like(array)).copy_(torch.from_numpy(array)).numpy()


def as_matrix(values: Any, name: str) -> Tensor:
    """`as_tensor` for a table, with (n,) read as one column."""
    tensor = as_tensor(values, name)
    if tensor.ndim not in (1, 2):
        raise InputError(f"{name} must have shape (rows,) or (rows, columns), not {tuple(tensor.shape)}.")
    return tensor[:, None] if tensor.ndim == 1 else tensor


def require_finite(
    matrix: Tensor,
    name: str,
    columns: Sequence[str] | None = None,
    *,
    gaps: bool = False,
    largest: float = LARGEST[torch.float64],
) -> None:
    """Name the first cell of an (n, d) matrix that is beyond ±`largest`, or empty unless `gaps` allows that."""
    if is_within(matrix, largest):
        return
    size = matrix.detach().double().abs()
    bad = (size > largest if gaps else ~(size <= largest)).nonzero()
    if len(bad):
        row, column = bad[0].tolist()
        value = matrix[row, column].item()
        label = f'"{columns[column]}"' if columns else column
        if math.isfinite(value):
            raise InputError(f"{name}, row {row}, column {label} {too_large(value, largest)}")
        count = int((~size[*bad.T].isfinite()).sum())
        others = f" ({count:,} cells in all are not finite)" if count > 1 else ""
        raise InputError(
            f"{name}, row {row}, column {label} is {'empty (NaN)' if value != value else value}{others}. "
            "Fill it in or leave the row out."
        )


def is_within(values: Tensor, largest: float) -> bool:
    """Whether no value is NaN or beyond ±`largest`."""
    flat = values.detach().reshape(-1)
    # The norm is many times cheaper than a test of each value, and nearly always decides.
    return math.sqrt(flat.dot(flat).item()) <= largest or bool((flat.double().abs() <= largest).all())


def too_large(value: float, largest: float = LARGEST[torch.float64]) -> str:
    """The end of a message that begins by naming a cell."""
    return (
        f"is {value:.6g}, and beyond ±{largest:g} a variance cannot be computed. Correct the cell, or change the "
        "column's units."
    )


def quoted(value: Any) -> str:
    """A value for a message, however long it is."""
    try:
        return shortened(repr(value))
    except ValueError:  # Python writes no integer of more than 4,300 digits
        return "a number with thousands of digits"


def one_of(value: Any, name: str, options: Iterable[Any]) -> Any:
    """Return `value` if it is among the options."""
    options = list(options)
    if value not in options:
        raise unknown(name, value, options)
    return value


def whole_number(value: Any, name: str, *, least: int = 0, most: int = _LARGEST_WHOLE) -> int:
    """Return `value` as an int, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0 or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {quoted(value)}.")
    if value > most:  # type: ignore[operator]
        raise InputError(f"{name} can be at most {most:,}, not {quoted(value)}.")
    return int(value)  # type: ignore[call-overload]


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {quoted(level)}.")


def device_of(values: Any) -> torch.device:
    """Where results for this input belong."""
    return values.device if isinstance(values, Tensor) else torch.device("cpu")
