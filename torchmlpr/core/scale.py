"""The size of a column, from which every default start, floor and limit is derived."""

import torch
from torch import Tensor

SMALLEST = {torch.float64: 1e-150, torch.float32: 1e-16}  # of a scale, so that small shares of its square are not 0
_TAIL = 0.01  # the share of rows at each end that cannot inflate a scale
_ROUNDING = 8  # variation of fewer units in the last place than this is rounding


def without_outliers(values: Tensor) -> Tensor:
    """Each column of (n, d) clipped to its central 98%, unless nothing would vary then."""
    cut = max(int(_TAIL * len(values)), 1 if len(values) >= 20 else 0)
    low, high = (values.topk(cut + 1, dim=0, largest=largest).values[-1] for largest in (False, True))
    return torch.where(high - low > SMALLEST[values.dtype], values.clamp(low, high), values)


def varies(variation: Tensor, size: Tensor) -> Tensor:
    """Whether a variation is more than the rounding of numbers of this size."""
    return variation > _ROUNDING * torch.finfo(variation.dtype).eps * size


def is_constant(values: Tensor) -> Tensor:
    """Which columns of (n, d) vary by no more than rounding."""
    low, high = values.aminmax(dim=0)
    return ~varies(high - low, torch.maximum(low.abs(), high.abs()))


def spread(values: Tensor) -> Tensor:
    """A robust standard deviation of each column of (n, d). A constant column gets its magnitude, or 1."""
    if not values.numel():
        return values.new_ones(values.shape[1])
    magnitude = values.abs().amax(dim=0)
    stand_in = torch.where(magnitude > 0, magnitude, 1.0)
    return torch.where(is_constant(values), stand_in, without_outliers(values).std(dim=0, correction=0))
