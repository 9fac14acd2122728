"""The proper, unit-free priors under which hyperparameters are integrated out. docs/evidence.md states them.

Each is normal in the stored parameter, so log-normal for a positive one, and is centred on the value that the
data's scale suggests. A starting value that the user passed does not move it.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchmlpr.core.objective import Objective, Penalty, penalised
from torchmlpr.core.parameters import slots
from torchmlpr.core.slots import BetweenSlot, RealSlot, Slot
from torchmlpr.kernels import Sum
from torchmlpr.kernels.expressions import write
from torchmlpr.likelihoods import Likelihood
from torchmlpr.likelihoods.family import Family
from torchmlpr.models.laplace import Mode, log_standard_normal
from torchmlpr.training.vectors import assign

# Standard deviations of natural logarithms. Noise has the widest, since simulations are exact to many digits.
VARIANCE_DEVIATION, _NOISE_DEVIATION, _OTHER_DEVIATION = 3.0, 4.0, 2.0
LEVEL_DEVIATION = 10.0  # in spreads of the target, as for the intercept of `BayesLinear`
_MOST_IMAGES = 6


class Hyperprior(NamedTuple):
    """A normal prior on a stored parameter."""

    centre: Tensor | float
    deviation: Tensor | float

    @classmethod
    def usual(cls, slot: Slot) -> "Hyperprior":
        if isinstance(slot, RealSlot):  # slopes centre on 0, not on least squares
            is_level = slot.name == "constant" or isinstance(slot.module, Likelihood)
            return cls(0.0, LEVEL_DEVIATION) if is_level else cls(-slot.typical / slot.unit, 1.0)
        if isinstance(slot, BetweenSlot):
            return cls(slot.encoded(slot.typical), _OTHER_DEVIATION)
        if slot.name == "noise_variance" or isinstance(slot.module, Family):  # whose others all set the noise's size
            return cls(slot.typical.log(), _NOISE_DEVIATION)
        is_variance = slot.name.endswith("variance") or slot.name == "offset"
        return cls(slot.typical.log(), VARIANCE_DEVIATION if is_variance else _OTHER_DEVIATION)


def weak_priors(model: Any) -> Iterator[Penalty]:
    """These priors as penalties on the free hyperparameters, for a fit that could otherwise run off to infinity."""
    return (Penalty.normal(slot.parameter, *model._hyperprior(slot)) for slot in slots(model) if slot.is_free)


class HyperPosterior(nn.Module):
    """Minus the log of likelihood × prior, as a function of a model's free hyperparameters, for the Trainer."""

    centre: Tensor
    deviation: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        values = [(slot, slot.value.clone()) for slot in slots(model)]
        model._suggest_afresh()
        for slot, value in values:
            slot.store(value)
        self.model = model
        self.free = [slot for slot in slots(model) if slot.is_free and slot.parameter.numel()]
        priors = [model._hyperprior(slot) for slot in self.free]
        for index, name in enumerate(("centre", "deviation")):
            parts = (torch.zeros_like(s.parameter) + prior[index] for s, prior in zip(self.free, priors, strict=True))
            self.register_buffer(name, torch.cat([model.rows.x.new_zeros(0), *(part.reshape(-1) for part in parts)]))

    @property
    def standardised(self) -> Tensor:
        """The free hyperparameters as one vector, whose prior is standard normal."""
        flat = torch.cat([self.centre[:0], *(slot.parameter.reshape(-1) for slot in self.free)])
        return (flat - self.centre) / self.deviation

    def move_to(self, standardised: Tensor) -> None:
        assign(self.centre + self.deviation * standardised, [slot.parameter for slot in self.free])

    def mirror_images(self) -> Iterator[Tensor]:
        """The standardised vector with like terms of the kernel's sum exchanged, which is just as probable."""
        kernel, here = getattr(self.model, "kernel", None), self.standardised.detach()
        places = torch.arange(len(here)).split([slot.parameter.numel() for slot in self.free])
        place_of = {id(slot.parameter): place for slot, place in zip(self.free, places, strict=True)}
        alike: dict[tuple[str, int], list[Tensor]] = {}
        for term in kernel if isinstance(kernel, Sum) else ():
            if own := [place_of[id(p)] for p in term.parameters() if id(p) in place_of]:
                alike.setdefault((write(term, None), sum(map(len, own))), []).append(torch.cat(own))
        groups = list(alike.values())
        for orders in itertools.islice(itertools.product(*map(itertools.permutations, groups)), 1, _MOST_IMAGES):
            image = here.clone()
            for group, order in zip(groups, orders, strict=True):
                image[torch.cat(group)] = here[torch.cat(order)]
            yield image

    def loss(self) -> Tensor:
        return self.objective().loss

    def objective(self) -> Objective:
        sizes = [slot.parameter.numel() for slot in self.free]
        priors = zip(self.free, self.centre.split(sizes), self.deviation.split(sizes), strict=True)
        return penalised(
            self.model._objective(),
            (Penalty.normal(s.parameter, mean.view_as(s.parameter), sd.view_as(s.parameter)) for s, mean, sd in priors),
        )

    def expansion(self) -> tuple[float, Tensor]:
        """The log likelihood here, and the model's stand-in for the loss's Hessian in the standardised vector."""
        with torch.enable_grad():
            objective = self.objective()
            assert objective.curvature is not None
            curvature = objective.curvature([slot.parameter for slot in self.free]).detach()
        log_likelihood = 0.5 * self.standardised.square().sum() - objective.loss
        return log_likelihood.item(), curvature * self.deviation * self.deviation[:, None]

    def laplace(self) -> tuple[float, float]:
        """At the mode: the log evidence by Laplace's approximation, and the log likelihood."""
        (log_likelihood, curvature), here = self.expansion(), self.standardised.detach().double()
        log_joint = log_likelihood + log_standard_normal(here).item()
        # The prior alone curves by 1, so anything less is rounding.
        return Mode.at(here, curvature.double(), log_joint, least=1).log_mass, log_likelihood
