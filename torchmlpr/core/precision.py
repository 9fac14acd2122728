"""Whether data fit into float64 or float32: their squares must stay in range, and rounding must not blur them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.checks import LARGEST, require_finite
from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.scale import SMALLEST, is_constant, spread
from torchmlpr.core.text import shortened

_FAR = 30.0  # spreads from zero: nearer than this, centring a column would gain it hardly a digit
_SHARE_OF_SPREAD, _SHARE_OF_ERROR = 0.01, 0.05  # that rounding may come to
_LEAST_ERROR = 1e-3  # in spreads of the target: float32 gives no narrower error bars, wherever the data lie
_PROBED_ROWS = 64
_SHORT = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


def require_supported(dtype: torch.dtype) -> None:
    if dtype not in LARGEST:
        raise InputError(f"A model or kernel cannot compute in {dtype}. Use torch.float64 or torch.float32.")


def require_room(
    values: Tensor, dtype: torch.dtype, name: str, columns: Sequence[str], *, target: bool = False
) -> None:
    """Refuse (n, d) values that a model cannot compute with in this dtype. A constant input can be of any size."""
    if not values.numel():
        return
    # The first and the last row clear nearly every column, which spares a pass over all the others.
    doubtful = ((values[0] - values[-1]).abs() < SMALLEST[dtype]) & (values[0].abs() < math.sqrt(SMALLEST[dtype]))
    if doubtful.any():
        low, high = values.double().aminmax(dim=0)
        scale = torch.where(high > low, high - low, high.abs() * target)
        if (tiny := (scale > 0) & (scale < SMALLEST[dtype])).any():
            column = int(tiny.nonzero()[0])
            raise InputError(
                f'{name}, column "{shortened(columns[column])}" has a scale of only {scale[column]:.3g}, and below '
                f"{SMALLEST[dtype]:g} its variance cannot be computed in {dtype}. Change its units."
            )
    if dtype != torch.float64:
        require_finite(values, name, columns, largest=LARGEST[dtype])
        rounding = rounding_of(values, dtype)
        require_resolved(rounding, _SHARE_OF_SPREAD * spread(values.double()), name, columns)


def rounding_of(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The most that rounding moves a typical value of each column of (n, d), if it lies far from zero; otherwise 0."""
    values = values.double()
    size = values.median(0).values.abs()
    return torch.finfo(dtype).eps / 2 * size * (~is_constant(values) & (size > _FAR * spread(values)))


def require_resolved(rounding: Tensor, allowed: Tensor, name: str, columns: Sequence[str]) -> None:
    if (blurred := rounding > allowed).any():
        column = int(blurred.nonzero()[0])
        raise InputError(
            f'{name}, column "{shortened(columns[column])}" lies far from zero, where float32 rounds its values by up '
            f"to {rounding[column]:.2g}. That would change the results. Keep the model in float64, or subtract the "
            "column's mean from it first."
        )


def coarse_inputs(x: Any, training: Tensor, columns: Sequence[str]) -> list[Note]:
    """A warning if the dtype of a tensor or array is too coarse to hold the (n, d) rows that a model was trained on."""
    dtype = _SHORT.get(str(getattr(x, "dtype", "")).removeprefix("torch."))
    if dtype is None or dtype == training.dtype or not len(training):
        return []
    rows = training[:: max(len(training) // _PROBED_ROWS, 1)].double()
    moved = (rows.to(dtype) - rows).abs().amax(0)
    return [
        Note(
            "coarse_inputs",
            f'x is {dtype}, which rounds values such as those of column "{shortened(columns[column])}" by up to '
            f"{moved[column]:.2g}. The error bars do not allow for that. Keep x in float64 from the start.",
            worrying=True,
        )
        for column in (moved > _SHARE_OF_SPREAD * spread(rows)).nonzero()[:1, 0].tolist()
    ]


def tolerable(error: Tensor, targets: Tensor) -> Tensor:
    """How far rounding may move the prediction of each column of (n, p) targets, given its standard deviation."""
    least = _LEAST_ERROR * spread(targets.double())
    return _SHARE_OF_ERROR * error.to(least).maximum(least)


def require_same_answers(
    moments: Callable[[Tensor], tuple[Tensor, Tensor]],
    x: Tensor,
    y: Tensor,
    dtype: torch.dtype,
    names: tuple[Sequence[str], Sequence[str]],
) -> None:
    """Refuse a dtype whose rounding of x (n, d) or y (n, p) would move predictions by much of their error bars.

    `moments` gives the predictive mean and standard deviation at some rows. A model may resolve details that are
    far smaller than the spread of a column, so this asks the model itself.
    """
    of_x, of_y = rounding_of(x, dtype), rounding_of(y, dtype)
    if not of_x.any() and not of_y.any():
        return
    rows = x[:: max(len(x) // _PROBED_ROWS, 1)].double()
    signs = torch.randint(2, rows.shape, generator=torch.Generator().manual_seed(0)).to(rows) * 2 - 1
    # Twice the rounding is the least step that still moves a value in that dtype.
    (mean, error), (moved, _) = moments(rows), moments(rows + 2 * signs * of_x)
    allowed = tolerable(error.median(0).values, y)
    require_resolved(of_y, allowed, "y", names[1])
    if ((moved - mean).to(rows).square().mean(0).sqrt() / 2 > allowed).any():
        shares = of_x / spread(x.double())
        require_resolved(of_x, of_x * (shares < shares.max()), "x", names[0])


def without_overflow(results: Tensor) -> Tensor:
    """Return results that have a row for each input row, unless one is not finite."""
    if not results.detach().sum().isfinite() and len(bad := (~results.isfinite()).nonzero()):
        raise InputError(
            f"The result for row {int(bad[0, 0])} overflows {results.dtype}, as happens very far from the training "
            "rows. Check that row's values."
        )
    return results
