"""Vecchia's likelihood, Π p(yᵢ | y at the neighbours of i), with its gradient and curvature.

Let C = LLᵀ be the covariance of a row's neighbours and then the row itself, and e the last unit vector. With
u = L⁻ᵀe, the row's standardised error is w = uᵀy, and with a = C⁻¹y over the neighbours alone,

    loss = ½ w² + log Lₑₑ + ½ log 2π,        d loss = uᵀ dC (½ (1 − w²) u − w a) + w uᵀ dy.

So autograd sees only the kernel, one stack of blocks at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.derivatives import jacobian, pull_back, with_gradients
from torchmlpr.core.linalg import jitter_notes, stacked_cholesky
from torchmlpr.core.ranks import Ranks
from torchmlpr.inference.exact.curvature import by_parameter, lengthscale_leaves
from torchmlpr.inference.problem import ALL, Problem, WeightedRows
from torchmlpr.inference.solver import FIRST_ORDER_ONLY, LossTerm, Surrogate
from torchmlpr.inference.tiles import block_tiles
from torchmlpr.inference.vecchia.neighbours import NONE, Neighbours
from torchmlpr.kernels.base import Embedded, leaves_of

_CURVATURE_ROWS = 2048  # the curvature costs a pass for each parameter, and a rough one guides the steps as well
_RUN = 64  # consecutive rows of a sample that go to one rank


@dataclass(frozen=True)
class _Solved:
    u: Tensor  # (b, k + 1, 1)
    a: Tensor  # (b, k + 1, p), ending in 0
    w: Tensor  # (b, 1, p)
    jitters: Tensor  # (b,)

    @classmethod
    @torch.no_grad()
    def of(cls, cross: Tensor, diagonal: Tensor, y: Tensor, present: Tensor | None) -> "_Solved":
        blocks = cross.clone() if present is None else cross * (present[:, :, None] & present[:, None, :])
        blocks.diagonal(dim1=1, dim2=2).copy_(diagonal)
        lower, jitters = stacked_cholesky(blocks)
        whitened = torch.linalg.solve_triangular(lower, y if present is None else y * present[..., None], upper=False)
        right = torch.cat([torch.zeros_like(y[..., :1]), whitened], dim=2)
        right[:, -1], right[:, -1, 0] = 0, 1
        both = torch.linalg.solve_triangular(lower.mT, right, upper=True)
        return cls(both[..., :1], both[..., 1:], whitened[:, -1:], jitters)

    @property
    def losses(self) -> Tensor:
        return (0.5 * (self.w[:, 0].square() + math.log(2 * math.pi)) - self.u[:, -1].log()).sum(1)


@dataclass(frozen=True)
class VecchiaLikelihood(Surrogate):
    """This rank's part of a sample of rows, each with its neighbours."""

    blocks: Tensor  # (b, k + 1): the neighbours' row numbers, then the row's own
    weights: Tensor  # (b,)
    numbers: Tensor  # (b,): positions in the sample of all ranks
    size: int  # of that sample

    @classmethod
    @torch.no_grad()
    def chosen(
        cls, problem: Problem, order: Tensor, sample: WeightedRows, count: int, ranks: Ranks
    ) -> "VecchiaLikelihood":
        numbers = torch.arange(len(sample.rows), device=order.device)
        numbers = numbers[numbers // _RUN % ranks.size == ranks.rank]
        search = Neighbours(problem.embed(problem.x[order]))
        places = sample.rows[numbers]
        blocks = torch.cat([search.earlier(places, min(count, len(order) - 1)), places[:, None]], dim=1)
        return cls(order[blocks].masked_fill_(blocks == NONE, NONE), sample.weights[numbers], numbers, len(sample.rows))

    def _every(self, some: slice) -> "VecchiaLikelihood":
        if some.step in (None, 1):
            return self
        kept = (self.numbers % some.step == some.start).nonzero()[:, 0]
        return VecchiaLikelihood(self.blocks[kept], self.weights[kept] * some.step, self.numbers[kept], self.size)

    def term(self, problem: Problem, ranks: Ranks, minibatch: slice = ALL) -> LossTerm:
        loss, jitter = self._every(minibatch).loss(problem)
        sample = self._every(slice(0, None, math.ceil(self.size / _CURVATURE_ROWS)))
        return LossTerm(loss, sample.curvature, jitter_notes(jitter))

    def total(self, values: Tensor, ranks: Ranks) -> Tensor:
        return ranks.sum(self.weights @ values[self.blocks[:, -1]])

    def loss(self, problem: Problem) -> tuple[Tensor, float]:
        if not len(self.blocks):
            return problem.x.new_zeros(()), 0.0
        problem, index = _needed(problem, self.blocks)
        embedded, y = problem.embed(), problem.targets
        features, diagonals, parameters = embedded.features, problem.diagonals(embedded), embedded.parameters
        inputs = [y, diagonals, *features, *parameters]
        wanted = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        totals = [torch.zeros_like(tensor) for tensor in inputs] if wanted else []
        total, jitter = y.new_zeros(()), y.new_zeros(())
        incomplete = int((self.blocks == NONE).any(1).sum())  # only the first rows lack neighbours

        for tile in block_tiles(len(index), index.shape[1], features):
            rows, weights = index[tile], self.weights[tile]
            present = self.blocks[tile] != NONE if tile.start < incomplete else None
            stacks = embedded.detached(rows, trainable=wanted)
            cross, slopes = stacks.cross(stacks), []
            for group, outputs in enumerate(problem.groups):
                solved = _Solved.of(cross, diagonals.detach()[rows, group], y.detach()[:, outputs][rows], present)
                total, jitter = total + weights @ solved.losses, jitter.maximum(solved.jitters.max())
                if wanted:
                    u, w = solved.u * weights[:, None, None], solved.w
                    v = (0.5 * (1 - w.square()) * solved.u - w * solved.a).sum(2, keepdim=True)
                    own = (u * v)[..., 0]
                    own = own + solved.jitters[:, None] * own.mean(1, keepdim=True)
                    totals[0][:, outputs].index_add_(0, rows.flatten(), (u * w).flatten(0, 1))
                    totals[1][:, group].index_add_(0, rows.flatten(), own.flatten())
                    slopes.append(u * v.mT)
            if wanted:
                slope = sum(slopes[1:], slopes[0])
                slope.diagonal(dim1=1, dim2=2).zero_()
                for i, gradient in enumerate(pull_back(cross, slope, [*stacks.features, *parameters])):
                    if gradient is not None and i < len(features):
                        totals[2 + i].index_add_(0, rows.flatten(), gradient.flatten(0, 1))
                    elif gradient is not None:
                        totals[2 + i] += gradient

        loss = with_gradients(total, inputs, totals, refusal=FIRST_ORDER_ONLY) if wanted else total
        return loss + self.weights.sum() * problem.scale.log().sum(), jitter.item()

    @torch.enable_grad()
    def curvature(self, whole: Problem, parameters: Sequence[Tensor]) -> Tensor:
        """Gauss–Newton for each row's normal density: (d mean / σ)² + ¼ (1 + w²) (d log σ²)²."""
        size, kernel = sum(parameter.numel() for parameter in parameters), whole.kernel
        total = whole.x.new_zeros(size, size)
        for tile in block_tiles(len(self.blocks), self.blocks.shape[1], [whole.x] * len(leaves_of(kernel))):
            (problem, rows), present = _needed(whole, self.blocks[tile]), self.blocks[tile] != NONE
            embedded, scale = problem.embed(), problem.scale.detach()
            diagonals, stacks = problem.diagonals(embedded)[rows], embedded[rows]
            cross, moves = stacks.cross(stacks), []
            for group, outputs in enumerate(problem.groups):
                y = (problem.residual / scale)[:, outputs][rows]
                solved = _Solved.of(cross, diagonals[..., group], y, present)
                u, own = solved.u, diagonals[..., group] - cross.diagonal(dim1=1, dim2=2)
                pulled = cross @ u + own[..., None] * u
                log_variance = pulled.mT @ u + 2 * problem.scale[outputs].log()
                moves += [u.mT @ y - pulled.mT @ solved.a, log_variance * (1 + solved.w.square()).sqrt() / 2]
            weighted = torch.cat(moves, dim=2)[:, 0] * self.weights[tile, None].sqrt()
            rates = _rates(weighted, stacks, parameters).flatten(1)
            total += rates @ rates.T
        return total


def _rates(values: Tensor, stacks: Embedded, parameters: Sequence[Tensor]) -> Tensor:
    """The Jacobian of (b, c) values, each row of which reads its own stack of features.

    Most parameters take a pass each. All lengthscales share one for each column of values: with features z, the
    derivative for log lengthscale d is −Σ z_d ∂value/∂z_d over the stack.
    """
    scaled = [(leaf, stacks.features[position]) for position, leaf in lengthscale_leaves(stacks, parameters).items()]
    if sum(leaf.log_lengthscale.numel() for leaf, _ in scaled) < values.shape[1]:
        return jacobian(values, parameters)
    own = {id(leaf.log_lengthscale) for leaf, _ in scaled}
    rates = jacobian(values, [parameter.detach() if id(parameter) in own else parameter for parameter in parameters])
    rates_of = by_parameter(rates, parameters)
    for column, value in enumerate(values.T):
        slopes = pull_back(value, torch.ones_like(value), [stack for _, stack in scaled])
        for (leaf, stack), slope in zip(scaled, slopes, strict=True):
            if slope is not None:
                owners = torch.tensor(leaf._lengthscale_owners(), device=stack.device)
                moved = (slope * (stack - stack[:, -1:]).detach()).sum(1).T  # the slopes add up to 0
                rates_of[id(leaf.log_lengthscale)][..., column].index_add_(0, owners, moved, alpha=-1)
    return rates


def _needed(problem: Problem, blocks: Tensor) -> tuple[Problem, Tensor]:
    """The rows that the blocks read, and the blocks in terms of those. A missing neighbour becomes the row itself."""
    blocks = torch.where(blocks == NONE, blocks[:, -1:], blocks)
    if blocks.numel() > 2 * len(problem.x):
        return problem, blocks
    rows, index = blocks.unique(return_inverse=True)
    return problem.take(rows), index
