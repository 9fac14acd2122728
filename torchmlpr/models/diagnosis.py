"""Checks on a fitted model: limits reached, no signal found, structure missed."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import Note
from torchmlpr.core.parameters import named_entries, slots
from torchmlpr.core.scale import is_constant, spread
from torchmlpr.core.slots import Slot
from torchmlpr.core.text import listing
from torchmlpr.inference.problem import ALL, Posterior
from torchmlpr.kernels.distance import squared_distances
from torchmlpr.models import pooling

_SURPRISING = 4.0  # standard errors, so that chance alone rarely triggers a second attempt
_MANY, _VALUES_PER_HYPERPARAMETER = 10, 3
_FEWEST_VALUES = 20
_NEGLIGIBLE = 1e-3  # as a share of the target's variation: residuals this small are an interpolation's
_MOST_NEIGHBOUR_QUERIES = 1024
_SPACINGS = 4.0  # a second attempt starts with lengthscales of this many gaps between neighbours


def limit_notes(model: nn.Module) -> Iterator[Note]:
    for slot, names in named_entries(model):
        for name, excess in zip(names, slot.excess().reshape(-1).tolist(), strict=True):
            if excess:
                meaning, worrying = _meaning_of_limit(slot, high=excess > 0)
                yield Note(
                    "at_limit", f"{name} is at its {'upper' if excess > 0 else 'lower'} limit: {meaning}", worrying
                )


def _meaning_of_limit(slot: Slot, *, high: bool) -> tuple[str, bool]:
    return {
        ("noise_variance", False): ("the model passes through every training row, as suits data without noise.", False),
        ("lengthscale", True): ("the target does not change along that column.", False),
        ("lengthscale", False): ("the kernel acts as noise there. Check the column, or try restarts.", True),
        ("variance", False): ("that part of the kernel has no effect.", False),
        ("variance", True): ('the data may follow a trend. Try mean="linear" or a polynomial term.', True),
        ("alpha", True): ("the kernel has become an RBF.", False),
        ("offset", False): ("the polynomial has only its highest power.", False),
    }.get((slot.name, high), ("give it a starting value, or hold it with fix().", True))


def target_notes(rows: float, constant: Tensor, targets: tuple[str, ...]) -> list[Note]:
    """Whether there is anything to learn at all."""
    if rows < 3:
        return [Note("few_rows", "With fewer than 3 rows the size of the errors cannot be learned. Add rows.", True)]
    names = [name for name, flat in zip(targets, constant.tolist(), strict=True) if flat]
    message = f"The target {listing(names)} never varies. Check that it is the right column."
    return [Note("constant_target", message, worrying=True)] if names else []


def crowding_notes(model: nn.Module, cells: float, remedy: str) -> list[Note]:
    """Many hyperparameters overfit as weights would, and the error bars know nothing of it."""
    free = sum(slot.parameter.numel() for slot in slots(model) if slot.is_free)
    message = (
        f"{free:,} hyperparameters were fitted to only {cells:,.0f} values, so the error bars are probably too "
        f"narrow. Use fewer columns, or {remedy}."
    )
    return (
        [Note("crowded", message, worrying=True)] if free >= _MANY and cells < _VALUES_PER_HYPERPARAMETER * free else []
    )


def signal_notes(posterior: Posterior, y: Tensor, known: Tensor, targets: tuple[str, ...], mean: str) -> Iterator[Note]:
    """Whether the kernel beats noise alone by more than its free hyperparameters would by chance."""
    problem = posterior.problem
    if trouble := target_notes(len(y), is_constant(y), targets):
        yield from trouble
    else:
        # A likelihood that is estimated from some rows is compared on those same rows.
        rows, weights = posterior.scored or (ALL, y.new_ones(len(y)))
        squares, known = problem.residual[rows].square(), known[rows]
        levels = (share * (weights @ squares) / weights.sum() + known for share in torch.logspace(-6, 0, 25).tolist())
        misfits = [weights @ (squares / level + (2 * math.pi * level).log()) for level in levels]
        noise_alone = -0.5 * torch.stack(misfits).amin(0).sum()
        free = sum(slot.parameter.numel() for slot in slots(problem.kernel) if slot.declared.learned)
        for leaf in pooling.pooled(problem.kernel, y.numel(), held=True):  # these are nearly one, but for what it cost
            free += round(pooling.penalty(leaf).nats.item()) + 1 - leaf.log_lengthscale.numel()
        if not posterior.log_density - noise_alone > (free + 1) * weights.max():
            message = (
                f"The model found no signal beyond its {mean} mean: noise alone explains the data about as well. "
                "Try more rows, other columns, or a kernel that suits them, such as periodic."
            )
            yield Note("no_signal", message, worrying=mean != "linear")


def missed_scales(posterior: Posterior) -> Tensor | None:
    """Factors that shrink each column's lengthscale to where the residuals still hold structure, if they do.

    A good fit leaves neighbouring residuals unrelated or opposed. If they agree, along one column or in all
    at once, then the optimiser has taken a quick variation for noise.
    """
    problem, residual = posterior.residuals()
    x, unexplained = problem.x, (problem.noise[:, 0] * residual * problem.scale[0]).norm()
    if len(x) < _FEWEST_VALUES or unexplained <= _NEGLIGIBLE * problem.residual[:, 0].norm():
        return None
    numeric = x.new_tensor(problem.columns.levels) == 0
    shrink = x.new_ones(x.shape[1])
    for column in numeric.nonzero()[:, 0].tolist():
        values, group = x[:, column].unique(return_inverse=True)
        pooled = values.new_zeros(len(values)).index_add_(0, group, residual) / group.bincount().sqrt()
        if len(values) >= _FEWEST_VALUES and _agreement(pooled[:-1], pooled[1:]) > _SURPRISING:
            shrink[column] = 2 * _SPACINGS / len(values) / math.sqrt(x.shape[1])
    if (shrink == 1).all() and x.shape[1] > 1:
        scaled = (x - x.mean(0)) / spread(x)
        queries = torch.arange(0, len(x), math.ceil(len(x) / _MOST_NEIGHBOUR_QUERIES), device=x.device)
        tables = (squared_distances(scaled[part], scaled) for part in queries.split(128))
        gaps, neighbours = map(torch.cat, zip(*(t.masked_fill_(t == 0, math.inf).min(1) for t in tables), strict=True))
        # Mutual neighbours count each pair twice.
        if gaps.isfinite().all() and _agreement(residual[queries], residual[neighbours]) > _SURPRISING * math.sqrt(2):
            shrink[numeric] = min(_SPACINGS * math.sqrt(gaps.median() / x.shape[1]), 0.25)
    return None if (shrink == 1).all() else shrink


def _agreement(a: Tensor, b: Tensor) -> float:
    """How many standard errors the mean of a·b lies above zero. A few large products cannot make it large."""
    products = a * b
    return float(products.sum() / products.norm().clamp_min(torch.finfo(a.dtype).tiny))


def missed_structure_notes(posterior: Posterior) -> list[Note]:
    message = (
        "Neighbouring rows have similar residuals, so the data hold a pattern that the kernel has taken for noise. "
        'Try a sum of two scales, such as "matern + matern", or a periodic term.'
    ) + ' The inducing points may also be too few for it: try inference="vecchia".' * (posterior.name == "sparse")
    return [] if missed_scales(posterior) is None else [Note("missed_structure", message, worrying=True)]
