"""What a GPLVM does for its optimiser: the size of each parameter's step, and moves that no gradient would find."""

import math
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.parameters import slot_of, slots
from torchmlpr.inference.latent import exact
from torchmlpr.inference.latent.mapping import embed
from torchmlpr.kernels import RBF, Kernel, Matern, RationalQuadratic
from torchmlpr.models.latent.spectrum import Spectrum
from torchmlpr.training.lbfgs import Preconditioner

_NUDGE = 1e-3
_PROBES = 16
# The mapping follows a point that moves, so its curvature is well below that at a fixed mapping. Longer steps for
# the points also let them sort themselves before the noise has fallen, which ends at a lower loss.
_YIELDING = 0.1
_STEPS_BETWEEN_LEAPS = {"exact": 15, "variational": 50}


class LatentMoves:
    """For a GPLVM as it is now. Latent points have a variance if it is `variational`."""

    def __init__(self, model: Any, *, variational: bool) -> None:
        self._model, self._kernel, self._variational = model, model.kernel, variational
        self._slots = [slot_of(model, name) for name in ("latent", "inducing_points", "log_latent_variance")]
        self._latent, self._inducing, self._log_variance = self._slots

    @torch.no_grad()
    def preconditioner(self, stiffness: float) -> Preconditioner:
        """Each gradient over a guess at its parameter's curvature. For a hyperparameter, half the number of cells."""
        model, table = self._model, self._model.table
        if self._variational:
            precision = 1 / self._log_variance.value.exp()
            inducing = _YIELDING * precision.sum(0) / len(self._inducing.parameter)
            guesses: list[Any] = [precision, inducing, 0.5]
        else:
            pull = _squared_slopes(self._kernel, self._latent.value) * table.cells / table.height / model.noise_variance
            guesses = [1 + _YIELDING * pull]
        curvatures = {id(slot.parameter): guess for slot, guess in zip(self._slots, guesses, strict=False)}
        for slot in slots(model):
            if slot.excess().any():
                curvatures[id(slot.parameter)] = table.cells / 2 + stiffness * (slot.excess() != 0)
        return lambda parameter, gradient: gradient / curvatures.get(id(parameter), table.cells / 2)

    @torch.no_grad()
    def leap(self, step: int) -> bool:
        """Every so many steps, move the points to better places. Returns whether any moved."""
        if step % _STEPS_BETWEEN_LEAPS["variational" if self._variational else "exact"] or not self._latent.is_free:
            return False
        if self._variational:
            return self._match_prior()
        z = self._latent.value
        places = exact.better_places(self._kernel, self._model.noise_variance, z, self._model.table.rows)
        if moved := bool((places != torch.arange(len(places), device=places.device)).any()):
            self._latent.store(z[places])
        return moved

    def _match_prior(self) -> bool:
        """Shifting or stretching points and lengthscales together changes only the divergence, whose least is known."""
        if not self._may_rescale():
            return False
        centre = self._latent.value.mean(0)
        squares = ((self._latent.value - centre).square() + self._log_variance.value.exp()).mean(0)
        size = (squares if self._kernel.ard else squares.mean()).sqrt()
        for points in (self._latent, self._inducing):
            points.store((points.value - centre) / size)
        self._log_variance.store(self._log_variance.value - 2 * size.log())
        self._kernel.log_lengthscale -= size.log()
        return True

    @torch.no_grad()
    def tidy(self) -> None:
        """Order the dimensions by relevance.

        Exact points also turn to their principal axes and get one lengthscale, so that distances among them are those
        that the kernel sees.
        """
        if not self._may_rescale():
            return
        lengthscale, z = slot_of(self._kernel, "lengthscale"), self._latent.value
        if not self._variational:
            z = (z - z.mean(0)) / lengthscale.value
            z = z @ Spectrum.of(z).axes(z.shape[1])
            lengthscale.store(common := z.square().mean().rsqrt().expand_as(lengthscale.value))
            return self._latent.store(z * common)
        order = self._model.relevance.argsort(descending=True, stable=True).to(z.device)
        for slot in self._slots:
            slot.store(slot.value[:, order])
        if self._kernel.ard:
            lengthscale.typical = lengthscale.typical[order]
            lengthscale.store(lengthscale.value[order])

    def _may_rescale(self) -> bool:
        plain = type(self._kernel) in (RBF, Matern, RationalQuadratic) and self._kernel.dims is None
        return plain and all(slot.is_free for slot in [*self._slots, slot_of(self._kernel, "lengthscale")])


def _squared_slopes(kernel: Kernel, z: Tensor) -> Tensor:
    """The prior's mean of (∂f/∂z)² along each dimension, (q,), by differences so that any kernel will do."""
    here, q = z[:: math.ceil(len(z) / _PROBES)], z.shape[1]
    a, b = (embed(kernel, (here[:, None] + nudge * torch.eye(q).to(z)).flatten(0, 1)) for nudge in (0.0, _NUDGE))
    change = a.cross(a) + b.cross(b) - 2 * a.cross(b)
    return (change.diagonal().view(len(here), q).mean(0) / _NUDGE**2).clamp_min(0)
