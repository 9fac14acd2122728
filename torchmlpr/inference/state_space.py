"""Exact inference in linear time, for a Gaussian process over time that has a state-space form.

The process is f(t) = u(t)ᵀ s(t). The features u are known. Each of the d entries of the state s decays at its own rate,
which may be 0, and the first entry also follows a random walk. For t ≥ t′ the covariance is

    k(t, t′) = u(t)ᵀ Φ(t − t′) g(t′),   where Φ(Δ) = diag exp(−rates Δ) and g(t) = Cov(s(t), f(t)).

This is a Kalman filter that takes a block of rows at each step: within a block it is a dense GP, and the state carries
all that earlier blocks have shown. The backward pass is the smoother of de Jong (1989). Leading sizes are batches, such
as (series, draws of the hyperparameters), and they broadcast.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 32  # rows
_MOST_DECAY = 20.0  # from one row to the next, in nats. So exp(BLOCK × this) is finite, and the error is below 1e-8
SEGMENT = 32 * BLOCK  # rows whose blocks the smoother holds at a time


class State(NamedTuple):
    """The `mean` (…, d, 1), and the `covariance` (…, d, d) less that which a stationary state has."""

    mean: Tensor
    covariance: Tensor


@dataclass(frozen=True)
class StateSpace:
    """With no data, g(t) = Φ(t) start.covariance Φ(t) u(t) + stationary ∘ u(t), plus the random walk's part."""

    start: State
    stationary: Tensor  # (…, d)
    rates: Tensor  # (…, groups)
    groups: Tensor  # (groups, d): 1 where an entry has that rate
    features: Tensor  # (…, n, d), with the rows in order of time
    gaps: Tensor  # (…, n): the time since the row before
    walk: Tensor  # (…, n): the variance that the first entry gains since the row before
    noise: Tensor  # (…, n)
    seen: Tensor  # (…, n): 1 for a row with a value, and 0 for one that is only asked about
    values: Tensor  # (…, n)


class Block:
    """At most `BLOCK` rows, given the state `before` them. Where a factorisation fails, the `innovations` are NaN."""

    def __init__(self, space: StateSpace, before: State, rows: slice) -> None:
        features, self.seen, self.before = space.features[..., rows, :], space.seen[..., rows, None], before
        exponents = (space.gaps[..., rows, None] * space.rates[..., None, :]).clamp_max(_MOST_DECAY).cumsum(-2)
        decays = (-exponents).exp() @ space.groups
        self.loading = features * decays  # (…, b, d): the slope of f in the state before the block
        self.decay, self.walked = decays[..., -1:, :], space.walk[..., rows].cumsum(-1)
        self._undecayed = (self.loading @ before.covariance).addcdiv_(features * space.stationary[..., None, :], decays)
        self._undecayed[..., 0].addcmul_(features[..., 0], self.walked)  # now it is Φ⁻¹ g
        self.mean = self.loading @ before.mean  # (…, b, 1), of f

        # The factorisation reads only the lower triangle, but its gradient is that of a symmetric matrix.
        observed = self.covariance() if self._undecayed.requires_grad else self.loading @ self._undecayed.mT
        self._has_unseen = not self.seen.all()
        observed = observed * (self.seen * self.seen.mT) if self._has_unseen else observed
        observed.diagonal(dim1=-2, dim2=-1).add_(space.noise[..., rows].where(self.seen[..., 0] > 0, 1.0))
        self.cholesky, failed = torch.linalg.cholesky_ex(observed)  # with 1 on the diagonal for an unseen row
        errors = (space.values[..., rows, None] - self.mean).masked_fill(failed[..., None, None] > 0, math.nan)
        self.innovations = self.solved(errors)

    def solved(self, right: Tensor) -> Tensor:
        """cholesky⁻¹ right, over the seen rows."""
        return torch.linalg.solve_triangular(
            self.cholesky, right * self.seen if self._has_unseen else right, upper=False
        )

    def covariance(self) -> Tensor:
        """(…, b, b), of f."""
        lower = self.loading @ self._undecayed.mT
        return lower.tril() + lower.tril(-1).mT

    def cross(self) -> Tensor:
        """(…, b, d): the covariance of f with the state after the block."""
        return self._undecayed * self.decay

    @cached_property
    def gain(self) -> Tensor:
        return self.solved(self.cross())

    def after(self) -> State:
        mean, covariance = self.before
        covariance = (self.gain.mT @ -self.gain).addcmul_(covariance * self.decay, self.decay.mT)
        covariance[..., 0, 0] += self.walked[..., -1]
        return State(self.decay.mT * mean + self.gain.mT @ self.innovations, covariance)


