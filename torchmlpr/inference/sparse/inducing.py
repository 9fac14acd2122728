"""Inducing points: choosing them, and what they explain of any row."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchmlpr.core.errors import NumericalError
from torchmlpr.core.linalg import regular_cholesky
from torchmlpr.inference.order import tie_breakers
from torchmlpr.inference.problem import Problem
from torchmlpr.inference.tiles import row_tiles
from torchmlpr.kernels.base import Embedded

_CANDIDATES_PER_POINT, _FEWEST_CANDIDATES = 8, 2048
_RIVALS = 3
_JITTER = 1e-12  # of the mean prior variance. Inducing values with a little noise still give a lower bound
_LEAST_NOISE = 1e-10  # likewise: the bound divides by the noise


def _rounding(like: Tensor) -> float:
    return max(_JITTER, 64 * torch.finfo(like.dtype).eps)


@torch.no_grad()
def greedy(problem: Problem, order: Tensor, count: int, *, spare: int = 1, enough: float = 0.0) -> Tensor:
    """Up to `count` rows of x, by a pivoted Cholesky factorisation of a sample and each column's extreme rows.

    Each is the one of a few rivals that explains most of what is left: the row that is explained least, which
    alone would spend the points on outliers, and some drawn in proportion to their residuals. Once nothing but
    rounding is left, the number found is multiplied by `spare` with rows at random. It also stops once
    what is left averages less than `enough` times the noise.
    """
    sample = order[: max(_CANDIDATES_PER_POINT * count, _FEWEST_CANDIDATES)]
    extremes = order[torch.cat([problem.x[order].argmin(0), problem.x[order].argmax(0)])].unique()
    x = problem.x[torch.cat([sample, extremes[~torch.isin(extremes, sample)]])]
    rows, count = problem.embed(x), min(count, len(x))
    left = rows.diagonal(white=False).clone()
    floor, preference = _rounding(x) * left.mean(), 1 + 1e-6 * tie_breakers(left)
    little = enough * problem.noise.min()
    # The largest residual over an exponential variate is a draw in proportion to the residuals.
    luck = -1 / tie_breakers(left.new_empty(_RIVALS, len(x) + count)).clamp(1e-6, 1 - 1e-6).log()
    factor, chosen, pivots = x.new_zeros(count, len(x)), order.new_zeros(count), x.new_zeros(count)
    for step in range(count):
        rivals = torch.cat([(left * preference)[None], left * luck[:, step : step + len(x)]]).argmax(dim=1)
        columns = rows[rivals].cross(rows) - factor[:step, rivals].T @ factor[:step]
        columns *= torch.where(left[rivals] > floor, left[rivals].rsqrt(), 0.0)[:, None]
        winner = (columns.square().sum(1) * preference[rivals]).argmax(dim=0, keepdim=True)
        best = rivals[winner]
        chosen[step : step + 1], pivots[step : step + 1], factor[step : step + 1] = best, left[best], columns[winner]
        if step % 16 == 15 and not (pivots[step] > floor and left.mean() > little):  # seldom, to spare a GPU the wait
            break
        left.sub_(factor[step].square()).index_fill_(0, best, 0.0)
    chosen = chosen[: max(int((pivots > floor).sum()), 1)]
    others = torch.ones_like(left, dtype=torch.bool).index_fill_(0, chosen, False).nonzero()[:, 0]
    return x[torch.cat([chosen, others])[: min(spare * len(chosen), count)]]


class Inducing:
    """The `embedded` points, their covariance `gram` with its jitter, and its `lower` Cholesky factor L."""

    def __init__(self, problem: Problem, points: Tensor) -> None:
        self.embedded = problem.embed(points)
        cross, diagonal = self.embedded.cross(self.embedded), self.embedded.diagonal(white=False)
        self.size = diagonal.mean()
        self.size = torch.where(self.size > 0, self.size, 1.0)  # a kernel may be all white
        for growth in (1, 1e2, 1e4, 1e6):
            self.jitter = growth * _rounding(points) * self.size
            self.gram = cross.diagonal_scatter(diagonal + self.jitter)
            if (lower := regular_cholesky(self.gram)) is not None:
                self.lower = lower
                return
        raise NumericalError("The inducing points' covariance is not positive definite. Check the kernel.")

    def whitened(self, cross: Tensor) -> Tensor:
        """The rows a = L⁻¹k(Z, x), from k(x, Z). They explain ‖a‖² of each prior variance."""
        return torch.linalg.solve_triangular(self.lower, cross.T, upper=False).T

    def inverse(self) -> Tensor:
        """L⁻¹."""
        return self.whitened(torch.eye(len(self.lower)).to(self.lower)).T

    def at(self, rows: Embedded) -> Tensor:
        return self.whitened(rows.cross(self.embedded))

    def tiles(self, count: int) -> Iterator[slice]:
        """Slices that cover so many rows, each with a tile's worth of covariances with the points."""
        return row_tiles(count, len(self.lower), self.lower, leaves=len(self.embedded.features))


def variances(problem: Problem, rows: Embedded) -> tuple[Tensor, Tensor, float]:
    """Each row's (n,) prior variance and (n, g) noise, with white terms counted as noise; and any jitter in that."""
    shared, total = rows.diagonal(white=False), rows.diagonal()
    noise, least = problem.noise + (total - shared)[:, None], max(_LEAST_NOISE, _rounding(shared))
    jitter = least * bool((noise <= _rounding(shared) * total[:, None]).any())
    return shared, noise + jitter * total[:, None] if jitter else noise, jitter
