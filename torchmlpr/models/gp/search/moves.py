"""The kernels to start from, and the changes that lead from one to the next. Unchanged terms keep their values."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from torchmlpr.core.parameters import fixed
from torchmlpr.data.columns import Columns
from torchmlpr.kernels import RBF, Kernel, Linear, Matern, Periodic, Product, Stationary, Sum
from torchmlpr.kernels.base import leaves_of
from torchmlpr.kernels.composite import terms_of
from torchmlpr.kernels.expressions import write
from torchmlpr.kernels.periodogram import CALENDAR, strongest_period
from torchmlpr.models.gp.process import Process
from torchmlpr.models.gp.search.screening import Screen, vanishing_point
from torchmlpr.training.search import Move

_MOST_TERMS, _MOST_SCALES, _MOST_COLUMNS_OFFERED = 5, 3, 2
_WORTH_A_FIT = 1.0  # nats that the screen must promise
_GUESS = 10.0  # nats that a change is taken to promise where there is no screen for it
# With few distinct values some period fits any function, and in a table that is the likelier story.
_FEWEST_VALUES_FOR_A_CYCLE = {True: 12, False: 24}
_SAME_PERIOD = 0.02  # relative
_SMOOTHNESS = {2.5: (1.5, None), 1.5: (0.5, 2.5), 0.5: (1.5,), None: (2.5,)}  # Matern's nu, and None for the RBF


def cycle_of(term: Kernel) -> Periodic | None:
    return next((leaf for leaf in leaves_of(term) if isinstance(leaf, Periodic)), None)


def structure(kernel: Kernel) -> str:
    """The kernel's expression without its hyperparameters, but for the periods."""
    return " + ".join(map(_structure, terms_of(kernel)))


def _structure(term: Kernel) -> str:
    text, cycle = write(term, None), cycle_of(term)
    if cycle is None:
        return text
    period = f"{cycle.period.item():.4g}" if cycle.period.requires_grad else f"fixed({cycle.period.item():g})"
    own = write(cycle, None)
    return text.replace(own, f"{own[:-1]}, period={period})" if own.endswith(")") else f"{own}(period={period})", 1)


def _move(kind: Any, terms: Sequence[Kernel]) -> Move[Kernel]:
    kernel = copy.deepcopy(terms[0] if len(terms) == 1 else Sum(terms))
    return Move(kind, tuple(sorted(map(_structure, terms))), kernel)


