"""Vecchia's approximation: its settings, and the stages in which it is fitted."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.ranks import Ranks
from torchmlpr.data.columns import Columns
from torchmlpr.inference.exact.solver import EXACT
from torchmlpr.inference.order import along, shuffled
from torchmlpr.inference.problem import FunctionPosterior, Moments, Problem
from torchmlpr.inference.solver import ROUGH_ROWS, Solver, Stage, Surrogate, kernel_work, require_room
from torchmlpr.inference.vecchia.left_out import LeftOut
from torchmlpr.inference.vecchia.likelihood import VecchiaLikelihood
from torchmlpr.inference.vecchia.posterior import VecchiaPosterior

_FIRST_ORDER_FACTOR = 4  # minibatches make rows cheap, and a network would learn a small sample by heart
_MINIBATCH_ROWS = 256
_MOST_NEIGHBOURS = {"neighbours": 1000, "prediction_neighbours": 2000}  # each row takes their number cubed


class Vecchia(Solver):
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

    def _start(self, x: Tensor, columns: Columns, problem: Callable[[], Problem], *, reset: bool) -> None:
        for name, most in _MOST_NEIGHBOURS.items():
            require_room(count := min(getattr(self, name) or 0, len(x)), name, x)
            if count > most and self._for_rows(len(x)) is self:
                raise InputError(
                    f"{name} can be at most {most:,}, not {getattr(self, name):,}, since the time grows as its cube. "
                    'To use all rows, set inference="exact".'
                )

    def _work(self, rows: int, columns: int) -> float:
        side = min(self.neighbours + 1, rows)
        return kernel_work(min(rows, self.max_rows) * side**2, side, columns)

    def _for_rows(self, rows: int) -> Solver:
        fewest = min(self.neighbours + 1, self.prediction_neighbours or rows)
        return EXACT if self.neighbours > _MOST_NEIGHBOURS["neighbours"] and rows <= fewest else self

    def _surrogate(self, problem: Problem, ranks: Ranks) -> Surrogate:
        return self._sampled(shuffled(problem.x), len(problem.x), 0, problem, ranks)

    def _sampled(self, order: Tensor, rows: int, variant: int, problem: Problem, ranks: Ranks) -> Surrogate:
        sample = along(len(order), rows, problem.x, variant=variant)
        return VecchiaLikelihood.chosen(problem, order, sample, self.neighbours, ranks)

    def _stages(self, problem: Problem, *, first_order: bool) -> Iterator[Stage]:
        order, most = shuffled(problem.x), min(self.max_rows, len(problem.x))
        rough = [rows * (_FIRST_ORDER_FACTOR if first_order else 1) for rows in ROUGH_ROWS]
        rough = [] if self.neighbours >= len(order) - 1 else rough[:2] if most <= ROUGH_ROWS[0] // 4 else rough
        for variant, rows in [*enumerate(rough, start=1), (0, most)]:
            rows = min(rows, most)
            minibatches = max(rows // _MINIBATCH_ROWS, 1) if first_order else 1
            yield Stage(partial(self._sampled, order, rows, variant), rows, variant > 0, minibatches)

    def _posterior(self, problem: Problem, *, differentiable: bool = False, why: str = "") -> FunctionPosterior:
        return VecchiaPosterior(problem, self.neighbours, self.prediction_neighbours, self.max_rows, why)

    def _leave_one_out(self, problem: Problem) -> Callable[[Problem], Moments]:
        return LeftOut(problem, self.neighbours)
