"""What the Trainer tells its callbacks, and what it returns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from torch import nn

from torchmlpr.core.errors import Note

StopReason = Literal["converged", "early_stopping", "max_steps", "failed", "interrupted", "callback", "not_trained"]


@dataclass(frozen=True)
class FitResult:
    """How a fit went. `history` has the loss after each step, through all runs; `loss` is the one kept."""

    loss: float
    stop_reason: StopReason = "not_trained"
    optimizer: str | None = None
    device: str = "cpu"
    steps: int = 0
    evaluations: int = 0
    runs: int = 0
    seconds: float = 0.0
    history: tuple[float, ...] = field(default=(), repr=False)
    notes: tuple[Note, ...] = ()

    @property
    def converged(self) -> bool:
        return self.stop_reason in ("converged", "early_stopping")

    @property
    def interrupted(self) -> bool:
        return self.stop_reason == "interrupted"


def unless_interrupted(result: FitResult | None) -> FitResult:
    """For a fit that is one part of a larger job, which Ctrl-C should end as a whole."""
    assert result is not None
    if result.interrupted:
        raise KeyboardInterrupt
    return result


@dataclass
class TrainingState:
    """The one argument of every callback hook. Set `stop` to end the fit with the best parameters so far."""

    model: nn.Module
    max_steps: int  # in each run
    step: int = 0  # counted through all runs
    run: int = 0
    loss: float = math.nan
    best_loss: float = math.inf
    gradient_norm: float = math.nan  # at the last point where the optimiser took a gradient
    stop: bool = False
    result: FitResult | None = None  # set for `on_fit_end`


class Callback:
    """Override any of the hooks, and pass an instance in `Trainer(callbacks=[...])`."""

    def on_fit_start(self, state: TrainingState) -> None:
        """The model has its data and its starting values."""

    def on_step(self, state: TrainingState) -> None:
        """The optimiser has taken a step."""

    def on_fit_end(self, state: TrainingState) -> None:
        """The model holds the best parameters found."""


def call_hook(callbacks: Iterable[Callback], hook: str, state: TrainingState) -> None:
    """A callback need not subclass `Callback`, so it may lack the hook."""
    for callback in callbacks:
        if hasattr(callback, hook):
            getattr(callback, hook)(state)