class Moves:
    """The moves for one table. Cycles are sought in all rows (x, y), of which the fits may see only some."""

    def __init__(self, x: Tensor, y: Tensor, columns: Columns) -> None:
        self._x, self._y, self._columns = x, y, columns
        self._alone = len(columns) == 1
        fewest = _FEWEST_VALUES_FOR_A_CYCLE[self._alone]
        self._cyclic = [i for i, column in enumerate(columns) if not column.levels and len(x[:, i].unique()) >= fewest]
        self._periods: dict[tuple[int, tuple[float, ...]], float] = {}

    def seeds(self) -> Iterator[Move[Kernel]]:
        """Each starts from the data. A fitted smooth term may have taken in the season, or stalled on a plateau."""
        yield _move("one scale", [Matern()])
        if self._alone and self._cyclic:
            yield _move("first season", [Matern(), self._season(0, self._strongest(0, []))])
        yield _move("two scales", [Matern(), Matern()])
        if self._alone:
            yield _move("line", [Linear()])

    def __call__(self, process: Process) -> Iterator[Move[Kernel]]:
        """The changes to a fitted model's kernel, the most promising first."""
        terms, screen = terms_of(process.kernel), Screen(process)
        offers = [*self._reshaped_cycles(terms), *_reshaped_scales(terms)]
        for index, term in enumerate(terms) if len(terms) > 1 else ():
            rest = _move(("drop", write(term, None), len(terms)), _with(terms, index))
            offers.append((math.inf if screen.is_idle(term) else 0.0, rest))
        if not self._alone and (columns := screen.additive_columns()):
            offers.append((3 * _GUESS, _move("additive", [Matern(dims=self._dims(column)) for column in columns])))
        if len(terms) < _MOST_TERMS:
            offers += [(gain, _move(kind, [*terms, term])) for gain, kind, term in self._further_terms(terms, screen)]
        return (move for _, move in sorted(offers, key=lambda offer: -offer[0]))

    def _further_terms(self, terms: list[Kernel], screen: Screen) -> Iterator[tuple[float, Any, Kernel]]:
        """Seasons, functions of one column, a trend and a further scale, each with the gain that it promises."""
        present, offers = {write(term, None) for term in terms}, list[tuple[float, Any, Kernel]]()
        alone = [0.0] if self._alone else [screen.of_column(i) for i in range(len(self._columns))]
        for column, gain in enumerate(alone):
            term = Matern(dims=self._dims(column))
            if not any(isinstance(other, Stationary) and other.dims == term.dims for other in terms):
                offers.append((gain, ("column", column), term))
        for column in self._cyclic:
            taken = [c.period.item() for c in map(cycle_of, terms) if c is not None and self._column_of(c) == column]
            found = (self._strongest(column, taken), screen.left_over(column, taken))
            gains = [(screen.of_cycle(column, p), p) for p in found if not any(_alike(p, other) for other in taken)]
            if gains and max(gains)[0] > alone[column]:
                offers.append((max(gains)[0], ("season", column, len(taken)), self._season(column, max(gains)[1])))
        promising = sorted((offer for offer in offers if offer[0] > _WORTH_A_FIT), key=lambda offer: -offer[0])
        yield from promising[:_MOST_COLUMNS_OFFERED]
        # A smooth term can stand in for a line within the data, so along one column a line is tried regardless.
        if "linear" not in present and (gain := max(screen.of_trend(), _GUESS * self._alone)) > _WORTH_A_FIT:
            yield gain, "trend", Linear()
        scales = sum(_is_scale(term) and term.dims is None for term in terms)
        if scales < (_MOST_SCALES if self._alone else 2):
            yield _GUESS / 2, ("further scale", scales), Matern()

    def _reshaped_cycles(self, terms: list[Kernel]) -> Iterator[tuple[float, Move[Kernel]]]:
        """A cycle may change linearly in size, drift in shape, or keep to the calendar."""
        for index, term in enumerate(terms):
            if (cycle := cycle_of(term)) is None:
                continue
            column, period, kinds = self._column_of(cycle), cycle.period.item(), set(map(type, leaves_of(term)))
            changes: dict[Any, Kernel] = {}
            if Linear not in kinds and (point := vanishing_point(self._x[:, column], self._y, period)) is not None:
                changes["growth"] = Product([term, Linear(center=point, dims=cycle.dims)])
            if RBF not in kinds:
                changes["drift"] = Product([term, RBF(dims=cycle.dims)])
            for days in CALENDAR if self._columns[column].kind == "date" and cycle.period.requires_grad else ():
                if _alike(period, days):
                    changes["calendar", len(kinds)] = held = copy.deepcopy(term)
                    leaves_of(held)[0].period = fixed(days)
            for kind, changed in changes.items():
                yield 2 * _GUESS, _move((kind, index), _with(terms, index, changed))

    def _strongest(self, column: int, taken: list[float]) -> float:
        key = column, tuple(float(f"{period:.4g}") for period in taken)
        if key not in self._periods:
            self._periods[key] = strongest_period(self._x[:, column], self._y, taken)
        return self._periods[key]

    def _season(self, column: int, period: float) -> Kernel:
        return Periodic(period, dims=self._dims(column))

    def _dims(self, column: int) -> list[int | str] | None:
        return None if self._alone else [self._columns[column].name if self._columns.named else column]

    def _column_of(self, leaf: Kernel) -> int:
        return self._columns.positions(leaf.dims)[0]


def _alike(period: float, other: float) -> bool:
    return abs(period / other - 1) < _SAME_PERIOD


def _is_scale(term: Kernel) -> bool:
    return isinstance(term, Stationary) and not isinstance(term, Periodic)


def _with(terms: list[Kernel], index: int, *replacement: Kernel) -> list[Kernel]:
    return [*terms[:index], *replacement, *terms[index + 1 :]]


def _reshaped_scales(terms: list[Kernel]) -> Iterator[tuple[float, Move[Kernel]]]:
    """Each smooth term a step rougher, or a step smoother."""
    for index, term in enumerate(terms):
        for rank, nu in enumerate(_SMOOTHNESS[getattr(term, "nu", None)], 1) if _is_scale(term) else ():
            settings: dict[str, Any] = {"lengthscale": term.lengthscale, "variance": term.variance, "dims": term.dims}
            changed = RBF(**settings) if nu is None else Matern(nu, **settings)
            promise = _GUESS / rank / (1 if term.dims is None else 4)
            yield promise, _move(("smoothness", index, nu), _with(terms, index, changed))
