"""The evidence of all 2ⁿ labelings at once, for a logistic model.

Given the weights, the labels are independent. So with the points in two halves, the probabilities of all labelings,
summed over S weighted nodes, are one product of a (2^⌊n/2⌋, S) by an (S, 2^⌈n/2⌉) matrix.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchmlpr.core.progress import working
from torchmlpr.models.hyperpriors import VARIANCE_DEVIATION
from torchmlpr.models.laplace import log_standard_normal
from torchmlpr.models.linear.logistic import BayesLogistic

_REACH = 4.75  # prior deviations, beyond which lies 5e-5 of a three-dimensional normal
_SPACING = 1.5  # in widths of the narrowest posterior: the trapezoid rule is then good to 3e-4
_BLOCK = 4096  # nodes, whose tables stay in the processor's cache
_TABLE_CELLS = 2**19  # when sampling: enough draws at once for several threads to share
_NEGLECTED = 1e-5  # of the least evidence
_BATCHES = 64  # whose means give the standard error
_UNDERFLOW = 1e-250


@dataclass(frozen=True)
class Family:
    """Logits offset + design · z, for standard normal z. A further, last entry of z may scale the slopes."""

    offset: Tensor  # (n,)
    design: Tensor  # (n, k)
    origin: Tensor  # (k,): the z at which all raw weights are 0, and the unlikely labelings have their mass
    scaled: Tensor | None  # (k,): which entries are slopes, if their variance is integrated out too

    @classmethod
    @torch.no_grad()
    def of(cls, model: BayesLogistic) -> "Family":
        """Of a model that has its inputs."""
        space = model._weight_space()
        logits, (mean, factor), scaled = space.logits, space.prior, space.is_slope.to(space.prior[0])
        origin = -torch.linalg.pinv(factor) @ mean
        if space.variance_score is None:
            return cls(logits.offset, logits.design, origin, None)
        typical = (-VARIANCE_DEVIATION / 2 * space.variance_score * scaled).exp()
        return cls(logits.offset, logits.design * typical, 0 * origin, scaled)

    @property
    def dimension(self) -> int:
        return self.design.shape[1] + (self.scaled is not None)

    def logits(self, z: Tensor) -> Tensor:
        """(n, S) for z of shape (dimension, S)."""
        if self.scaled is not None:
            z = z[:-1] * (VARIANCE_DEVIATION / 2 * z[-1] * self.scaled[:, None]).exp()
        return torch.addmm(self.offset[:, None], self.design, z)


def all_labelings(points: int) -> Tensor:
    """(2ⁿ, n) of ±1, with the first point changing slowest."""
    return (torch.arange(2**points)[:, None] >> torch.arange(points - 1, -1, -1) & 1) * 2 - 1


class _LogSum:
    """The log of Σ weight × P(labeling | node), in log space, for weights that add up to at most 1.

    A row of either table that cannot add `_NEGLECTED` of the least total so far is never formed. Far from the
    origin few labels are in doubt, so that leaves a small share of the rows.
    """

    def __init__(self, like: Tensor) -> None:
        self._sizes = [len(like) // 2, len(like) - len(like) // 2]
        labelings = [all_labelings(size) for size in self._sizes]
        self._picks = [torch.cat([each < 0, each > 0], dim=1).to(like) for each in labelings]
        self.total, self._floor, self._blocks = like.new_full([2**s for s in self._sizes], -math.inf), -math.inf, 0

    def add(self, logits: Tensor, log_weights: Tensor) -> None:
        up, rows, tables, peaks = logsigmoid(logits), [], [], []
        halves = zip(self._picks, (up - logits).split(self._sizes), up.split(self._sizes), strict=True)
        for (pick, *half), weights in zip(halves, (log_weights, log_weights.new_zeros(())), strict=True):
            both = torch.cat(half)
            rows.append((pick @ both.amax(1) > self._floor).nonzero()[:, 0])
            table = (pick[rows[-1]] @ both).add_(weights)
            peaks.append(table.amax(1, keepdim=True))
            tables.append(table.sub_(peaks[-1]).clamp_min_(-300).exp_())
        cells = rows[0][:, None], rows[1]
        self.total[cells] = self.total[cells].logaddexp((tables[0] @ tables[1].T).log_() + peaks[0] + peaks[1].T)
        self._blocks += 1
        if self._blocks.bit_count() == 1:
            self._floor = self.total.min().item() + math.log(_NEGLECTED)


class Lattice:
    """An even grid in z, fine enough for any labeling's posterior and wide enough for the prior."""

    def __init__(self, family: Family) -> None:
        self._family, design = family, family.design.cpu()
        self._steps = _SPACING / torch.maximum((1 + design.square().sum(0) / 4).sqrt(), design.abs().amax(0))
        self._steps.clamp_max_(1.0)
        # A prior that is sure of the labels has to be pulled into its own tail by the opposite ones.
        pulls = design.norm(dim=1).sum(), (2 * family.offset.abs().sum()).sqrt(), family.origin.norm()
        self._radius, k = _REACH + min(map(float, pulls)) + 3 * self._steps.max().item(), len(self._steps)
        self._mirrored = not family.offset.any()  # then −z gives the opposite labeling what z gives this one
        self.nodes = math.pi ** (k / 2) / math.gamma(k / 2 + 1) * float((self._radius / self._steps).prod())
        self.nodes /= 1 + self._mirrored

    def _blocks(self) -> Iterator[Tensor]:
        """Boxes of nodes as (k, S), the nearest to the origin first."""
        counts = (self._radius / self._steps).ceil()
        sides = counts.clamp_max(round(_BLOCK ** (1 / len(counts))))
        spans = [range(-int(each), int(each)) for each in (counts / sides).ceil()]
        spans[0] = range(0, spans[0].stop) if self._mirrored else spans[0]
        width = sides * self._steps
        corners = torch.tensor(list(itertools.product(*spans)), dtype=torch.float64) * width
        corners = corners[torch.maximum(corners, -corners - width).norm(dim=1) < self._radius]
        corners = corners[(corners + width / 2 - self._family.origin.cpu()).norm(dim=1).argsort()]
        inside = torch.cartesian_prod(*(torch.arange(side).double() + 0.5 for side in sides.tolist()))
        inside = (inside.reshape(len(inside), -1) * self._steps).T.contiguous().to(self._family.design)
        return (inside + corner[:, None] for corner in corners.to(inside))

    def log_evidence(self) -> Tensor:
        total, log_cell = _LogSum(self._family.offset), self._steps.log().sum().item()
        with working("quadrature", round(self.nodes), unit="node") as work:
            for z in self._blocks():
                total.add(self._family.logits(z), log_standard_normal(z.T) + log_cell)
                work.advance(z.shape[1])
        values = total.total.reshape(-1)
        values = values.logaddexp(values.flip(0)) if self._mirrored else values
        return values.log_softmax(0)  # which gives back the prior's mass beyond the grid


