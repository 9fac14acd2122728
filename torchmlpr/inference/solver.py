"""The interface that exact, sparse and Vecchia inference share.

An approximation makes discrete choices, such as neighbours or inducing points, which follow from the data and the
current hyperparameters. A fit holds them still for one stage at a time, and its first stages read a sample of the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import Note
from torchmlpr.core.memory import require_memory
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.ranks import Ranks
from torchmlpr.data.columns import Columns
from torchmlpr.inference.problem import ALL, FunctionPosterior, Moments, Problem

FIRST_ORDER_ONLY = 'The sparse and Vecchia likelihoods have no second derivatives. Use inference="exact".'
ROUGH_ROWS = (2048, 2048, 2048, 4096)  # in the stages that only prepare the last

_WORK_PER_CELL, _WORK_PER_COLUMN = 100, 4  # of a kernel and its gradient
_MATRICES = 24  # of the size of the inducing points' covariance, or of a block, that a step holds at most


@dataclass(frozen=True)
class LossTerm:
    """One rank's term of minus the log density. The ranks' values add up to the whole, and so do their gradients.

    `curvature` takes the same problem with a graph of its own, and gives this rank's term likewise.
    """

    loss: Tensor
    curvature: Callable[[Problem, Sequence[Tensor]], Tensor] | None
    notes: tuple[Note, ...]


class Surrogate(Protocol):
    """An approximate likelihood whose discrete choices have been made, so that it is smooth in the parameters."""

    def term(self, problem: Problem, ranks: Ranks, minibatch: slice = ALL) -> LossTerm: ...

    def total(self, values: Tensor, ranks: Ranks) -> Tensor:
        """The sum of a value for each row, estimated from the same rows as the likelihood is."""
        return values.sum()


@dataclass(frozen=True)
class Stage:
    """A stage of a fit: how to choose its likelihood, how many rows that reads, and in how many minibatches."""

    choose: Callable[[Problem, Ranks], Surrogate]
    rows: int
    rough: bool
    minibatches: int = 1


class Solver(Parametrized):
    """A way to compute a Gaussian process's likelihood and posterior.

    An approximation defines `_surrogate`, `_stages`, `_posterior` and `_work`. Where a method takes the problem as a
    function, each call gives it at the current hyperparameters, with a new graph.
    """

    _points_to_train: tuple[Tensor, ...] = ()

    def _start(self, x: Tensor, columns: Columns, problem: Callable[[], Problem], *, reset: bool) -> None:
        """Take the data, refusing before allocating what the device cannot hold."""

    def _work(self, rows: int, columns: int) -> float:
        """About how many operations a step of a fit takes."""
        raise NotImplementedError

    def _for_rows(self, rows: int) -> "Solver":
        """This solver, or one that gives the same answer on so many rows far sooner."""
        return self

    def _objective(
        self, model: nn.Module, problem: Callable[[], Problem], ranks: Ranks
    ) -> tuple[Objective, tuple[Note, ...]]:
        """Minus the log density of all rows, and any notes on how it was computed."""
        with torch.no_grad():
            surrogate = self._surrogate(problem(), ranks)
        return _summed(surrogate, ALL, model, problem, ranks)

    def _surrogate(self, problem: Problem, ranks: Ranks) -> Surrogate:
        """For all rows, at the current hyperparameters."""
        raise NotImplementedError

    def _stages(self, problem: Problem, *, first_order: bool) -> Iterator[Stage]:
        """With none, a fit minimises `_objective` throughout."""
        return iter(())

    def _posterior(self, problem: Problem, *, differentiable: bool = False) -> FunctionPosterior:
        raise NotImplementedError

    def _for_sites(self, problem: Problem, ranks: Ranks, *, rough: bool = False) -> "Solver":
        """This solver with the choices made that depend on the noise, which expectation propagation keeps changing."""
        return self

    def _leave_one_out(self, problem: Problem) -> Callable[[Problem], Moments]:
        """`leave_one_out` for problems of one output that differ from this one only in their residuals and noise."""
        return lambda other: self._posterior(other).leave_one_out()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._arguments().items())
        return f"{type(self).__name__.lower()}({settings})"


class StageSolver(Solver):
    """A solver during one stage of a fit: its choices stay as they are, and it reads one minibatch of the rows."""

    def __init__(self, solver: Solver, surrogate: Surrogate, minibatch: slice) -> None:
        super().__init__()
        self.solver, self.surrogate, self.minibatch = solver, surrogate, minibatch

    def _objective(
        self, model: nn.Module, problem: Callable[[], Problem], ranks: Ranks
    ) -> tuple[Objective, tuple[Note, ...]]:
        return _summed(self.surrogate, self.minibatch, model, problem, ranks)


def _summed(
    surrogate: Surrogate, minibatch: slice, model: nn.Module, problem: Callable[[], Problem], ranks: Ranks
) -> tuple[Objective, tuple[Note, ...]]:
    """The sum of all ranks' terms of an approximate likelihood, with gradients for the model's parameters."""
    terms: list[LossTerm] = []

    def own() -> Tensor:
        terms.append(surrogate.term(problem(), ranks, minibatch))
        return terms[0].loss

    @torch.enable_grad()
    def curvature(parameters: Sequence[Tensor]) -> Tensor:
        assert terms[0].curvature is not None
        return ranks.sum(terms[0].curvature(problem(), parameters))

    return Objective(ranks.sum_over(model, own), terms[0].curvature and curvature), terms[0].notes


def kernel_work(cells: int, side: int, columns: int) -> float:
    """About how many operations a step spends on so many kernel cells, in solving systems of `side` rows."""
    return float(cells) * (side + _WORK_PER_CELL + _WORK_PER_COLUMN * columns)


def require_room(size: int, setting: str, like: Tensor) -> None:
    needed = _MATRICES * size**2 * like.element_size()
    require_memory(needed, like.device, f"{setting}={size:,}", "A few hundred are usual.")
