"""The approximations for many rows: their settings, and the rounds in which each is fitted.

Neighbours and greedy inducing points follow from the data and the current hyperparameters, so neither goes stale.
A fit holds them still for a round at a time, and its first rounds read only a sample of the rows.
"""

import copy
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.checks import one_of, whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import require_memory
from torchmlpr.core.parameters import Parametrized, resize
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.core.scale import spread
from torchmlpr.data.columns import Columns
from torchmlpr.inference.bound import Bound
from torchmlpr.inference.conditionals import Conditionals
from torchmlpr.inference.inducing import greedy
from torchmlpr.inference.interface import ALL, Part, Plan, Posterior, Problem, kernel_work
from torchmlpr.inference.local import LocalPosterior
from torchmlpr.inference.order import along, shuffled
from torchmlpr.inference.projected import ProjectedPosterior

_ROUGH_ROWS = (2048, 2048, 2048, 4096)  # in the rounds that only prepare the last
_FIRST_ORDER_FACTOR = 4  # minibatches make rows cheap, and a network would learn a small sample by heart
_MINIBATCH_ROWS = 256
_GROWTH = 8  # between the sparse rounds' numbers of rows
_SPARE = 4  # inducing points for each that is needed now, so that the lengthscales have room to shrink
_CLEAR_GAIN = 0.1  # nats
_MATRICES = 24  # of the size of the inducing points' covariance, or of a block, that a step holds at most
_MOST_NEIGHBOURS = {"neighbours": 1000, "prediction_neighbours": 2000}  # each row takes their number cubed


@dataclass(frozen=True)
class Stage:
    """A round of a fit: how to plan it, how many rows it reads, and what it can be trained with."""

    plan: Callable[[Problem, Ranks], Plan]
    rows: int
    rough: bool
    minibatches: int = 1


class Approximation(Parametrized):
    @property
    def _points_to_train(self) -> tuple[Tensor, ...]:
        return ()

    def _start(self, x: Tensor, columns: Columns, problem: Callable[[], Problem], *, reset: bool) -> None:
        """Meet the data, refusing before allocating what the device cannot hold."""

    def _work(self, rows: int, columns: int) -> float:
        """About how many operations a step of a fit takes."""
        raise NotImplementedError

    def _stands_for_exact(self, rows: int) -> bool:
        """Whether its settings ask for the exact answer, which exact inference finds far sooner."""
        return False

    def _plan(self, problem: Problem, ranks: Ranks) -> Plan:
        """For all rows, at the current hyperparameters."""
        raise NotImplementedError

    def _stages(self, problem: Problem, *, first_order: bool) -> Iterator[Stage]:
        raise NotImplementedError

    def _posterior(self, problem: Problem) -> Posterior:
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._arguments().items())
        return f"{type(self).__name__.lower()}({settings})"


def _require_room(size: int, setting: str, like: Tensor) -> None:
    needed = _MATRICES * size**2 * like.element_size()
    require_memory(needed, like.device, f"{setting}={size:,}", "A few hundred are usual.")


