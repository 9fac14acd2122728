"""The principal axes of complete, centred rows, and how many of them stand above the noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.ranks import ALONE, Ranks

_NARROWEST_TO_HALVE = 128  # columns; below that, reading the rows twice costs more than it saves
_NULL = 100  # in units of rounding of the largest eigenvalue


def gram(rows: Tensor) -> Tensor:
    """rowsᵀ rows, with one quarter mirrored. NumPy would mirror half, but its threads linger in the way of torch's."""
    if rows.shape[1] < _NARROWEST_TO_HALVE:
        return rows.T @ rows
    first, second = rows.tensor_split(2, dim=1)
    left = rows.T @ first
    return torch.cat([left, torch.cat([left[first.shape[1] :].T, second.T @ second])], dim=1)


@dataclass(frozen=True)
class Spectrum:
    """`root` (k, p) has the rows' scatter matrix rootᵀ root, whose eigenvalues in falling order are `values` (k,)."""

    root: Tensor
    values: Tensor
    _vectors: Tensor  # of root rootᵀ for wide rows, which are their own root; else of rootᵀ root
    _wide: bool

    @classmethod
    def of(cls, rows: Tensor, ranks: Ranks = ALONE) -> "Spectrum":
        """By the smaller of the two Gram matrices, so that nothing is p × p where p is the large side."""
        wide = len(rows) < rows.shape[1]
        values, vectors = torch.linalg.eigh(gram(rows.T) if wide else ranks.sum(gram(rows[ranks.share(len(rows))])))
        values, vectors = values.flip(0).clamp_min(0), vectors.flip(1)
        return cls(rows if wide else (vectors * values.sqrt()).T.contiguous(), values, vectors, wide)

    @property
    def rank(self) -> int:
        return int((self.values > _NULL * torch.finfo(self.values.dtype).eps * self.values[0]).sum())

    def axes(self, count: int) -> Tensor:
        """The first eigenvectors of the scatter matrix, (p, count)."""
        if not self._wide:
            return signed(self._vectors[:, :count])
        return signed(torch.nn.functional.normalize((self._vectors[:, :count].T @ self.root).T, dim=0, eps=1e-300))


def signed(axes: Tensor) -> Tensor:
    """Each column with the sign that makes its largest entry positive."""
    if not axes.numel():
        return axes
    size = axes.abs()
    first = (size >= (1 - 1e-6) * size.amax(0)).int().argmax(0, keepdim=True)  # rounding must not decide a tie
    return axes * torch.where(axes.gather(0, first) < 0, -1, 1)


def supported_components(rows: Tensor, spectrum: Spectrum, height: int) -> int:
    """The number of components with the highest evidence, for `height` rows of which `rows` are some or all."""
    freedom, width = height - 1, rows.shape[1]
    if spectrum.rank < min(freedom, width) and height == len(rows):
        # Constant and copied columns have no noise of their own, and would make every direction look like signal.
        kinds = rows.float().unique(dim=1, return_inverse=True)[1].tolist()  # their means differ by rounding
        rows = rows[:, [j for j in {kind: j for j, kind in enumerate(kinds)}.values() if rows[:, j].any()] or [0]]
        spectrum, width = Spectrum.of(rows), rows.shape[1]
    rank, size = spectrum.rank, min(freedom, width)
    if 2 * (size - rank) >= rank:  # too many exact relations for derived columns: the data have no noise
        return rank
    # Noise is alike along rows and columns, so a wide table is read as its transpose, where the approximation holds.
    return int(minka_evidence(spectrum.values[:rank].double().cpu(), max(freedom, width)).argmax())


def minka_evidence(values: Tensor, samples: int) -> Tensor:
    """The log evidence of 0 to d − 1 components, up to a constant, from d positive eigenvalues in falling order.

    This is the Laplace approximation of Minka (2000). Between tied eigenvalues it would let an angle range without
    end, so here no angle spans more than π, and no axis more than all of its prior.
    """
    d = len(values)
    k = torch.arange(d, dtype=torch.float64)
    noise = values.flip(0).cumsum(0).flip(0) / (d - k)
    before = values.log().cumsum(0) - values.log()
    prior = torch.lgamma((d - k) / 2) - (d - k) / 2 * math.log(math.pi) - math.log(2)  # of each axis's direction
    directions = values.new_zeros(d)
    for count in range(1, d):
        fitted, kept = torch.where(k < count, values, noise[count]), values[:count, None]
        precision = samples * (kept - values) * (1 / fitted - 1 / kept)
        volume = -0.5 * precision.clamp_min_(2 / math.pi).div_(2 * math.pi).log_().triu_(1).sum(1)
        directions[count] = (prior[:count] + volume).clamp_max(0).sum()
    likelihood = -samples / 2 * (before + (d - k) * noise.log())
    return likelihood + directions + k / 2 * math.log(2 * math.pi / samples)