def _fill(table: Tensor, up: Tensor, down: Tensor, weights: Tensor | float) -> Tensor:
    """(2ᵐ, S): the weighted probability of each labeling of m points, by doubling, in a buffer that is used again."""
    table[0] = weights
    for done, (rise, fall) in enumerate(zip(up.unbind()[::-1], down.unbind()[::-1], strict=True)):
        known = table[: 2**done]
        torch.mul(known, rise, out=table[2**done : 2 ** (done + 1)])
        known.mul_(fall)
    return table


def _draws(family: Family, count: int, generator: np.random.Generator, zooms: int) -> tuple[Tensor, Tensor | float]:
    """Logits (n, S) and their log weights. With zooms, the proposal adds copies of the prior shrunk to the origin."""
    z = torch.from_numpy(generator.standard_normal((family.dimension, count))).to(family.design)
    if not zooms:
        return family.logits(z), 0.0
    k, scales = len(family.origin), 0.5 ** torch.arange(zooms + 1).to(z)
    own = scales[torch.from_numpy(generator.integers(zooms + 1, size=count)).to(z.device)]
    z[:k] = own * z[:k] + (1 - own) * family.origin[:, None]
    parts = torch.stack([log_standard_normal((z[:k].T - (1 - c) * family.origin) / c) - k * c.log() for c in scales])
    return family.logits(z), parts[0] - parts.logsumexp(0) + math.log(zooms + 1)


def sampled(family: Family, draws: int, seed: int, *, zoom: bool) -> tuple[Tensor, Tensor]:
    """The log evidences and their standard errors, by plain Monte Carlo or, with `zoom`, importance sampling."""
    zooms = math.ceil(math.log2(max(family.design.abs().max().item(), 1))) if zoom else 0
    sizes = [len(range(batch, draws, _BATCHES)) for batch in range(min(_BATCHES, draws))]
    block = min(max(_TABLE_CELLS // 2 ** math.ceil(len(family.offset) / 2), 1024), 4 * _BLOCK)
    for in_logs in (False, True):
        generator = np.random.default_rng(seed)  # its normals come three times as fast as torch's
        sums = family.offset.new_full((2, 2 ** len(family.offset)), -math.inf)  # of the batches' means and squares
        with working("sampling", draws, unit="draw") as work:
            for size in sizes:
                blocks = (_draws(family, min(block, size - at), generator, zooms) for at in range(0, size, block))
                mean = (_log_total if in_logs else _total)(blocks) - math.log(size)
                sums = sums.logaddexp(torch.stack([mean, 2 * mean]) + math.log(size / draws))
                work.advance(size)
        if sums[0].min() > math.log(_UNDERFLOW):
            break
    return sums[0], ((sums[1] - 2 * sums[0]).expm1().clamp_min(0) / max(len(sizes) - 1, 1)).sqrt()


def _total(blocks: Iterator[tuple[Tensor, Tensor | float]]) -> Tensor:
    """In plain probabilities, which take no exponential for each row of the tables, but may underflow."""
    total, up, left, right = None, *[torch.empty(0)] * 3
    for logits, log_weights in blocks:
        (n, count), half = logits.shape, len(logits) // 2
        if up.shape != logits.shape:  # fresh memory for each block would have to be faulted in each time
            up, left, right = (logits.new_empty(rows, count) for rows in (n, 2**half, 2 ** (n - half)))
        up, down = torch.sigmoid(logits, out=up), logits.neg_().sigmoid_()
        _fill(left, up[:half], down[:half], log_weights.exp() if isinstance(log_weights, Tensor) else 1.0)
        _fill(right, up[half:], down[half:], 1.0)
        total = left @ right.T if total is None else total.addmm_(left, right.T)
    assert total is not None
    return total.reshape(-1).log()


def _log_total(blocks: Iterator[tuple[Tensor, Tensor | float]]) -> Tensor:
    """Labeling by labeling in log space, for draws so far apart that no common scale suits them."""
    total = None
    for logits, log_weights in blocks:
        both, picks = torch.cat([logsigmoid(-logits), logsigmoid(logits)]), all_labelings(len(logits)).split(256)
        part = torch.cat([(torch.cat([p < 0, p > 0], 1).to(both) @ both + log_weights).logsumexp(1) for p in picks])
        total = part if total is None else total.logaddexp(part)
    assert total is not None
    return total
