"""Series of one kind and of similar length, padded into one array, and their state-space model."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from torchmlpr.data.columns import Columns
from torchmlpr.inference.state_space import BLOCK, Innovations, StateSpace, innovations
from torchmlpr.models.forecast.design import Design, series_codes
from torchmlpr.models.forecast.dynamics import dynamics_of
from torchmlpr.models.forecast.panel import BY_ROW, Panel, in_order
from torchmlpr.models.forecast.priors import Hyperparameters
from torchmlpr.models.forecast.scales import POSITIVE, SPARSE, Scale

_CELLS_AT_ONCE, _GPU_FACTOR = 2**19, 128  # of the matrices in one step of the filter, so that they stay in the cache
_MOST_FEATURE_CELLS = 2**23
_LEAST_NOISE = 1e-12  # of the level's prior variance, below which a factorisation could fail
# The prior mean of a positive series' line, in its standard deviations: more such series grow than shrink.
_GROWTH = 0.7
_ROWS_FOR_HYPERPARAMETERS, _RUN = 2048, 16  # of a longer series: the latest half, and half in runs from all the rest


@dataclass(frozen=True)
class Table:
    """A model's training rows, with all that it knows about them."""

    design: Design
    columns: Columns
    panel: Panel
    x: Tensor
    y: Tensor  # (n,)

    @cached_property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(self.design)

    @cached_property
    def codes(self) -> Tensor:
        return series_codes(self.x, self.design.series)

    @cached_property
    def lengths(self) -> Tensor:
        return self.codes.bincount(minlength=len(self.panel.kind))

    @property
    def present(self) -> Tensor:
        """The codes of the series that have rows."""
        return self.lengths.nonzero()[:, 0]

    def at_once(self, series: int = 1) -> int:
        """How many draws of so many series' hyperparameters the filter should take together."""
        cells = _CELLS_AT_ONCE * (_GPU_FACTOR if self.x.is_cuda else 1)
        return max(cells // (self.design.width + BLOCK) ** 2 // series, 1)

    def batches(self, series: Tensor, new: Tensor | None = None, *, draws: int = 1) -> Iterator["Batch"]:
        """Of these series, with any `new` encoded rows among their own. Codes past the known ones are new series."""
        x = self.x if new is None else torch.cat([self.x, new])
        codes, steps = series_codes(x, self.design.series), self.design.clock.steps(x[:, self.design.time])
        order, lengths = in_order(codes, steps), codes.bincount(minlength=int(series.max()) + 1 if len(series) else 0)
        offsets, rank = lengths.cumsum(0) - lengths, torch.empty_like(order)
        rank[order] = torch.arange(len(order), device=order.device) - offsets[codes[order]]
        # The first new row of each series goes in the same place, so that all rows before it can simply be filtered.
        before = lengths.scatter_reduce(0, codes[len(self.x) :], rank[len(self.x) :], "amin")
        entries = series.clamp_max(len(self.panel.kind) - 1)
        for chosen in self._grouped(self.panel.kind[entries].tolist(), lengths[series].tolist(), draws):
            own = series[chosen]
            first = int(before[own].max())
            places = (
                torch.arange(first + int((lengths - before)[own].max()), device=x.device) - first + before[own, None]
            )
            rows = order[offsets[own, None] + places.clamp_min(0).minimum(lengths[own, None] - 1)]
            is_there = (places >= 0) & (places < lengths[own, None])
            yield self._batch(entries[chosen], x[rows], steps[rows], rows.where(is_there, -1), first)

    def _grouped(self, kinds: list[float], lengths: list[int], draws: int) -> Iterator[list[int]]:
        group: list[int] = []
        for each in sorted(range(len(kinds)), key=lambda place: (kinds[place], -lengths[place])):
            longest = lengths[group[0]] if group else 0
            is_full = (
                len(group) >= self.at_once(draws) or len(group) * longest * self.design.width > _MOST_FEATURE_CELLS
            )
            if group and (is_full or kinds[each] != kinds[group[0]] or longest > 1.5 * lengths[each] + BLOCK):
                yield group
                group = []
            group.append(each)
        yield from [group] * bool(group)

    def _batch(self, series: Tensor, x: Tensor, steps: Tensor, rows: Tensor, first: int) -> "Batch":
        panel = self.panel
        features = self.design.features(x, self.columns, panel.end[series, None], panel.covariate_means[series, None])
        is_seen = (rows >= 0) & (rows < len(self.y))
        known = rows.where(is_seen, 0)
        y = self.y[known].where(is_seen, (panel.level - panel.shift)[series, None])
        further = (each[known] * is_seen for each in (panel.working, panel.weight - 1, panel.outlier, panel.jump))
        working, weight, outlier, jump = further
        return Batch(self, first, series, rows, steps, features, is_seen.to(y), y, working, weight + 1, outlier, jump)


@dataclass(frozen=True)
class Batch:
    """Its tensors are (series, rows). Padding repeats the time of the row beside it, and is not `seen`."""

    table: Table
    first: int  # the place of each series' first new row
    series: Tensor  # (series,): their entries in the panel
    rows: Tensor  # among the training rows and then the new ones, or −1 for padding
    steps: Tensor
    features: Tensor  # (series, rows, entries of the state)
    seen: Tensor
    y: Tensor
    working: Tensor
    weight: Tensor
    outlier: Tensor
    jump: Tensor

    @property
    def kind(self) -> int:
        return int(self.table.panel.kind[self.series[0]])

    @property
    def mode(self) -> Tensor:
        return self.table.panel.mode.detach()[self.series, None]

    @property
    def draws(self) -> Tensor:
        return self.mode + self.table.panel.offsets[self.series]

    def take(self, chosen: Tensor) -> "Batch":
        """Some of its series, by their places in rising order."""
        if len(chosen) == len(self.series):
            return self
        return replace(self, **{each.name: getattr(self, each.name)[chosen] for each in fields(self)[2:]})

    def thinned(self) -> "Batch":
        """With few enough rows to estimate the hyperparameters from. Any subset has an exact likelihood of its own."""
        if (length := self.rows.shape[1]) <= _ROWS_FOR_HYPERPARAMETERS:
            return self
        half = _ROWS_FOR_HYPERPARAMETERS // 2
        runs = torch.randperm((length - half) // _RUN, generator=torch.Generator().manual_seed(0))[: half // _RUN]
        earlier = (runs.sort().values[:, None] * _RUN + torch.arange(_RUN)).flatten()
        kept = torch.cat([earlier, torch.arange(length - half, length)]).to(self.rows.device)
        thin = replace(self, **{each.name: getattr(self, each.name)[:, kept] for each in fields(self)[3:]})
        return replace(thin, jump=self.jump.cumsum(1)[:, kept].diff(prepend=0 * self.jump[:, :1]))

    def remember(self) -> None:
        """Write its rows' further values back into the panel."""
        for name in BY_ROW:
            getattr(self.table.panel, name)[self.rows[self.seen > 0]] = getattr(self, name)[self.seen > 0]

    def scale(self, values: Tensor) -> Scale:
        """(series, draws, 1), for these draws of the hyperparameters."""
        power = values[..., self.table.hyperparameters.names.index("power")]
        return self.table.panel.scale(self.series, power).at(slice(None), slice(None), None)

    def space(self, values: Tensor) -> StateSpace:
        """The model for (series, draws, hyperparameters) values."""
        design, panel, series = self.table.design, self.table.panel, self.series
        raw = dict(zip(self.table.hyperparameters.names, values[..., None].unbind(-2), strict=True))
        own = {name: each.exp() for name, each in raw.items()}
        diffuse, likeness = panel.level_variance[series, None], raw.get("likeness", 0 * own["noise"])
        dynamics = dynamics_of(
            design, own, diffuse, panel.pattern[series, None] * likeness, _GROWTH * (self.kind == POSITIVE)
        )

        steps, (first, last) = self.steps[:, None], (each[series, None, None] for each in (panel.start, panel.end))
        gaps = steps.diff(prepend=steps[..., :1])
        growth = (raw["noise_growth"] * ((steps - last) / (last - first + 1)).clamp(-1, 0)).exp()
        walk = gaps * (own["level"] * growth + dynamics.walk) + self.jump[:, None]
        noise = own["noise"] * growth * self.weight[:, None] + self.outlier[:, None] + _LEAST_NOISE * diffuse[..., None]
        z = (
            self.working[:, None].expand_as(noise)
            if self.kind == SPARSE
            else self.scale(values).forward(self.y[:, None])
        )
        return StateSpace(*dynamics[:4], self.features[:, None], gaps, walk, noise, self.seen[:, None], z)

    def likelihood(self, values: Tensor) -> tuple[Tensor, Innovations]:
        """The log likelihood (series, draws) in the data's units, and the errors that it comes from."""
        parts = [innovations(self.space(each)) for each in values.split(self.table.at_once(len(values)), dim=1)]
        found, seen = Innovations(*(torch.cat(each, dim=1) for each in zip(*parts, strict=True))), self.seen[:, None]
        slopes = 0.0 if self.kind == SPARSE else (self.scale(values).log_slope(self.y[:, None]) * seen).sum(-1)
        return found.log_likelihood(seen) + slopes, found
