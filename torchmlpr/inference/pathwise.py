"""The joint distribution of a Gaussian process at too many points for a covariance matrix."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.gaussian import ColumnGaussian
from torchmlpr.core.memory import total_memory
from torchmlpr.data.columns import Columns
from torchmlpr.inference.problem import FunctionPosterior
from torchmlpr.inference.random_features import FEATURES, PriorDraws, without_features
from torchmlpr.kernels.base import Embedded, Kernel

_MATRICES = 6  # that forming and factorising a covariance holds at once

PATHWISE = Note(
    "pathwise",
    f"Joint draws at many points use {FEATURES:,} random features, so the covariance among the draws of one call "
    "is off by a few percent, or more where rows without noise leave little uncertain. "
    'sample(method="cholesky") is exact, where memory allows.',
)


class PathwiseGaussian(ColumnGaussian):
    """mean + scale · f at the rows of x, with f from the posterior, or from the prior if that is None.

    Draws take O(m) time and memory. The moments, and the covariance with all that needs it, are found on demand.
    """

    def __init__(
        self,
        x: Tensor,
        mean: Tensor,
        scale: Tensor,
        kernel: Kernel,
        columns: Columns,
        posterior: FunctionPosterior | None,
        *,
        flat: bool,
        device: torch.device,
    ) -> None:
        self._x, self._scale, self._kernel, self._columns, self._posterior = x, scale, kernel, columns, posterior
        if posterior is None:
            offset, variance = x.new_zeros(len(x), 1), Embedded.of(kernel, x, columns).diagonal()[:, None]
        else:
            offset, variance = posterior.marginals(x)
        loc = (mean + scale * offset).to(device)
        self._set(loc[:, 0] if flat and loc.shape[1] == 1 else loc)
        self._variance, self._factors = (scale.square() * variance).to(device).reshape(self.event_shape), None

    def _variances(self) -> Tensor:
        return self._variance

    @cached_property
    def _covariances(self) -> Tensor:  # type: ignore[override]
        x, kernel = self._x, self._kernel
        needed = _MATRICES * len(x) ** 2 * len(self._scale) * x.element_size()
        if needed > total_memory(x.device):
            leaf = without_features(kernel)
            remedy = (
                f"{type(leaf).__name__} has no random features to draw from instead" if leaf else "sample() needs none"
            )
            raise InputError(
                f"The covariance matrix of {len(x):,} points needs {needed / 2**30:,.0f} GiB ({remedy}). "
                "Ask for fewer points, or use predict for each point's own distribution."
            )
        shared = self._posterior.joint(x).variance if self._posterior else Embedded.of(kernel, x, self._columns).gram()
        return (self._scale.square()[:, None, None] * shared).to(self.loc.device)

    def rsample(
        self, sample_shape: Any = (), *, generator: torch.Generator | None = None, method: str = "auto"
    ) -> Tensor:
        if method != "auto" or without_features(self._kernel):
            return super().rsample(sample_shape, generator=generator, method=method)
        x, posterior = self._x, self._posterior
        shape = self._draw_shape(sample_shape, max(len(x), FEATURES) * len(self._scale))
        groups, parts = posterior.problem.groups if posterior else [slice(None)], []
        for group, outputs in enumerate(groups):
            scale = self._scale[outputs]
            draws = PriorDraws(self._kernel, self._columns, x[:1].detach(), shape.numel() * len(scale), generator)
            values = posterior.deviations(x, group, draws) if posterior else draws.at(x)
            parts.append(values.unflatten(1, (shape.numel(), len(scale))) * scale)
        deviations = torch.cat(parts, dim=2).transpose(0, 1).reshape(*shape, *self.event_shape)
        return self.loc + deviations.to(self.loc.device)
