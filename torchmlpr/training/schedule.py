"""What a model asks of one call of `Trainer.fit`, beyond minimising its loss."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from torchmlpr.core.objective import Objective
from torchmlpr.core.slots import Slot


@dataclass(frozen=True)
class Round:
    """One of the losses that a run minimises in turn, each from where the last left off.

    `begin()` fixes what must not move meanwhile, such as a sample of rows and their neighbours. It returns the loss as
    a function of a minibatch's number, or of None for the whole. All rounds but the last are `rough`: they get few
    steps, and only prepare the next.
    """

    begin: Callable[[], Callable[[int | None], Objective]]
    rough: bool = False
    slack: float = 1.0  # multiplies the Trainer's tolerance, since a sample's optimum is itself uncertain
    minibatches: int = 1
    idle: Sequence[Tensor] = ()  # parameters that this round leaves alone


@dataclass(frozen=True)
class Schedule:
    """The phases of a fit. Each is a run from another starting point, and the lowest loss is kept.

    1. A run from the current values.
    2. A run from each of `further_starts()`, which sees the best point so far, and sets the model up before it yields.
    3. The Trainer's random restarts.
    4. With `start_from_data`: if the user's starting values are far from what the data suggest, or `fits_poorly()`,
       phases 1 and 2 again from where the fit would have started without those values.

    Every run goes through `rounds(first_order)`, or if there are none, minimises the model's own loss.
    """

    rounds: Callable[[bool], Iterable[Round]] | None = None
    further_starts: Callable[[], Iterator[None]] | None = None
    start_from_data: Callable[[Sequence[Slot]], None] | None = None
    fits_poorly: Callable[[], bool] = lambda: False
