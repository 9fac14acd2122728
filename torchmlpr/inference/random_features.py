"""Functions drawn from a kernel's prior, as sums of random features, so that no n × n matrix is needed.

A feature is a random function φ of mean 0 with E φ(x)φ(x') = k(x, x'). Independent features add and multiply as
their kernels do. A profile that is valid in any dimension is a mixture of Gaussians of many scales (Schoenberg),
and a Gaussian's feature is a cosine of a random frequency. A posterior draw is then a prior draw corrected by the
data (Matheron's rule; Wilson and others, 2020): see each posterior's `deviations`.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torchmlpr.core.prediction import standard_normal
from torchmlpr.data.columns import Columns
from torchmlpr.inference.tiles import row_tiles
from torchmlpr.kernels import Constant, Deep, Kernel, Linear, Polynomial, Product, Stationary, Sum
from torchmlpr.kernels.base import Embedded, leaves_of

FEATURES = 4096
_MISFIT = 1e-3  # of the mixture, relative to how far the profile has fallen
_TEMPERING = 0.1  # fine scales have little weight, but near many rows they are all that is left uncertain

Feature = Callable[[Tensor], Tensor]  # a leaf's (m, f) features to (m, FEATURES) values


def without_features(kernel: Kernel) -> Kernel | None:
    """A leaf that has no random features, if there is one."""
    for leaf in leaves_of(kernel):
        if not isinstance(leaf, Linear | Constant) and not (isinstance(leaf, Stationary) and _mixture(leaf)):
            return leaf
    return None


@torch.no_grad()
def _mixture(leaf: Stationary) -> tuple[Tensor, Tensor] | None:
    """Frequencies s and weights w ≥ 0 with profile(r) = Σ w exp(−s²r²/2), by least squares."""
    from scipy.optimize import nnls

    r = torch.logspace(-6, 5, 500, dtype=torch.float64)
    frequencies = 2 ** (torch.arange(-60, 73, dtype=torch.float64) / 3)
    fall = 1 - leaf.profile(r.to(leaf._like.device)).cpu()
    if not fall.isfinite().all():
        return None
    size = fall.abs() + 1e-7
    design = -torch.expm1(-0.5 * (r[:, None] * frequencies).square()) / size[:, None]
    norms = design.norm(dim=0)
    weights = torch.from_numpy(nnls((design / norms).numpy(), (fall / size).numpy(), maxiter=20_000)[0]) / norms
    if (design @ weights - fall / size).abs().max() > _MISFIT:
        return None
    if weights.max() > 1 - _MISFIT**3:  # a Gaussian itself: the rest is rounding, and would only take up features
        weights = (weights == weights.max()).double()
    # What has not decayed even at the greatest distance is a constant.
    if weights.sum() < 1 - _MISFIT**2:
        weights, frequencies = torch.cat([weights, 1 - weights.sum()[None]]), torch.cat([frequencies, r.new_zeros(1)])
    return frequencies[weights > 1e-15], weights[weights > 1e-15]


class PriorDraws:
    """`count` functions. They share their features, and have independent normal weights."""

    def __init__(
        self, kernel: Kernel, columns: Columns, like: Tensor, count: int, generator: torch.Generator | None
    ) -> None:
        """`like` is a row of inputs."""
        self._kernel, self._columns, self._like, self._generator = kernel, columns, like, generator
        row = Embedded.of(kernel, like, columns)
        self._features = [self._feature(leaf, own.shape[1]) for leaf, own in zip(row.leaves, row.features, strict=True)]
        self._weights = self._normal(FEATURES, count) / math.sqrt(FEATURES)

    def at(self, x: Tensor, *, white: bool = True) -> Tensor:
        rows, values = Embedded.of(self._kernel, x, self._columns), x.new_empty(len(x), self._weights.shape[1])
        for tile in row_tiles(len(x), FEATURES, x, leaves=len(rows.features)):
            own = (feature(leaf[tile]) for feature, leaf in zip(self._features, rows.features, strict=True))
            values[tile] = _combined(self._kernel, own) @ self._weights
        unshared = (rows.diagonal() - rows.diagonal(white=False)).detach().clamp_min(0)
        return values + self.noise(unshared) if white and unshared.any() else values

    def noise(self, variance: Tensor) -> Tensor:
        return variance.sqrt()[:, None] * self._normal(len(variance), self._weights.shape[1])

    def _normal(self, *shape: int) -> Tensor:
        return standard_normal(shape, self._like, self._generator)

    def _feature(self, leaf: Kernel, width: int) -> Feature:
        if isinstance(leaf, Stationary):
            return self._cosines(leaf, width)
        if isinstance(leaf, Polynomial):
            factors = [
                (leaf.offset.sqrt() * self._normal(FEATURES), self._normal(width, FEATURES)) for _ in range(leaf.degree)
            ]
            return lambda z: functools.reduce(operator.mul, (level + z @ slopes for level, slopes in factors))
        if isinstance(leaf, Constant):
            level = (leaf.variance * leaf._between_rows).sqrt() * self._normal(FEATURES).sign()
            return lambda z: level.expand(len(z), -1)
        slopes = self._normal(width, FEATURES)
        return lambda z: z @ slopes

    def _cosines(self, leaf: Stationary, width: int) -> Feature:
        mixture = _mixture(leaf)
        assert mixture is not None
        frequencies, weights = (part.to(self._like) for part in mixture)
        # Every scale gets a whole number of features, which share its weight.
        shares = weights**_TEMPERING
        counts = 1 + (shares / shares.sum() * (FEATURES - len(weights))).long()
        counts[weights.argmax()] += FEATURES - counts.sum()
        scale = torch.repeat_interleave(counts)[self._normal(FEATURES).argsort()]
        directions = self._normal(width, FEATURES) * frequencies[scale]
        phases = 2 * math.pi * torch.special.ndtr(self._normal(FEATURES))
        heights = (2 * leaf.variance * FEATURES * weights / counts).sqrt()[scale]
        return lambda z: torch.addmm(phases, z, directions).cos() * heights


def _combined(kernel: Kernel, leaves: Iterator[Tensor]) -> Tensor:
    if isinstance(kernel, Sum | Product):
        join = operator.add if isinstance(kernel, Sum) else operator.mul
        return functools.reduce(join, (_combined(part, leaves) for part in kernel))
    return _combined(kernel.kernel, leaves) if isinstance(kernel, Deep) else next(leaves)
