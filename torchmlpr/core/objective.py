"""A loss together with what an optimiser needs to know about it, and the penalties that priors add to it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Objective:
    """A differentiable `loss`, and optionally a cheap positive semi-definite stand-in for its Hessian.

    `curvature(parameters)` has a row and a column for each entry of the parameters, flattened and in order.
    It shares the loss's factorisation, so it must be called before `loss.backward()`, which uses that up.
    A loss that comes from an iteration is only known to within its `_resolution`, so smaller gains are not sought.
    """

    loss: Tensor
    curvature: Callable[[Sequence[Tensor]], Tensor] | None = None
    _resolution: float = 0.0


@dataclass(frozen=True)
class Penalty:
    """What a prior or a limit on one parameter adds to a loss, in nats, and to its curvature."""

    parameter: Tensor
    nats: Tensor
    curvature: Tensor  # among the parameter's entries: a matrix, or its diagonal in the parameter's shape

    @classmethod
    def normal(cls, parameter: Tensor, centre: Tensor | float, deviation: Tensor | float) -> "Penalty":
        """Minus the log density of a normal prior, without its constant."""
        nats = 0.5 * ((parameter - centre) / deviation).square().sum()
        return cls(parameter, nats, torch.ones_like(parameter) * deviation**-2)


def placed(matrix: Tensor, among: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], Tensor]:
    """A curvature for any parameters, from one `among` some."""
    places = dict(zip(map(id, among), torch.arange(len(matrix)).split([p.numel() for p in among]), strict=True))

    def curvature(parameters: Sequence[Tensor]) -> Tensor:
        index = torch.cat([places.get(id(p), torch.full((p.numel(),), len(matrix))) for p in parameters])
        return torch.nn.functional.pad(matrix, (0, 1, 0, 1))[index][:, index]

    return curvature


def added(objectives: Sequence[Objective], weight: float = 1.0) -> Objective:
    """Their sum, times a weight."""

    def curvature(parameters: Sequence[Tensor]) -> Tensor:
        return weight * torch.stack([each.curvature(parameters) for each in objectives if each.curvature]).sum(0)

    loss = weight * torch.stack([each.loss for each in objectives]).sum()
    resolution = weight * max(each._resolution for each in objectives)
    return Objective(loss, curvature if all(each.curvature for each in objectives) else None, resolution)


def penalised(objective: Objective, penalties: Iterable[Penalty]) -> Objective:
    terms = list(penalties)

    def curvature(parameters: Sequence[Tensor]) -> Tensor:
        assert objective.curvature is not None
        total, sizes = objective.curvature(parameters).clone(), [parameter.numel() for parameter in parameters]
        starts = dict(zip(map(id, parameters), itertools.accumulate(sizes, initial=0), strict=False))
        for term in terms:
            if (start := starts.get(id(term.parameter))) is not None:
                block = total[start:, start:][: term.parameter.numel(), : term.parameter.numel()]
                block = block.diagonal() if term.curvature.shape == term.parameter.shape else block
                block += term.curvature.reshape(block.shape)
        return total

    loss = objective.loss + sum(term.nats for term in terms)
    return Objective(loss, objective.curvature and curvature, objective._resolution)
