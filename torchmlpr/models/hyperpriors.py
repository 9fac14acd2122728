"""The proper, unit-free priors under which hyperparameters are integrated out. docs/evidence.md states them.

Each is normal in the stored parameter, so log-normal for a positive one, and is centred on the value that the
data's scale suggests. A starting value that the user passed does not move it.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.objective import Objective, Penalty, penalised
from torchmlpr.core.parameters import slots
from torchmlpr.core.slots import RealSlot, Slot
from torchmlpr.kernels import Periodic, Sum
from torchmlpr.kernels.expressions import write
from torchmlpr.models.laplace import Mode, log_standard_normal
from torchmlpr.training.vectors import assign

# Standard deviations of natural logarithms. Noise has the widest, since simulations are exact to many digits.
VARIANCE_DEVIATION, _NOISE_DEVIATION, _OTHER_DEVIATION = 3.0, 4.0, 2.0
_NOISE_SHARE = 0.1  # of the target's variance
LEVEL_DEVIATION = 10.0  # in spreads of the target, as for the intercept of `BayesLinear`
_MOST_IMAGES = 6


class HyperPosterior(nn.Module):
    """Minus the log of likelihood × prior, as a function of a model's free hyperparameters, for the Trainer."""

    centre: Tensor
    deviation: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        _suggest_afresh(model)
        self.model = model
        self.free = [slot for slot in slots(model) if slot.is_free and slot.parameter.numel()]
        priors = [_prior(slot, model) for slot in self.free]
        for index, name in enumerate(("centre", "deviation")):
            parts = (torch.zeros_like(s.parameter) + prior[index] for s, prior in zip(self.free, priors, strict=True))
            self.register_buffer(name, torch.cat([model._x.new_zeros(0), *(part.reshape(-1) for part in parts)]))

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


def _suggest_afresh(model: Any) -> None:
    """Renew what the data suggest, so that it depends neither on earlier fits nor on a term's place in its sum."""
    values = [(slot, slot.value.clone()) for slot in slots(model)]
    kernel = getattr(model, "kernel", None)
    if isinstance(kernel, Sum):
        try:
            for term in kernel:
                model._modules["kernel"] = term
                model._start(reset=True)
        finally:
            model._modules["kernel"] = kernel
    else:
        model._start(reset=True)
    for slot, value in values:
        slot.store(value)


def _prior(slot: Slot, model: Any) -> tuple[Tensor | float, Tensor | float]:
    """The centre and the standard deviation of the stored parameter."""
    name, module = slot.name, slot.module
    typical = slot.typical
    if isinstance(slot, RealSlot):
        if name == "constant":
            return 0.0, LEVEL_DEVIATION
        return -typical / slot.unit, 1.0  # slopes centre on 0, not on least squares
    if name == "noise_variance":
        if hasattr(model, "weight_variance"):  # its own suggestion is the residual variance, which has seen the fit
            typical = _NOISE_SHARE * model._measured[1, model.features.count :].square().squeeze()
        return typical.log(), _NOISE_DEVIATION
    if name == "period" and isinstance(module, Periodic) and module._columns == model._input_columns:
        return _period_prior(module._select(model._inputs, model._input_columns)[0])
    return typical.log(), VARIANCE_DEVIATION if name.endswith("variance") or name == "offset" else _OTHER_DEVIATION


def _period_prior(x: Tensor) -> tuple[Tensor, Tensor]:
    """Spread from two steps to the whole span. Centring on the periodogram's peak would use the targets twice."""
    ends = []
    for column in x.T:
        values = column.unique()
        span = float(values[-1] - values[0]) or 1.0
        ends.append((math.log(2 * span / len(values)), math.log(span)))
    low, high = x.new_tensor(ends).T
    return (low + high) / 2, ((high - low) / 3).clamp_min(1)
