"""What a GPLVM does for its optimiser: the size of each parameter's step, and moves that no gradient would find."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchmlpr.core.parameters import slot_of, slots
from torchmlpr.inference.latent import exact
from torchmlpr.inference.latent.mapping import embed
from torchmlpr.kernels import RBF, Kernel, Matern, RationalQuadratic
from torchmlpr.models.latent.spectrum import Spectrum
from torchmlpr.training.lbfgs import Preconditioner

if TYPE_CHECKING:
    from torchmlpr.models.latent.gplvm import GPLVM

_NUDGE = 1e-3
_PROBES = 16
# The mapping follows a point that moves, so its curvature is well below that at a fixed mapping. Longer steps for
# the points also let them sort themselves before the noise has fallen, which ends at a lower loss.
_YIELDING = 0.1
_STEPS_BETWEEN_LEAPS = {"exact": 15, "variational": 50}


@torch.no_grad()
def preconditioner(model: "GPLVM") -> Preconditioner:
    """Each gradient over a guess at that parameter's own curvature. For a hyperparameter, half the number of cells."""
    table = model.table
    if model._variational:
        precision = 1 / _variances(model)
        curvatures: dict[int, Any] = {
            id(model.raw_latent): precision,
            id(model.raw_log_latent_variance): 0.5,
            id(model.raw_inducing_points): _YIELDING * precision.sum(0) / len(model.raw_inducing_points),
        }
    else:
        pull = _squared_slopes(model.kernel, model._points) * table.cells / table.height / model.noise_variance
        curvatures = {id(model.raw_latent): 1 + _YIELDING * pull}
    for slot in slots(model):
        if slot.excess().any():
            curvatures[id(slot.parameter)] = table.cells / 2 + model._limit_stiffness() * (slot.excess() != 0)
    return lambda parameter, gradient: gradient / curvatures.get(id(parameter), table.cells / 2)


def _variances(model: "GPLVM") -> Tensor:
    return slot_of(model, "log_latent_variance").value.exp()


def _squared_slopes(kernel: Kernel, z: Tensor) -> Tensor:
    """The prior's mean of (∂f/∂z)² along each dimension, (q,), by differences so that any kernel will do."""
    here, q = z[:: math.ceil(len(z) / _PROBES)], z.shape[1]
    a, b = (embed(kernel, (here[:, None] + nudge * torch.eye(q).to(z)).flatten(0, 1)) for nudge in (0.0, _NUDGE))
    change = a.cross(a) + b.cross(b) - 2 * a.cross(b)
    return (change.diagonal().view(len(here), q).mean(0) / _NUDGE**2).clamp_min(0)


@torch.no_grad()
def leap(model: "GPLVM", step: int) -> bool:
    method = "variational" if model._variational else "exact"
    if step % _STEPS_BETWEEN_LEAPS[method] or not model.raw_latent.requires_grad:
        return False
    if model._variational:
        return _match_prior(model)
    places = exact.better_places(model.kernel, model.noise_variance, model._points, model.table.rows)
    if moved := bool((places != torch.arange(len(places), device=places.device)).any()):
        slot_of(model, "latent").store(model._points[places])
    return moved


def _match_prior(model: "GPLVM") -> bool:
    """Shifting or stretching points and lengthscales together changes only the divergence, whose least is known."""
    if not _may_rescale(model):
        return False
    kernel: Any = model.kernel
    centre = model._points.mean(0)
    squares = ((model._points - centre).square() + _variances(model)).mean(0)
    size = (squares if kernel.ard else squares.mean()).sqrt()
    slot_of(model, "latent").store((model._points - centre) / size)
    slot_of(model, "inducing_points").store((slot_of(model, "inducing_points").value - centre) / size)
    slot_of(model, "log_latent_variance").store(slot_of(model, "log_latent_variance").value - 2 * size.log())
    kernel.log_lengthscale -= size.log()
    return True


@torch.no_grad()
def tidy(model: "GPLVM") -> None:
    """Order the dimensions by relevance.

    Exact points also turn to their principal axes and get one lengthscale, so that distances among them are those
    that the kernel sees.
    """
    if not _may_rescale(model):
        return
    kernel: Any = model.kernel
    slot = slot_of(kernel, "lengthscale")
    typical = slot.typical
    if model._variational:
        order = model.relevance.argsort(descending=True, stable=True).to(model._points.device)
        for name in ("latent", "inducing_points", "log_latent_variance"):
            slot_of(model, name).store(slot_of(model, name).value[:, order])
        lengthscale, typical = (each[order] if kernel.ard else each for each in (kernel.lengthscale, typical))
    else:
        z = (model._points - model._points.mean(0)) / kernel.lengthscale
        z = z @ Spectrum.of(z).axes(model.n_components)
        lengthscale = z.square().mean().rsqrt().expand_as(kernel.lengthscale)
        slot_of(model, "latent").store(z * lengthscale)
    slot.typical = typical
    slot.store(lengthscale)


def _may_rescale(model: "GPLVM") -> bool:
    kernel: Any = model.kernel
    plain = type(kernel) in (RBF, Matern, RationalQuadratic) and kernel.dims is None
    moved = [model.raw_latent, model.raw_inducing_points, model.raw_log_latent_variance]
    return plain and all(parameter.requires_grad for parameter in [*moved, kernel.log_lengthscale])
