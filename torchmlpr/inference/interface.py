"""What a way of solving a Gaussian process is given, and what it must provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.objective import Objective
from torchmlpr.data.columns import Columns
from torchmlpr.kernels.base import Kernel


@dataclass(frozen=True)
class Problem:
    """Each output j has residual[:, j] ~ N(0, scale[j]² (K + diag(noise[:, j]))), with K = kernel(x).

    `noise` has g = 1 column when the outputs share their noise, and so one factorisation; otherwise g = p.
    """

    kernel: Kernel
    columns: Columns
    x: Tensor  # (n, d)
    residual: Tensor  # (n, p)
    scale: Tensor  # (p,)
    noise: Tensor  # (n, g)

    @property
    def groups(self) -> Sequence[slice]:
        """The outputs that each column of `noise` serves."""
        count = self.noise.shape[1]
        return [slice(None)] if count == 1 else [slice(j, j + 1) for j in range(count)]


class Moments(NamedTuple):
    """A mean (m, p) with variances (m, g) or covariances (g, m, m), in the units of residual / scale."""

    mean: Tensor
    spread: Tensor


class Posterior(Protocol):
    """A solved `Problem`. It never changes."""

    problem: Problem
    log_density: Tensor
    weights: Tensor  # (n, p): the posterior mean at x is k(x, ·) @ weights
    notes: tuple[Note, ...]

    def marginals(self, x: Tensor, term: Kernel | None = None) -> Moments:
        """f at each row of x, or the part of f that one term of the kernel's sum accounts for."""

    def joint(self, x: Tensor) -> Moments:
        """f at all rows of x together."""

    def leave_one_out(self) -> Moments:
        """Each training observation, given all the others."""

    def extended(self, problem: Problem) -> "Posterior":
        """The posterior of a problem that is this one with further rows."""


class Inference(Protocol):
    def require_room(self, rows: int, groups: int, like: Tensor) -> None:
        """Refuse, before allocating, a problem that the device of `like` cannot hold."""

    def objective(self, problem: Problem) -> tuple[Objective, tuple[Note, ...]]:
        """Minus the log density of the residual, and anything that the user should know about it."""

    def posterior(self, problem: Problem, *, differentiable: bool = False) -> Posterior: ...
