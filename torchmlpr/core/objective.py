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


@dataclass(frozen=True)
class Round:
    """One of the losses that a run minimises in turn, each from where the last left off.

    A model with a `_rounds(first_order)` method yields these. `begin()` fixes what must not move meanwhile,
    such as a sample of rows and their neighbours, and returns the loss as a function of a minibatch's number, or
    of None for the whole. All rounds but the last are `rough`: they get few steps, and only prepare the next.
    """

    begin: Callable[[], Callable[[int | None], Objective]]
    rough: bool = False
    slack: float = 1.0  # multiplies the Trainer's tolerance, since a sample's optimum is itself uncertain
    minibatches: int = 1
    idle: Sequence[Tensor] = ()  # parameters that this round leaves alone
