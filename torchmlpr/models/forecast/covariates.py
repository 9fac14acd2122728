"""The columns other than the time and the series, such as a price, as inputs of a regression."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.data.columns import Columns

_KNOTS = (-1.2, -0.4, 0.4, 1.2)  # in standard deviations, where a covariate's slope may change
_FEWEST_CURVED = 8  # distinct values
_MOST_TERMS = 200


@dataclass(frozen=True)
class Term:
    """A column of numbers, or one `level` of a category as 0 or 1. It enters as a deviation from its series' mean."""

    column: int
    level: int | None
    unit: float = 1.0
    # The least value of a positive column. Such a column's deviation is divided by its series' mean, so that cheap and
    # dear products can share the effect of their prices.
    least: float | None = None
    is_curved: bool = False


def values_of(terms: list[Term], x: Tensor) -> Tensor:
    """(…, terms), from encoded rows."""
    values = [x[..., each.column] if each.level is None else x[..., each.column] == each.level for each in terms]
    return torch.stack([each.to(x) for each in values], dim=-1) if terms else x[..., :0]


def means_of(values: Tensor, series: Tensor, count: int) -> Tensor:
    """(count, terms). A series without rows gets the table's."""
    sums = values.new_zeros(count, values.shape[1]).index_add_(0, series, values)
    sizes = series.bincount(minlength=count)[:, None]
    return (sums / sizes).where(sizes > 0, values.mean(0))


def deviations(terms: list[Term], values: Tensor, means: Tensor) -> Tensor:
    return (values - means) / units(terms, means)


def units(terms: list[Term], means: Tensor) -> Tensor:
    """What a deviation of 1 is, in a series with these means."""
    least = means.new_tensor([each.least or 0 for each in terms])
    return means.maximum(least).where(least > 0, 1.0) * means.new_tensor([each.unit for each in terms])


def curves(terms: list[Term], standardised: Tensor) -> Tensor:
    """A bend at each knot for each curved term, which is 0 at the series' mean."""
    knots, curved = standardised.new_tensor(_KNOTS), [j for j, each in enumerate(terms) if each.is_curved]
    return ((standardised[..., curved, None] - knots) * knots.sign()).relu().flatten(-2)


def features(terms: list[Term], x: Tensor, means: Tensor) -> Tensor:
    """Each term's deviation and then the curves, for encoded rows of series with these means."""
    standardised = deviations(terms, values_of(terms, x), means)
    return torch.cat([standardised, curves(terms, standardised)], dim=-1)


def curve_count(terms: list[Term]) -> int:
    return len(_KNOTS) * sum(each.is_curved for each in terms)


def varying(x: Tensor, series: Tensor, candidates: list[int]) -> list[int]:
    """Those of these columns that change within some series. The level of a series stands for any other."""
    order = series.argsort(stable=True)
    changes = (x[order].diff(dim=0) != 0)[series[order].diff() == 0]
    return [j for j in candidates if changes[:, j].any()]


def terms_of(x: Tensor, series: Tensor, columns: Columns, chosen: list[int]) -> list[Term]:
    terms: list[Term] = []
    for j in chosen:
        terms += [Term(j, level) for level in range(columns.levels[j])] or [_numeric(j, x[:, [j]], series)]
    if len(terms) > _MOST_TERMS:
        widest = max((columns[j] for j in chosen), key=lambda column: len(column.levels))
        cause = f', and "{widest.name}" has {len(widest.levels):,} levels' * bool(widest.levels)
        raise InputError(
            f"A forecast takes at most {_MOST_TERMS} covariates, counting each level of a category{cause}. Leave some "
            "out. A column that tells the series apart belongs in the series setting."
        )
    return terms


def _numeric(column: int, values: Tensor, series: Tensor) -> Term:
    term = Term(column, None, least=max(values.min().item(), 0) or None)
    spread = deviations([term], values, means_of(values, series, int(series.max()) + 1)[series]).square().mean().sqrt()
    return Term(column, None, spread.item() or 1.0, term.least, len(values.unique()) >= _FEWEST_CURVED)


def filled(x: Tensor, time: int, series: Tensor) -> Tensor:
    """With each empty cell interpolated in time within its series, or else at its column's median."""
    table, when, codes = (each.cpu().numpy().copy() for each in (x, x[:, time], series))
    for j in np.flatnonzero(np.isnan(table).any(0)):
        is_empty, usual = np.isnan(table[:, j]), x[:, j].nanmedian().nan_to_num().item()
        for code in np.unique(codes[is_empty]):
            known, wanted = np.flatnonzero((codes == code) & ~is_empty), (codes == code) & is_empty
            known = known[when[known].argsort()]
            table[wanted, j] = np.interp(when[wanted], when[known], table[known, j]) if len(known) else usual
    return x.new_tensor(table)
