"""What all series of a table have in common: their time axis, and the terms of their model.

A series is f(t) = u(t)ᵀ s(t) plus noise. The entries of the state s come in `Piece`s, each with its own features u.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.data.columns import Columns
from torchmlpr.models.forecast import covariates
from torchmlpr.models.forecast.clock import Clock
from torchmlpr.models.forecast.covariates import Term
from torchmlpr.models.forecast.events import Events, Holidays
from torchmlpr.models.forecast.seasons import Season, periods_for, seasons_of

TREND, SHORT_TERM, HOLIDAYS, COVARIATES = "trend", "short-term", "holidays", "covariates"
_LONG = 200  # steps, from which a slow change of the slope can be told from a line
MONTHS = 12  # the longest cycle, in steps, among the series that the priors were set on
_HOLIDAY_HARMONICS = 3  # of each season of a week or less, by which a holiday's effect may depend on its day and hour
_LONGEST_SHORT_SEASON = 7.5  # days


class Piece(NamedTuple):
    """`width` entries of the state. They are constant coefficients, unless the name of a `timescale` is given."""

    name: str  # of the hyperparameter that is their variance
    component: str
    width: int = 1
    timescale: str | None = None
    season: Season | None = None  # whose harmonics they are

    @property
    def is_shared(self) -> bool:
        """Whether other series can tell what its coefficients are likely to be."""
        return self.timescale is None and self.component != TREND


@dataclass(frozen=True)
class Design:
    """`time` and `series` are positions among the columns."""

    time: int
    series: int | None
    clock: Clock
    span: float  # of the longest series, in steps
    seasons: list[Season]
    events: Events
    terms: list[Term]
    is_whole: bool  # whether the targets are counts

    @classmethod
    def of(
        cls, x: Tensor, y: Tensor, columns: Columns, roles: tuple[int, int | None], seasons: Any, holidays: Holidays
    ) -> "Design":
        time, series = roles
        codes = series_codes(x, series)
        clock, events = Clock.of(x[:, time], codes, columns[time]), Events({}, [])
        first, last = ends_of(clock.steps(x[:, time]), codes, int(codes.max()) + 1)
        span = (last - first).max().item()
        if holidays is not None and not clock.is_dated:
            raise InputError(f'holidays needs dates, and column "{columns[time].name}" holds numbers.')
        if holidays is not None:
            events = Events.of(holidays, *clock.periods(x[:, time], columns[time]), in_months=clock.months > 0)
        chosen = covariates.varying(x, codes, [j for j in range(len(columns)) if j not in roles])
        terms, is_whole = covariates.terms_of(x, codes, columns, chosen), are_counts(y)
        found = seasons_of(periods_for(seasons, clock, span), clock)
        return cls(time, series, clock, span, found, events, terms, is_whole and y.max().item() < 2**40)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Design":
        parts: dict[str, Any] = {
            "clock": Clock(**stored["clock"]),
            "seasons": [Season(**each) for each in stored["seasons"]],
            "events": Events(**stored["events"]),
            "terms": [Term(**each) for each in stored["terms"]],
        }
        return cls(**stored | parts)

    def with_season(self, period: float) -> "Design":
        return replace(self, seasons=seasons_of([*(each.period for each in self.seasons), period], self.clock))

    @property
    def columns(self) -> list[int]:
        """The positions of those that it uses."""
        return sorted(
            {self.time, self.time if self.series is None else self.series, *(each.column for each in self.terms)}
        )

    @property
    def cycle(self) -> float:
        """The steps in a year, or what stands for one: the priors' measure of how fine the steps are."""
        guess = max((each.period for each in self.seasons), default=min(self.span / 12, MONTHS))
        natural = self.clock.calendar.get("year") or max(guess, self.span / 40)
        return min(max(natural, 1), max(MONTHS, self.span / 3))

    @property
    def _holiday_seasons(self) -> list[Season]:
        return [each for each in self.seasons if each.period * self.clock.step < _LONGEST_SHORT_SEASON]

    @cached_property
    def pieces(self) -> list[Piece]:
        """In the order of `features`."""
        slopes = ["slope", *["slow_slope"] * (self.span >= _LONG)]
        pieces = [Piece("level", TREND), *(Piece(name, TREND, 1, f"{name}_timescale") for name in slopes)]
        pieces.append(Piece("line", TREND))
        pieces.append(Piece("short_term", SHORT_TERM, 1, "short_term_timescale"))
        if self.cycle > MONTHS:
            pieces += [Piece("medium_term", SHORT_TERM, 1, f"medium_term_{name}") for name in ("timescale", "rise")]
        for each in self.seasons:
            pieces.append(Piece(f"season[{each.name}]", each.name, 2 * len(each.harmonics), season=each))
            pieces.append(
                Piece(f"drift[{each.name}]", each.name, 2 * len(each.drifting), f"drift_cycles[{each.name}]", each)
            )
        timing = sum(2 * len(each.harmonics[:_HOLIDAY_HARMONICS]) for each in self._holiday_seasons)
        pieces.append(Piece("holiday", HOLIDAYS, self.events.width))
        pieces.append(Piece("near_holiday", HOLIDAYS, 2 * self.events.width + timing * bool(self.events.width)))
        pieces.append(Piece("covariate", COVARIATES, len(self.terms)))
        pieces.append(Piece("curve", COVARIATES, covariates.curve_count(self.terms)))
        return [each for each in pieces if each.width]

    @property
    def width(self) -> int:
        return sum(each.width for each in self.pieces)

    @property
    def components(self) -> list[str]:
        """From the slowest to the fastest."""
        present = {each.component for each in self.pieces}
        order = [TREND, *(each.name for each in reversed(self.seasons)), HOLIDAYS, COVARIATES, SHORT_TERM]
        return [name for name in order if name in present]

    def place(self, name: str) -> int:
        """In the state, of the first entry with this name."""
        return sum(each.width for each in self.pieces[: [each.name for each in self.pieces].index(name)])

    def by_entry(self, values: list[Any], like: Tensor) -> Tensor:
        """A value for each piece, repeated for each of its entries."""
        spread = [value for value, piece in zip(values, self.pieces, strict=True) for _ in range(piece.width)]
        return torch.tensor(spread, device=like.device)

    def features(self, x: Tensor, columns: Columns, ends: Tensor, means: Tensor) -> Tensor:
        """(…, width) for encoded rows, given their series' last training time in steps, and its covariates' means."""
        times, column = x[..., self.time], columns[self.time]
        phases = self.clock.phases(times.flatten(), column).view(times.shape)
        parts = [torch.ones_like(times[..., None]) for each in self.pieces if each.component in (TREND, SHORT_TERM)]
        parts[self.place("line")] = (self.clock.steps(times) - ends)[..., None]
        for each in self.seasons:
            cycles = phases / each.period
            if each.is_monthly:
                cycles = self.clock.through_month(times.flatten(), column).view(times.shape)
            parts += [each.features(cycles, each.harmonics), each.features(cycles, each.drifting)]
        if self.events.width:
            starts, width = self.clock.periods(times.flatten(), column)
            parts += (near := [self.events.features(starts.view(times.shape) + k * width, width) for k in (0, -1, 1)])
            for each in self._holiday_seasons:
                parts.append(
                    near[0][..., :1] * each.features(phases / each.period, each.harmonics[:_HOLIDAY_HARMONICS])
                )
        return torch.cat([*parts, covariates.features(self.terms, x, means)], dim=-1)


def are_counts(y: Tensor) -> bool:
    return bool(((y % 1 == 0) & (y >= 0)).all())


def series_codes(x: Tensor, series: int | None) -> Tensor:
    return x.new_zeros(len(x), dtype=torch.long) if series is None else x[:, series].long()


def ends_of(values: Tensor, codes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each series, or 0 for one without rows."""
    low, high = (
        values.new_zeros(count).scatter_reduce(0, codes, values, how, include_self=False) for how in ("amin", "amax")
    )
    return low, high
