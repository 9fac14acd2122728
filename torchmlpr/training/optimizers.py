"""Choosing an optimiser, and the settings that suit each kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.parameters import free_weights
from torchmlpr.training.newton import Newton

OptimizerChoice = str | Callable[..., Optimizer]

_MOST_FOR_NEWTON = 256  # hyperparameters: beyond this, its curvature costs more than it saves
_MOST_WEIGHTS_FOR_NEWTON = 16  # other parameters: each takes its own pass over the kernel matrix
_HYPERPARAMETER_RATE = 0.05  # log hyperparameters must travel several units, which 0.001 a step never would
_NETWORK_RATE = 0.01
_UNSUITED = {"muon": "matrices", "sparseadam": "sparse gradients"}


@dataclass(frozen=True)
class Pace:
    """How many steps an optimiser may take, and over how many it must gain something."""

    max_steps: int
    patience: int


def pace_of(optimizer: Optimizer) -> Pace:
    if isinstance(optimizer, Newton):
        return Pace(max_steps=200, patience=2)
    return Pace(max_steps=1000, patience=10) if isinstance(optimizer, LBFGS) else Pace(max_steps=2000, patience=50)


def by_name(name: str) -> Callable[..., Optimizer]:
    """Newton, or any optimiser of `torch.optim`, in any letter case."""
    known: dict[str, Any] = {"newton": Newton} | {
        key.lower(): value
        for key, value in vars(torch.optim).items()
        if isinstance(value, type) and issubclass(value, Optimizer) and value is not Optimizer
    }
    if needs := _UNSUITED.get(name.lower()):
        raise InputError(f'The optimizer "{name}" takes only {needs}, so it cannot fit these models. Try "adam".')
    if name.lower() not in known:
        raise unknown("optimizer", name, ["auto", *(each for each in known if each not in _UNSUITED)])
    return known[name.lower()]


def _points(model: nn.Module) -> set[int]:
    """Inducing points are no hyperparameters, but unlike a network's weights they suit L-BFGS."""
    return {id(point) for module in model.modules() for point in getattr(module, "_points_to_train", ())}


def has_network(model: nn.Module) -> bool:
    points = _points(model)
    return sum(p.numel() for p in free_weights(model) if id(p) not in points) > _MOST_WEIGHTS_FOR_NEWTON


def build(choice: OptimizerChoice, model: nn.Module, parameters: Sequence[Tensor], lr: float | None) -> Optimizer:
    if choice == "auto":
        few = hasattr(model, "objective") and sum(p.numel() for p in parameters) <= _MOST_FOR_NEWTON
        few = few and not _points(model) & set(map(id, parameters))
        choice = "adam" if has_network(model) or lr is not None else "newton" if few else "lbfgs"
    factory = by_name(choice) if isinstance(choice, str) else choice
    if factory is Newton and lr is not None:
        raise InputError('The Newton optimiser has no learning rate. Leave lr out, or set optimizer="adam".')
    if factory is LBFGS:  # one iteration a step, so that the Trainer's own rule decides when to stop
        factory = partial(LBFGS, max_iter=1, max_eval=25, line_search_fn="strong_wolfe", tolerance_change=1e-12)
    elif lr is None and isinstance(factory, type) and factory is not Newton:
        lr = _NETWORK_RATE if has_network(model) else _HYPERPARAMETER_RATE
    return factory(parameters) if lr is None else factory(parameters, lr=lr)
