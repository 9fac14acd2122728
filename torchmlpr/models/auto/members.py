"""The Gaussian processes that the automatic models combine, and their priors."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from torchmlpr.core.objective import Objective, Penalty, penalised
from torchmlpr.core.parameters import slots
from torchmlpr.inference.problem import Moments
from torchmlpr.kernels import RBF, Kernel, Linear, Matern, Sum, White
from torchmlpr.models.auto.kernels import Additive, EachRamp, Steps, Units
from torchmlpr.models.auto.layout import Layout
from torchmlpr.models.base import Model
from torchmlpr.models.gp import pooling
from torchmlpr.models.gp.base import ProcessModel
from torchmlpr.models.gp.classifier import GPClassifier
from torchmlpr.models.gp.model import GPRegressor
from torchmlpr.models.gp.posterior import Posterior
from torchmlpr.models.gp.process import Process
from torchmlpr.models.hyperpriors import weak_priors

_MOST_LENGTHSCALES = 2000  # more columns share one
# Each member takes less care than a lone model would, since they choose different neighbours and are averaged.
_FOR_VECCHIA = {"max_rows": 8000, "prediction_neighbours": 96}
_CLASS_BINS = 4  # a label says less than a measurement, so the curves and surfaces for classes are simpler
_SIGNAL_ROWS = 1000
_RAMP_DEVIATION = 0.7  # of a ramp's log lengthscale from that of its column
_WIDTHS = {"lengthscale": 0.4, "variance": 0.8}  # of the prior that draws those of the columns together


class Kind(NamedTuple):
    expects: str
    uses_ramps: bool = False


KINDS = {
    "steps": Kind("sharp changes and interactions, as trees find them", uses_ramps=True),
    "smooth": Kind("a smooth surface around a simple trend"),
    "additive": Kind("one curve for each column, with weak interactions", uses_ramps=True),
    "plain": Kind("a very smooth surface over the untransformed columns"),
    "robust": Kind("a smooth surface, from which a few rows lie far off"),
}


def kernel_for(name: str, layout: Layout, *, for_classes: bool = False, row_effects: bool = False) -> Kernel:
    """`row_effects` gives each row a level of its own, for a likelihood without a hyperparameter for its noise."""
    dims, ard = layout.inputs, len(layout.inputs) <= _MOST_LENGTHSCALES
    line = Linear(ard=False, standardize=True, dims=dims)
    match name:
        case "steps":
            terms: list[Kernel] = [Steps(ard=ard, dims=dims), line]
        case "additive" if for_classes:
            terms = [Additive(bins=_CLASS_BINS, ard=ard, dims=dims), line, Matern(1.5, ard=False, dims=dims)]
        case "smooth" if for_classes:
            terms = [RBF(ard=ard, dims=dims), Additive(bins=_CLASS_BINS, ard=False, dims=dims)]
        case "additive":
            terms = [Additive(ard=ard, dims=dims), line, Matern(1.5, ard=False, dims=dims)]
        case "plain":
            surface = Matern(2.5, ard=ard, dims=layout.untransformed)
            terms = [surface] if layout.is_wide else [surface, line]
        case _:
            terms = [Matern(1.5, ard=ard, dims=dims), line]
    if layout.gappy:  # that a cell is empty may itself say something
        terms.append(Linear(ard=False, dims=layout.indicators))
    if layout.unit is not None:
        terms.append(Units(dims=[layout.unit, *layout.sloped]))
    return Sum([*terms, White()] if row_effects else terms)


class Member(ProcessModel):
    """Its kernel's hyperparameters have a hierarchical prior: the columns' values are drawn towards a common one."""

    # Of the prior on the mean of a kernel's logarithms.
    _deviations: ClassVar[dict[str, float]] = {"lengthscale": 1.5, "variance": 2.0}

    def _assemble(self, *parts: Any) -> None:
        super()._assemble(*parts)
        self.rows.for_vecchia = _FOR_VECCHIA

    def _penalties(self) -> Iterator[Penalty]:
        yield from Model._penalties(self)
        own = [slot for slot in slots(self.kernel) if slot.is_free and slot.parameter.numel()]
        for slot in own:
            count, typical = slot.parameter.numel(), slot.typical.log()
            if isinstance(slot.module, EachRamp) and slot.name == "lengthscale":
                yield Penalty.normal(slot.parameter, typical, _RAMP_DEVIATION)
                continue
            yield Penalty.normal(slot.parameter, typical, self._deviations[slot.name] * count**0.5)
            if count > 1 and not isinstance(slot.module, Units):
                yield pooling.towards_common(slot.parameter, typical, _WIDTHS[slot.name])
        known = {id(slot.parameter) for slot in own}
        yield from (each for each in weak_priors(Process.of(self)) if id(each.parameter) not in known)

    def solved(self, *, differentiable: bool = False) -> Posterior:
        return (Posterior.with_graph if differentiable else Posterior.of)(Process.of(self))

    def left_out(self, rows: Tensor) -> Moments:
        """f at these training rows, each given all the others."""
        if (posterior := self.solved()).with_sites:
            return posterior.with_sites.cavities(rows)
        mean, variance = posterior.leave_one_out(rows)
        return Moments(mean, (variance - self.noise_level - self.rows.y_variance[rows]).clamp_min(0))

    @property
    def noise_level(self) -> Any:
        return self.likelihood.noise_variance.detach() if Process.of(self).has_noise else 0.0

    @torch.enable_grad()
    def effective_count(self) -> float:
        """How many hyperparameters the data have set, rather than the priors: tr((H + prior's H)⁻¹ H)."""
        free, objective = [each for each in self.parameters() if each.requires_grad], self._objective()
        assert objective.curvature is not None
        from_data = objective.curvature(free).detach()
        curvature = penalised(Objective(objective.loss, lambda _: from_data), self._penalties()).curvature
        assert curvature is not None
        return torch.linalg.solve(curvature(free).detach(), from_data).trace().clamp(0, len(from_data)).item()

    def left_out_score(self) -> float:
        """For a member with sites: the sum of the rows' log probabilities, each given all the others."""
        posterior = self.solved()
        assert posterior.with_sites is not None
        return posterior.process.factors.tilted(posterior.with_sites.settled.cavity).value.sum().item()

    def finds_signal(self) -> bool:
        """Whether left-out rows are predicted better with their inputs than without, by more than a nat."""
        if (posterior := self.solved()).with_sites:
            return posterior.process.factors.gain_over_no_inputs(posterior.with_sites.settled.cavity) > 1
        y = self.rows.y[rows := self.rows.evenly_spaced(_SIGNAL_ROWS)]
        return bool(len(y) / 2 * (y.var() / (y - self.left_out(rows).mean).square().mean()).log() > 1)

    @torch.enable_grad()
    def slopes(self, points: Tensor) -> Tensor:
        """The gradient of the posterior mean at each of (k, d) points, for each function in turn."""
        mean = self.solved().marginals(points := points.detach().requires_grad_()).mean
        if not mean.requires_grad:  # all columns are categories
            return torch.zeros_like(points)
        return torch.cat([torch.autograd.grad(each.sum(), points, retain_graph=True)[0] for each in mean.T])


class MemberRegressor(Member, GPRegressor):
    pass


class MemberClassifier(Member, GPClassifier):
    # Log odds are far larger where the classes separate well than where they overlap.
    _deviations: ClassVar[dict[str, float]] = {"lengthscale": 1.5, "variance": 3.5}