def blocks(space: StateSpace, state: State, rows: slice) -> Iterator[Block]:
    """The filter, from the state before these rows."""
    block, (first, end, _) = None, rows.indices(space.gaps.shape[-1])
    for start in range(first, end, BLOCK):
        yield (block := Block(space, block.after() if block else state, slice(start, min(start + BLOCK, end))))


def state_after(space: StateSpace, rows: slice = slice(None), state: State | None = None) -> State:
    last = deque(blocks(space, state := state or space.start, rows), maxlen=1)
    return last[0].after() if last else state


class Innovations(NamedTuple):
    """Each row's standardised one-step `errors` and the `log_deviations` that they were divided by, (…, n)."""

    errors: Tensor
    log_deviations: Tensor

    def log_likelihood(self, seen: Tensor) -> Tensor:
        return -(self.errors.square() / 2 + self.log_deviations + seen * math.log(2 * math.pi) / 2).sum(-1)


def innovations(space: StateSpace) -> Innovations:
    errors, deviations = [], []
    for block in blocks(space, space.start, slice(None)):
        errors.append(block.innovations[..., 0])
        deviations.append(block.cholesky.diagonal(dim1=-2, dim2=-1).log())
    return Innovations(torch.cat(errors, dim=-1), torch.cat(deviations, dim=-1))


class Smoothed(NamedTuple):
    """Each is (…, n). K is the covariance of the seen values y, and h is the step that is 1 from a row onwards."""

    mean: Tensor  # of f given all the seen rows
    variance: Tensor
    pull: Tensor  # K⁻¹ y
    precision: Tensor  # the diagonal of K⁻¹
    step_precision: Tensor  # hᵀ K⁻¹ h


def smoothed(space: StateSpace, first: int = 0) -> Smoothed:
    """Of the rows from `first` on. Those before it are only filtered."""
    segments = [slice(start, start + SEGMENT) for start in range(first, space.gaps.shape[-1], SEGMENT)]
    states = [state_after(space, slice(first))]
    for segment in segments[:-1]:
        states.append(state_after(space, segment, states[-1]))
    # The gradient and the curvature of the later rows' log likelihood in the state's mean.
    score, information, parts = torch.zeros_like(states[0].mean), torch.zeros_like(states[0].covariance), []
    for segment, state in zip(segments[::-1], states[::-1], strict=True):
        for block in reversed(list(blocks(space, state, segment))):
            parts.append(_smoothed_block(block, score, information))
            loading = block.solved(block.loading)
            onward = information * block.decay - (information @ block.gain.mT) @ loading
            score = block.decay.mT * score + loading.mT @ (block.innovations - block.gain @ score)
            information = block.decay.mT * onward + loading.mT @ (loading - block.gain @ onward)
    return Smoothed(*(torch.cat(each[::-1], dim=-1) for each in zip(*parts, strict=True)))


def _smoothed_block(block: Block, score: Tensor, information: Tensor) -> Smoothed:
    def quadratic(vectors: Tensor) -> Tensor:
        return ((vectors @ information) * vectors).sum(-1)

    inverse, covariance = block.solved(block.seen[..., 0].diag_embed()), block.covariance()
    explained, steps = covariance @ inverse.mT, inverse.mT.flip(-2).cumsum(-2).flip(-2)
    cross, left_by_steps = block.cross() - explained @ block.gain, -steps @ block.gain
    left_by_steps[..., 0] += 1
    variance = covariance.diagonal(dim1=-2, dim2=-1) - explained.square().sum(-1) - quadratic(cross)
    return Smoothed(
        (block.mean + explained @ block.innovations + cross @ score)[..., 0],
        variance.clamp_min(0),
        (inverse.mT @ (block.innovations - block.gain @ score))[..., 0],
        inverse.square().sum(-2) + quadratic(inverse.mT @ block.gain),
        steps.square().sum(-1) + quadratic(left_by_steps),
    )


def drawn(space: StateSpace, state: State, rows: slice, normal: Tensor) -> Tensor:
    """Joint draws of the values of these rows, which must count as seen, from `normal` draws (…, rows, draws)."""
    mean, parts = state.mean, []
    for block, own in zip(blocks(space, state, rows), normal.split(BLOCK, dim=-2), strict=True):
        parts.append(block.loading @ mean + block.cholesky @ own)
        mean = block.decay.mT * mean + block.gain.mT @ own
    return torch.cat(parts, dim=-2)