class Vecchia(Approximation):
    """Each row is conditioned on its nearest earlier rows alone: O(n) time, and no detail of the function is lost.

    Args:
        neighbours: of each row, in the likelihood. Time grows as their number squared.
        prediction_neighbours: of each new row. By default 256, or `neighbours` if that is more; but a half, a
            quarter or an eighth of that where it predicts left-out training rows better.
        max_rows: the most rows whose conditional densities a fit sums. Their neighbours come from all rows.
    """

    def __init__(
        self, neighbours: int = 30, *, prediction_neighbours: int | None = None, max_rows: int = 20_000
    ) -> None:
        super().__init__()
        self.neighbours = whole_number(neighbours, "neighbours", least=1)
        self.max_rows = whole_number(max_rows, "max_rows", least=16)
        given = prediction_neighbours
        self.prediction_neighbours = None if given is None else whole_number(given, "prediction_neighbours", least=1)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("neighbours", "prediction_neighbours", "max_rows")}

    def _start(self, x: Tensor, columns: Columns, problem: Callable[[], Problem], *, reset: bool) -> None:
        for name, most in _MOST_NEIGHBOURS.items():
            _require_room(count := min(getattr(self, name) or 0, len(x)), name, x)
            if count > most and not self._stands_for_exact(len(x)):
                raise InputError(
                    f"{name} can be at most {most:,}, not {getattr(self, name):,}, since the time grows as its cube. "
                    'To use all rows, set inference="exact".'
                )

    def _work(self, rows: int, columns: int) -> float:
        side = min(self.neighbours + 1, rows)
        return kernel_work(min(rows, self.max_rows) * side**2, side, columns)

    def _stands_for_exact(self, rows: int) -> bool:
        fewest = min(self.neighbours + 1, self.prediction_neighbours or rows)
        return self.neighbours > _MOST_NEIGHBOURS["neighbours"] and rows <= fewest

    def _plan(self, problem: Problem, ranks: Ranks) -> Plan:
        return self._sampled(shuffled(problem.x), len(problem.x), 0, problem, ranks)

    def _sampled(self, order: Tensor, rows: int, variant: int, problem: Problem, ranks: Ranks) -> Plan:
        sample = along(len(order), rows, problem.x, variant=variant)
        return Conditionals.chosen(problem, order, sample, self.neighbours, ranks)

    def _stages(self, problem: Problem, *, first_order: bool) -> Iterator[Stage]:
        order, most = shuffled(problem.x), min(self.max_rows, len(problem.x))
        rough = [rows * (_FIRST_ORDER_FACTOR if first_order else 1) for rows in _ROUGH_ROWS]
        rough = [] if self.neighbours >= len(order) - 1 else rough[:2] if most <= _ROUGH_ROWS[0] // 4 else rough
        for variant, rows in [*enumerate(rough, start=1), (0, most)]:
            rows = min(rows, most)
            minibatches = max(rows // _MINIBATCH_ROWS, 1) if first_order else 1
            yield Stage(partial(self._sampled, order, rows, variant), rows, variant > 0, minibatches)

    def _posterior(self, problem: Problem, *, why: str = "") -> Posterior:
        return LocalPosterior(problem, self.neighbours, self.prediction_neighbours, self.max_rows, why)


class Sparse(Approximation):
    """Titsias's variational bound: f is summed up by its values at m inducing points, in O(nm²) time.

    Args:
        inducing: the most points, which are chosen greedily among the rows; or a table of points, like x.
        trainable: whether a fit ends by moving the points too.
    """

    _given: Tensor
    _fitted: Tensor  # the points of the latest round, then infinite rows, so that its shape never changes in a fit
    _frame: Tensor  # (2, d): the centre and the unit of each column, which make `offsets` free of units

    def __init__(self, inducing: Any = 512, *, trainable: bool = False) -> None:
        super().__init__()
        is_count = isinstance(inducing, numbers.Number | str | None)
        self._table = None if is_count else copy.deepcopy(inducing)
        self.inducing = whole_number(inducing if is_count else len(inducing), "inducing", least=1)
        self.trainable = one_of(trainable, "value of trainable", (True, False))
        self.offsets = nn.Parameter(torch.zeros(0, 0, dtype=torch.float64), requires_grad=self.trainable)
        for name in ("_given", "_fitted", "_frame"):
            self.register_buffer(name, torch.zeros(0, 0, dtype=torch.float64))

    @property
    def _points_to_train(self) -> tuple[Tensor, ...]:
        return (self.offsets,)

    @property
    def _set_by_rounds(self) -> tuple[Tensor, ...]:
        return (self._fitted,)

    def _arguments(self) -> dict[str, Any]:
        return {"inducing": self.inducing, "trainable": self.trainable}

    @torch.no_grad()
    def _start(self, x: Tensor, columns: Columns, problem: Callable[[], Problem], *, reset: bool) -> None:
        if self._table is not None:
            self._given = columns.encode(self._table, "inducing").detach().to(x)
        elif len(self._given) and self._given.shape[1] != x.shape[1]:
            raise InputError(f"The inducing points have {self._given.shape[1]} columns, but x has {x.shape[1]}.")
        _require_room(len(self._given) or min(self.inducing, len(x)), "inducing", x)
        room = 0 if len(self._given) or self.trainable else min(self.inducing, len(x))
        kept = self._fitted[:room].clone() if not reset and self._fitted.shape[1] == x.shape[1] else x[:0]
        resize(self._fitted, torch.Size([room, x.shape[1]]))
        self._fitted.fill_(math.inf)[: len(kept)] = kept
        if self.trainable and (reset or self.offsets.shape[1] != x.shape[1]):
            is_number = x.new_tensor(columns.levels) == 0
            self._frame = torch.stack([x.mean(0) * is_number, torch.where(is_number, spread(x), 1.0)])
            self._place(self._chosen(problem(), shuffled(x), spare=self.inducing))

    def _work(self, rows: int, columns: int) -> float:
        side = min(self.inducing, rows)
        return kernel_work(rows * side, 2 * side, columns)

    @torch.no_grad()
    def _place(self, points: Tensor) -> None:
        resize(self.offsets, points.shape)
        self.offsets.copy_((points - self._frame[0]) / self._frame[1])

    @torch.no_grad()
    def _chosen(self, problem: Problem, order: Tensor, *, spare: int = 1) -> Tensor:
        """Fresh greedy points, unless those of the last round or fit give a sample of the rows a higher bound.

        Hyperparameters adapt to the very points that they are fitted with, the more so the fewer there are.
        """
        if len(self._given):
            return self._given
        fresh, fitted = greedy(problem, order, self.inducing, spare=spare), self._fitted[self._fitted.isfinite().all(1)]
        if not len(fitted):
            return fresh
        sample = problem.take(order[-_first_rows(self.inducing) :])
        old, new = (Bound(points).part(sample, ALONE).loss for points in (fitted, fresh))
        return fitted if old < new - _CLEAR_GAIN else fresh

    def _points(self, problem: Problem) -> Tensor:
        if not self.trainable:
            return self._chosen(problem, shuffled(problem.x))
        points = self._frame[0] + self._frame[1] * self.offsets
        return torch.where(points.new_tensor(problem.columns.levels) > 0, points.detach().round(), points)

    def _plan(self, problem: Problem, ranks: Ranks) -> Plan:
        return _Moving(self) if self.trainable else Bound(_agreed(self._points(problem), ranks))

    def _sampled(self, order: Tensor, rows: int, problem: Problem, ranks: Ranks) -> Plan:
        points = _agreed(self._chosen(problem, order, spare=_SPARE), ranks)
        if len(self._fitted) >= len(points):
            self._fitted.fill_(math.inf)[: len(points)] = points
        return Bound(points, order[:rows] if rows < len(order) else None)

    def _released(self, order: Tensor, problem: Problem, ranks: Ranks) -> Plan:
        self._place(_agreed(self._chosen(problem, order, spare=self.inducing), ranks)[: len(self.offsets)])
        return _Moving(self)

    def _stages(self, problem: Problem, *, first_order: bool) -> Iterator[Stage]:
        order, count = shuffled(problem.x), len(problem.x)
        first = _first_rows(self.inducing)
        growing = [count // _GROWTH**power for power in range(int(math.log(max(count / first, 1), _GROWTH)), 0, -1)]
        for rows in [min(first, count)] * (len(_ROUGH_ROWS) - 1) + growing:
            yield Stage(partial(self._sampled, order, rows), rows, rough=True)
        yield Stage(
            partial(self._released, order) if self.trainable else partial(self._sampled, order, count), count, False
        )

    def _posterior(self, problem: Problem) -> Posterior:
        return ProjectedPosterior(problem, self._points(problem))


@dataclass(frozen=True)
class _Moving:
    """The bound at wherever the trained points are now."""

    method: Sparse

    def part(self, problem: Problem, ranks: Ranks, minibatch: slice = ALL) -> Part:
        return Bound(self.method._points(problem)).part(problem, ranks)


def _first_rows(inducing: int) -> int:
    return max(_ROUGH_ROWS[-1], _GROWTH * inducing)


def _agreed(points: Tensor, ranks: Ranks) -> Tensor:
    """The first rank's choice, since another machine's rounding could have led to a different one."""
    return ranks.gather(points if ranks.rank == 0 else points[:0])
