"""A loss together with what an optimiser needs to know about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Objective:
    """A differentiable `loss`, and optionally a cheap positive semi-definite stand-in for its Hessian.

    `curvature(parameters)` has a row and a column for each entry of the parameters, flattened and in order.
    It shares the loss's factorisation, so it must be called before `loss.backward()`, which uses that up.
    """

    loss: Tensor
    curvature: Callable[[Sequence[Tensor]], Tensor] | None = None
