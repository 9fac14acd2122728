"""The tiles of the commonest kernels, sums of RBF and smooth Matern terms, by hand rather than by autograd.

With z the features times √(2ν), and s² = ‖zᵢ − zⱼ‖², each profile is a part S that is proportional to its own
slope in s², and a rest R:

    ν = 3/2:  S = e⁻ˢ,  R = s e⁻ˢ        ν = 5/2:  S = (1 + s) e⁻ˢ,  R = s² e⁻ˢ / 3        RBF:  S = e^(−s²),  R = 0

One matrix product gives s², with an error of about ‖z‖² units of rounding. That is only used where the noise hides it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchmlpr.inference.tiles import Tile, upper_tiles
from torchmlpr.kernels import RBF, Matern, Periodic, Stationary
from torchmlpr.kernels.base import Embedded
from torchmlpr.kernels.composite import multiplied_out
from torchmlpr.kernels.stationary import LARGEST_EXPONENT

_HIDDEN = 1e-9  # the share of the noise variance that a cell's error may reach
_SLOPES = {1.5: -1.5, 2.5: -5 / 6, math.inf: -0.5}  # the profile's derivative for r², over S


class Products(NamedTuple):
    """Of one term's matrix without its diagonal."""

    of_slopes: Tensor  # (∂K/∂r²) @ right
    of_values: Tensor  # K @ the first columns of right


class SmoothTerm:
    def __init__(self, leaf: Stationary, features: Tensor) -> None:
        self.leaf, self._nu, self._variance = leaf, getattr(leaf, "nu", math.inf), leaf.variance.item()
        z = features.detach() * math.sqrt(0.5 if self._nu == math.inf else 2 * self._nu)
        norms, ones = z.square().sum(1, keepdim=True), z.new_ones(len(z), 1)
        self._left, self._right = torch.cat([-2 * z, norms, ones], dim=1), torch.cat([z, ones, norms], dim=1)
        self.error = torch.finfo(z.dtype).eps * self._variance * norms.max().item()

    def _parts(self, tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
        """s², −s and the exponential. Each is a new tensor, but for the RBF's, which are one."""
        squared = self._left[tile.rows] @ self._right[tile.columns].T
        if self._nu == math.inf:
            return squared, squared, squared.clamp_(0, LARGEST_EXPONENT).neg_().exp_()
        minus = squared.clamp_(torch.finfo(squared.dtype).tiny, LARGEST_EXPONENT**2).rsqrt()  # quicker than sqrt
        torch.addcmul(squared.new_zeros(()), squared, minus, value=-1, out=minus)
        return squared, minus, minus.exp()

    def write(self, tile: Tile, into: Tensor, *, add: bool) -> None:
        squared, minus, decay = self._parts(tile)
        if self._nu != math.inf:
            decay.addcmul_(decay, minus.sub_(squared, alpha=1 / 3) if self._nu == 2.5 else minus, value=-1)
        if add:
            into.add_(decay, alpha=self._variance)
        else:
            torch.mul(decay, self._variance, out=into)

    def times(self, right: Tensor, first: int, weights: Callable[[Tile], Tensor] | None = None) -> Products:
        """With `weights`, each cell of the two matrices is first multiplied by its own."""
        across = right.T.contiguous()
        of_part, of_rest = torch.zeros_like(across), torch.zeros_like(across[:first])
        for tile in upper_tiles(right, leaves=0):  # none has a graph
            squared, minus, part = self._parts(tile)
            tile.above_diagonal_(part if weights is None else part.mul_(weights(tile)))
            if self._nu != math.inf:
                tile.add_product_(of_rest, (squared if self._nu == 2.5 else minus).mul_(part), across[:first])
            tile.add_product_(of_part, part.addcmul_(part, minus, value=-1) if self._nu == 2.5 else part, across)
        values = of_part[:first] + of_rest * (1 / 3 if self._nu == 2.5 else -1)
        return Products(self._variance * _SLOPES[self._nu] * of_part.T, self._variance * values.T)


def smooth_terms(rows: Embedded, diagonal: Tensor) -> list[SmoothTerm] | None:
    """One for each leaf, if the kernel is their sum and the diagonal has enough noise in it."""
    leaves = [
        leaf
        for leaf in rows.leaves
        if isinstance(leaf, Stationary) and type(leaf) in (RBF, Periodic, Matern) and getattr(leaf, "nu", 0) != 0.5
    ]
    if multiplied_out(rows.kernel) != [(number,) for number in range(len(leaves))]:
        return None
    terms = list(map(SmoothTerm, leaves, rows.features))
    noise = diagonal.min().item() - sum(term._variance for term in terms)
    return terms if sum(term.error for term in terms) < _HIDDEN * noise else None
