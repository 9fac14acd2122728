"""The likelihood's factor for each training row, as expectation propagation and the loss read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from torchmlpr.core.derivatives import jacobian, with_gradients
from torchmlpr.core.errors import Note
from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.core.objective import Objective, placed
from torchmlpr.inference.problem import Moments
from torchmlpr.inference.propagation import APPROXIMATE, Settled
from torchmlpr.likelihoods import Likelihood
from torchmlpr.likelihoods.quadrature import Tilted
from torchmlpr.likelihoods.starting import Working
from torchmlpr.likelihoods.varying import tilted_with_noise
from torchmlpr.models.observations import Observations

_FIRST_ORDER_ONLY = "With this likelihood the loss has no second derivatives. Leave create_graph out."


@dataclass(frozen=True)
class Factors:
    """`y` (n, p) is on the likelihood's own scale, and `given` has the rows' further values, (n, 1) or (n, p)."""

    likelihood: Likelihood
    y: Tensor
    given: Mapping[str, Tensor]

    @classmethod
    def of(cls, likelihood: Likelihood, data: Observations, scale: Tensor | None = None) -> "Factors":
        """`scale` (p,) multiplies the standard deviation of noise that is added to f."""
        given = dict(data.given)
        if "noise_factor" in likelihood._takes:
            given["y_variance"] = likelihood._transform.variance(data.y, data.y_variance)
            given["noise_factor"] = (data.y.new_ones(1) if scale is None else scale.square()).expand(len(data.y), -1)
        return cls(likelihood, likelihood._modelled(data.y), given)

    def take(self, rows: Tensor | slice) -> "Factors":
        return replace(self, y=self.y[rows], given={name: values[rows] for name, values in self.given.items()})

    @property
    def _plausible_y(self) -> Tensor:
        """A limit that all observed values satisfy, such as "at most 9999", is drawn in to them. It sets no scale."""
        if (sides := self.given.get("censored")) is None or (sides != 0).all(0).any():
            return self.y
        low, high = self.y.where(sides == 0, torch.inf).amin(0), self.y.where(sides == 0, -torch.inf).amax(0)
        return torch.where(sides > 0, self.y.maximum(low), self.y.minimum(high))

    def start(self, *, reset: bool) -> Working:
        """Start the likelihood's hyperparameters, and return `working()`."""
        self.likelihood._start(self._plausible_y, reset=reset, **self.given)
        return self.working()

    @torch.no_grad()
    def working(self) -> Working:
        return self.likelihood._working(self._plausible_y, **self.given)

    def tilted(self, cavity: Moments) -> Tilted:
        """A cavity with twice as many columns as y is also that of the noise's log variance."""
        if cavity.mean.shape[1] > self.y.shape[1]:
            return tilted_with_noise(self.likelihood, self.y, *cavity, **self.given)
        return self.likelihood._tilted(self.y, *cavity, **self.given)

    def objective(self, cavity: Moments, model: nn.Module, own: Sequence[Tensor]) -> Objective:
        """−Σ log E p(y | f) under these cavities, which depends only on its `own` among the model's parameters.

        The curvature is the sum of the outer products of the rows' gradients.
        """
        free = [each for each in own if each.requires_grad and torch.is_grad_enabled()]
        sizes = [each.numel() for each in free]
        total, gradient, products = self.y.new_zeros(()), self.y.new_zeros(sum(sizes)), self.y.new_zeros(())
        for start in range(0, len(self.y), TILE_ROWS):
            rows = slice(start, start + TILE_ROWS)
            values = self.take(rows).tilted(Moments(cavity.mean[rows], cavity.variance[rows])).value.flatten()
            scores = jacobian(values, free).detach() if free else values.new_zeros(0, len(values))
            total, gradient, products = (
                total - values.detach().sum(),
                gradient - scores.sum(1),
                products + scores @ scores.T,
            )
        found = dict(zip(map(id, free), gradient.split(sizes), strict=True))
        every = [*free, *(each for each in model.parameters() if each.requires_grad and id(each) not in found)]
        gradients = [found[id(p)].view_as(p) if id(p) in found else torch.zeros_like(p) for p in every]
        return Objective(with_gradients(total, every, gradients, refusal=_FIRST_ORDER_ONLY), placed(products, free))

    @torch.no_grad()
    def gain_over_no_inputs(self, cavity: Moments) -> float:
        """The leave-one-out log probability, less that if every row's f had the same mean."""
        (mean, variance), counted = cavity, self.likelihood._counted(self.y)
        weights = torch.ones_like(mean) if counted is None else counted.to(mean)
        overall = Moments(((weights * mean).sum(0) / weights.sum(0).clamp_min(1)).expand_as(mean), variance)
        return float(self.tilted(cavity).value.sum() - self.tilted(overall).value.sum())


def notes_on(settled: Sequence[Settled], remedy: str) -> list[Note]:
    unsettled = Note("unsettled", f"The approximation did not settle. {remedy}", worrying=True)
    return [APPROXIMATE] + [unsettled] * (not all(each.converged for each in settled))
