"""A small GP's likelihood at many values of its hyperparameters at once.

With a few hundred rows, one evaluation is mostly Python's overhead. Here the features come from `vmap`, and the
kernel's cell-by-cell stage broadcasts over a stack of tables.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.derivatives import call_with
from torchmlpr.core.linalg import has_sound_pivots
from torchmlpr.kernels import Constant, Kernel, Linear, Product, Sum
from torchmlpr.kernels.base import leaves_of
from torchmlpr.kernels.expressions import NAMED
from torchmlpr.models import GPRegressor
from torchmlpr.models.hyperpriors import HyperPosterior

_MOST_ROWS = 400
_CELLS = 2**17  # of one stack, which should stay in the processor's cache
EMBEDDED = 256  # draws whose features are made in one call


def can_stack(posterior: HyperPosterior) -> bool:
    model = posterior.model
    return (
        isinstance(model, GPRegressor)
        and len(model._x) <= _MOST_ROWS
        and bool(posterior.free)
        and all(type(k) in (Sum, Product, *NAMED.values()) for k in model.modules() if isinstance(k, Kernel))
        and not (len(model.targets) > 1 and model._y_variance.any())
    )


def log_likelihoods(posterior: HyperPosterior, points: Tensor) -> Tensor:
    """For standardised points (S, d). It is NaN where the model must be asked itself, as when jitter is needed."""
    if not can_stack(posterior):
        return points.new_full((len(points),), math.nan)
    return torch.cat([_evaluate(posterior, posterior.model, batch) for batch in points.split(EMBEDDED)])


def _evaluate(posterior: HyperPosterior, model: Any, points: Tensor) -> Tensor:
    pieces = (posterior.centre + posterior.deviation * points).split([s.parameter.numel() for s in posterior.free], 1)
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    values = {
        names[id(slot.parameter)]: piece.reshape(len(points), *slot.parameter.shape)
        for slot, piece in zip(posterior.free, pieces, strict=True)
    }

    def prepare() -> tuple[Tensor, ...]:
        problem = model._live_problem()
        return problem.targets, problem.noise[:, 0], problem.scale.log().sum(), *problem.embed().features

    targets, noise, log_scales, *features = torch.vmap(lambda own: call_with(model, own, prepare))(values)
    (_, n, outputs), parts = targets.shape, []
    for start in range(0, len(points), size := max(_CELLS // n**2, 1)):
        some, leaves = slice(start, start + size), leaves_of(model.kernel)
        tables = (_table(leaf, own[some]) for leaf, own in zip(leaves, features, strict=True))
        scalars = {name: value[some].reshape(-1, 1, 1) for name, value in values.items() if value[0].numel() == 1}
        matrices = call_with(model, scalars, lambda tables=tables: model.kernel._combine(tables))  # type: ignore[misc]
        matrices = matrices.expand(len(noise[some]), n, n).contiguous()
        diagonals = matrices.diagonal(dim1=1, dim2=2).add_(noise[some])
        lower, failed = torch.linalg.cholesky_ex(matrices.mT)
        pivots = lower.diagonal(dim1=1, dim2=2)
        sound = (failed == 0) & has_sound_pivots(lower, diagonals)
        squares = torch.linalg.solve_triangular(lower, targets[some], upper=False).square().sum((1, 2))
        parts.append((-squares / 2 - outputs * pivots.log().sum(1)).where(sound, math.nan))
    return torch.cat(parts) - n * (log_scales + outputs * math.log(2 * math.pi) / 2) + model._log_jacobian()


def _table(leaf: Kernel, features: Tensor) -> Tensor:
    """What `_pairs` gives among the rows, with `_own_pairs` on the diagonal, for features (S, n, k)."""
    if isinstance(leaf, Linear):
        return features @ features.mT
    if isinstance(leaf, Constant):
        return features.new_full((features.shape[1],) * 2, leaf._between_rows).fill_diagonal_(1)
    table = features.new_zeros(*features.shape[:2], features.shape[1])
    for column in features.permute(2, 0, 1).contiguous():
        gaps = column[:, :, None] - column[:, None]
        table.addcmul_(gaps, gaps)
    return table
