"""The Trainer: the settings of a fit, and the device that it runs on."""

import copy
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from torchmlpr.core.checks import one_of, whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import with_memory_advice
from torchmlpr.core.ranks import ALONE, Ranks, splitting
from torchmlpr.core.text import shortened
from torchmlpr.training import optimizers
from torchmlpr.training.devices import place, resolve_device
from torchmlpr.training.loop import Fit
from torchmlpr.training.schedule import Schedule
from torchmlpr.training.state import Callback, FitResult

_MOST_RESTARTS = 10_000


class Trainer:
    """Minimises `model.loss()` for any `nn.Module`, and leaves it with the best parameters that it met.

    Of a module that has `objective()`, as this library's models do, it takes the loss from that instead.

    Args:
        optimizer: "auto", "newton", the name of any `torch.optim` optimiser, its class, or a function from
            parameters to an optimiser. "auto" is Newton for a few hyperparameters, L-BFGS for many, and Adam
            where there is a network or `lr` is given.
        lr: the learning rate, for optimisers that have one.
        max_steps: in each run. By default 200 for Newton, 1,000 for L-BFGS and 2,000 otherwise.
        tolerance, patience: a run has converged when `patience` steps gain less than `tolerance` together,
            in nats. `patience` is by default 1 or 2 for Newton, 10 for L-BFGS and 50 otherwise.
        restarts: further runs, from starting values moved at random.
        validation: the share of rows by which a regressor's `fit` finds when to stop training a network, before it
            overfits. The fit itself uses all rows. 0 trains to the end, as do warm starts and distributed fits.
        seed: for the restarts and for any randomness in the model. The global generator is left alone.
        device: "auto" is a GPU for a large fit, or where the model or the inputs are on one, and otherwise the CPU.
            The model, with any network in it, is moved there and stays there.
        callbacks: see `Callback`.
        progress: whether to report progress on standard error; by default, once a fit has taken a few seconds.
        distributed: whether all ranks of torch.distributed make this fit together, each passing its share of the
            rows to the model's `fit`. Under torchrun the process group is started if there is none.
    """

    _schedule: Callable[[Any], Schedule] | None = None  # in place of the model's usual one

    def __init__(
        self,
        optimizer: optimizers.OptimizerChoice = "auto",
        *,
        lr: float | None = None,
        max_steps: int | None = None,
        tolerance: float = 0.01,
        patience: int | None = None,
        restarts: int = 0,
        validation: float = 0.2,
        seed: int = 0,
        device: str | torch.device = "auto",
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
        distributed: bool = False,
    ) -> None:
        if not isinstance(optimizer, str) and not callable(optimizer):
            raise InputError("optimizer must be a name, a class, or a function from parameters to an optimiser.")
        if isinstance(optimizer, str) and optimizer != "auto":
            optimizers.by_name(optimizer)
        if lr is not None and not (isinstance(lr, int | float) and 0 < lr <= sys.float_info.max):
            raise InputError(f"lr must be a positive number, not {shortened(repr(lr))}.")
        if not (isinstance(tolerance, int | float) and tolerance >= 0):
            raise InputError(f"tolerance must be a number of at least 0, not {tolerance!r}.")
        if isinstance(tolerance, int) and tolerance > sys.float_info.max:
            raise InputError(f"tolerance is too large: {shortened(repr(tolerance))}. Try 0.01.")
        if not (isinstance(validation, int | float) and 0 <= validation <= 0.5):
            raise InputError(f"validation must be a share from 0 to 0.5, not {validation!r}.")
        self.optimizer, self.lr, self.tolerance, self.validation = optimizer, lr, tolerance, validation
        self.max_steps = None if max_steps is None else whole_number(max_steps, "max_steps")
        self.patience = None if patience is None else whole_number(patience, "patience", least=1)
        self.restarts, self.seed = whole_number(restarts, "restarts", most=_MOST_RESTARTS), whole_number(seed, "seed")
        self.device, self.callbacks, self.progress = device, list(callbacks), progress
        self.distributed = one_of(distributed, "value of distributed", (True, False))
        resolve_device(device)

    def __repr__(self) -> str:
        usual = vars(Trainer())
        changed = (f"{key}={value!r}" for key, value in vars(self).items() if value != usual.get(key))
        return f"Trainer({', '.join(changed)})"

    @with_memory_advice
    def fit(self, model: nn.Module) -> FitResult:
        """Train a model that already has its data. Ctrl-C ends the fit early, and keeps the best so far."""
        ranks = ranks_of(self)
        if ranks.size > 1 and not hasattr(model, "_ranks"):
            raise InputError(f"A {type(model).__name__} cannot split its rows among ranks. Set distributed=False.")
        device, notes = place(model, self.device)
        schedule = partial(self._schedule, model) if self._schedule else getattr(model, "_schedule", Schedule)
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
            torch.default_generator.manual_seed(self.seed)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(self.seed)
            with splitting(model, ranks) if ranks.size > 1 else nullcontext():
                result = Fit(self, model, schedule(), device, ranks).run()
        return replace(result, notes=(*result.notes, *notes))


def ranks_of(trainer: Trainer) -> Ranks:
    """The processes that make its fits together."""
    return Ranks.world(trainer.device) if trainer.distributed else ALONE


def with_settings(trainer: Trainer, *, schedule: Callable[[Any], Schedule] | None = None, **settings: Any) -> Trainer:
    """A copy with other settings, for one phase of a model's fit. `schedule` replaces the model's usual one."""
    other = copy.copy(trainer)
    vars(other).update(settings, _schedule=schedule or trainer._schedule)
    return other


def checked_trainer(trainer: Trainer | None) -> Trainer:
    if not isinstance(trainer, Trainer | None):
        raise InputError(f'trainer must be a Trainer, as in Trainer("adam", max_steps=500), not {trainer!r}.')
    return Trainer() if trainer is None else trainer
