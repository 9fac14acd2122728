"""Each model's evidence for every labeling of some points, and the order in which to plot them."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of
from torchmlpr.core.errors import InputError, Note, unknown, warn_of
from torchmlpr.core.progress import working
from torchmlpr.data.columns import Columns
from torchmlpr.evidence.enumeration import Family, Lattice, all_labelings, sampled
from torchmlpr.evidence.estimators import MOST_QUADRATURE_DIMENSIONS, estimate
from torchmlpr.evidence.members import blamed_on, integrand_of, is_own
from torchmlpr.models.base import task_of
from torchmlpr.models.linear.logistic import BayesLogistic

if TYPE_CHECKING:
    import pandas as pd

_MOST_POINTS = 22
_MOST_POINTS_ONE_BY_ONE = 12
_MOST_NODES = {"auto": 2e8, "quadrature": 2e9}
_DRAWS, _DRAWN_CELLS = 2**22, 2**38  # by default; and draws × labelings at most
_LARGEST_ERROR = 0.15  # as for 50 effective draws
_TIE = 1e-3  # nats
_MOST_GROUPS = 4096  # that the paper's ordering, which is quadratic, is applied to


@dataclass(frozen=True)
class Labelings:
    """What `over_labelings` found. The tensors have a row for each model in `names`, and a column for each labeling."""

    names: tuple[str, ...]
    x: Tensor  # (n, d)
    log_evidence: Tensor
    standard_error: Tensor  # 0 from quadrature, and NaN from Laplace's approximation
    reliable: Tensor
    methods: tuple[str, ...]

    @cached_property
    def labelings(self) -> Tensor:
        """(2ⁿ, n) of ±1, in the order of `itertools.product([-1, 1], repeat=n)`."""
        return all_labelings(len(self.x)).to(self.x.device)

    @cached_property
    def groups(self) -> list[Tensor]:
        """The labelings' positions, merged where every model gives them equal evidence, in the order for a plot.

        That is Murray and Ghahramani's order, which keeps similar sets together, with the least total evidence last.
        Beyond 4,096 groups it is by total evidence alone.
        """
        values = self.log_evidence.cpu().T
        group = torch.zeros(len(values), dtype=torch.long)
        for column in values.T:  # split each group at the gaps in this model's evidence
            order = column.argsort(stable=True)
            order = order[group[order].argsort(stable=True)]
            starts = (group[order].diff() != 0) | (column[order].diff() > _TIE / 10)
            group[order] = torch.cat([starts.new_zeros(1), starts]).cumsum(0)
        members = group.argsort(stable=True).to(self.x.device).split(group.bincount().tolist())
        evidence = values.new_zeros(len(members), values.shape[1]).index_put_((group,), values).exp()
        few = len(members) <= _MOST_GROUPS
        return [members[i] for i in (_chain(evidence) if few else evidence.sum(1).argsort(descending=True).tolist())]

    def most_probable(self, model: str) -> Tensor:
        """The labelings to which a model gives the most evidence, ties included, as (ties, n)."""
        values = self._of(model)
        return self.labelings[values >= values.max() - _TIE]

    def least_probable(self, model: str) -> Tensor:
        values = self._of(model)
        return self.labelings[values <= values.min() + _TIE]

    def table(self) -> "pd.DataFrame":
        """A row for each model: the labelings that it wins, its extremes, and how they were estimated."""
        import pandas as pd

        values = self.log_evidence.cpu()
        columns = {
            "wins": values.argmax(0).bincount(minlength=len(values)).numpy(),
            "largest": values.amax(1).exp().numpy(),
            "smallest": values.amin(1).exp().numpy(),
            "total": values.logsumexp(1).exp().numpy(),
            "unreliable": (~self.reliable).sum(1).cpu().numpy(),
            "method": self.methods,
        }
        return pd.DataFrame(columns, index=pd.Index(self.names, name="model"))

    def _of(self, model: str) -> Tensor:
        if model not in self.names:
            raise unknown("model", model, self.names)
        return self.log_evidence[self.names.index(model)]


def _chain(evidence: Tensor) -> list[int]:
    """From the least total evidence on: the farthest set whose nearest neighbour is the last, or else the closest."""
    distances = torch.cdist(evidence, evidence, p=1).fill_diagonal_(math.inf)
    order, waiting = [int(evidence.sum(1).argmin())], torch.ones(len(evidence), dtype=torch.bool)
    nearest, neighbour = distances.min(1)
    for _ in range(len(evidence) - 1):
        last = order[-1]
        waiting[last], apart = False, distances[last].clone()
        attached = waiting & (apart <= nearest)
        order.append(int(apart.where(attached, -1).argmax() if attached.any() else apart.argmin()))
        distances[:, last] = math.inf
        stale = waiting & (neighbour == last)
        nearest[stale], neighbour[stale] = distances[stale].min(1)
    return order[::-1]


def over_labelings(
    models: Mapping[str, Any], x: Any, method: str, draws: int | None, seed: int, device: torch.device
) -> Labelings:
    points = Columns.of(x).encode(x).detach()
    if not len(points):
        raise InputError("x has no rows.")
    if len(points) > _MOST_POINTS:
        raise InputError(
            f"x has {len(points):,} points, whose 2^{len(points)} labelings are too many to enumerate. Pass at most "
            f"{_MOST_POINTS}, or use fit(x, y) for the labeling that you have."
        )
    for name, model in models.items():
        if not (is_own(model) or task_of(model) == "classification"):
            raise InputError(f'"{name}" is a {type(model).__name__}, which gives a labeling no probability.')
    rows, notes = [], []
    for name, model in models.items():
        with blamed_on(name), torch.no_grad(), working(f'"{name}"'):
            together = not is_own(model) and method not in ("laplace", "smc")
            rows.append((_together if together else _one_by_one)(model, x, method, draws, seed, device))
        if count := int((~rows[-1][2]).sum()):
            message = f'The evidence of "{name}" is unreliable for {count:,} of the {2 ** len(points):,} labelings.'
            notes.append(Note("unreliable", f"{message} Raise draws, or try another method.", worrying=True))
    warn_of(notes)
    *tensors, methods = zip(*rows, strict=True)
    values, errors, reliable = (torch.stack([row.to(device_of(x)) for row in each]) for each in tensors)
    return Labelings(tuple(models), points, values, errors, reliable, methods)


def _conditioned(model: BayesLogistic, x: Any, y: Tensor, device: torch.device) -> BayesLogistic:
    twin = copy.deepcopy(model).to(device, torch.float64)
    twin._set_data(x, y, reset=True)
    return twin


def _together(
    model: BayesLogistic, x: Any, method: str, draws: int | None, seed: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, str]:
    family, count = Family.of(_conditioned(model, x, torch.ones(len(x)), device)), 2 ** len(x)
    exact = family.offset.new_zeros(count), family.offset.new_ones(count, dtype=torch.bool)
    if not family.design.any():
        return sampled(family, 1, seed, zoom=False)[0], *exact, "closed form"
    if method in _MOST_NODES:
        lattice = Lattice(family) if family.scaled is None and family.dimension <= MOST_QUADRATURE_DIMENSIONS else None
        if lattice is not None and lattice.nodes <= _MOST_NODES[method]:
            return lattice.log_evidence(), *exact, "quadrature"
        if method == "quadrature":
            need = f"would need {lattice.nodes:.1g} nodes for so wide a prior" if lattice else "takes a held prior"
            raise InputError(f'Quadrature {need}, on up to {MOST_QUADRATURE_DIMENSIONS} weights. Use method="auto".')
    plain = method == "monte_carlo"
    values, errors = sampled(family, draws or min(_DRAWS, _DRAWN_CELLS // count), seed, zoom=not plain)
    return values, errors, errors <= _LARGEST_ERROR, "monte_carlo" if plain else "importance"


def _one_by_one(
    model: Any, x: Any, method: str, draws: int | None, seed: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, str]:
    if len(x) > _MOST_POINTS_ONE_BY_ONE:
        raise InputError(
            f"Its labelings have to be estimated one by one, and {2 ** len(x):,} are too many to enumerate so. "
            f"Pass at most {_MOST_POINTS_ONE_BY_ONE} points."
        )
    generator, found = torch.Generator().manual_seed(seed), []
    with working("one by one", 2 ** len(x), unit="labeling") as work:
        for y in all_labelings(len(x)).double():
            member = model if is_own(model) else _conditioned(model, x, y, device)
            found.append(estimate(integrand_of(member, x, y, generator), method, draws)[0])
            work.advance()
    values, errors = torch.tensor([(each.log_evidence, each.standard_error) for each in found], dtype=torch.float64).T
    methods = " and ".join(dict.fromkeys(each.method for each in found))
    return values, errors, torch.tensor([not each.doubt for each in found]), methods
