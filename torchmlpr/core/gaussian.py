"""The multivariate normal distribution, singular covariances included."""

import math
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from torchmlpr.core.checks import as_tensor
from torchmlpr.core.errors import InputError
from torchmlpr.core.linalg import regular_cholesky
from torchmlpr.core.prediction import standard_normal, with_trailing_shape


class Gaussian(Distribution):
    """N(loc, covariance_matrix), under the names of `torch.distributions.MultivariateNormal`.

    The event has the shape of `loc`, and the covariance is over its entries flattened row by row. A singular
    covariance can be sampled, but has no density.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Any, covariance_matrix: Any) -> None:
        mean, covariance = as_tensor(loc, "loc"), as_tensor(covariance_matrix, "covariance_matrix")
        if mean.ndim == 0 or covariance.shape != (mean.numel(), mean.numel()):
            raise InputError(
                f"loc has shape {tuple(mean.shape)} and covariance_matrix {tuple(covariance.shape)}, "
                "where (d,) and (d, d) are needed."
            )
        if not (mean.isfinite().all() and covariance.isfinite().all()):
            raise InputError("loc and covariance_matrix must be finite.")
        _require_covariance(covariance.detach())
        self._set(mean, covariance.to(mean.device))

    def _set(self, loc: Tensor, covariance: Tensor) -> None:
        self.loc, self._covariance = loc, covariance
        super().__init__(event_shape=loc.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def covariance_matrix(self) -> Tensor:
        return self._covariance

    @property
    def variance(self) -> Tensor:
        return self._covariance.diagonal().clamp_min(0).reshape(self.event_shape)

    @cached_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return _cholesky(self.covariance_matrix)

    @property
    def precision_matrix(self) -> Tensor:
        return torch.cholesky_inverse(self.scale_tril)

    def log_prob(self, value: Any) -> Tensor:
        value = with_trailing_shape(as_tensor(value, "value").to(self.loc), self.event_shape, "value")
        deviations = (value - self.loc).reshape(-1, self.loc.numel()).T
        whitened = torch.linalg.solve_triangular(self.scale_tril, deviations, upper=False)
        squares = whitened.square().sum(0).reshape(value.shape[: value.ndim - self.loc.ndim])
        return 0.5 * (self.loc.numel() - squares) - self.entropy()

    def entropy(self) -> Tensor:
        return 0.5 * self.loc.numel() * math.log(2 * math.pi * math.e) + self.scale_tril.diagonal().log().sum()

    def sample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        with torch.no_grad():
            return self.rsample(sample_shape, generator=generator)

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        noise = standard_normal((*sample_shape, *self.event_shape), self.loc, generator)
        return self.loc + self._colour(noise)

    def _colour(self, noise: Tensor) -> Tensor:
        flat = noise.reshape(-1, self.loc.numel())
        return (flat @ _root(self._covariance).T).reshape(noise.shape)

    def __repr__(self) -> str:
        return f"Gaussian(loc={self.loc}, stddev={self.stddev})"


class ColumnGaussian(Gaussian):
    """Independent columns: `loc` is (n,) or (n, p), and `covariances` (p, n, n) has one matrix for each.

    The matrices come from a model, so they are trusted to be positive semi-definite up to rounding.
    """

    def __init__(self, loc: Tensor, covariances: Tensor) -> None:
        self._set(loc, covariances)

    @property
    def covariance_matrix(self) -> Tensor:
        return torch.diag_embed(self._covariance.permute(1, 2, 0)).permute(0, 2, 1, 3).reshape(self.loc.numel(), -1)

    @property
    def variance(self) -> Tensor:
        return self._covariance.diagonal(dim1=1, dim2=2).T.clamp_min(0).reshape(self.event_shape)

    def _colour(self, noise: Tensor) -> Tensor:
        columns = noise.reshape(-1, len(self.loc), len(self._covariance)).unbind(-1)
        coloured = [column @ _root(matrix).T for column, matrix in zip(columns, self._covariance, strict=True)]
        return torch.stack(coloured, dim=-1).reshape(noise.shape)


def _require_covariance(matrix: Tensor) -> None:
    deviations = matrix.diagonal().abs().sqrt()
    deviations = torch.where(deviations > 0, deviations, 1.0)
    correlation = matrix / deviations / deviations[:, None]
    tolerance = 1e-6  # admits a matrix that was computed in float32
    if (correlation - correlation.T).abs().max() > tolerance:
        raise InputError("covariance_matrix is not symmetric.")
    if torch.linalg.eigvalsh(correlation)[0] < -tolerance * len(matrix):
        raise InputError("covariance_matrix is not positive semi-definite: it has a negative eigenvalue.")


def _cholesky(covariance: Tensor) -> Tensor:
    factor = regular_cholesky(covariance)
    if factor is None:
        raise InputError(
            "This Gaussian's covariance is singular, so it has no density, precision or Cholesky factor: "
            "some combination of its entries does not vary. It can still be sampled."
        )
    return factor


def _root(covariance: Tensor) -> Tensor:
    """A matrix A with AAᵀ = covariance: the Cholesky factor or, where there is none, scaled eigenvectors."""
    factor = regular_cholesky(covariance)
    if factor is not None:
        return factor
    values, vectors = torch.linalg.eigh(covariance)
    rounding = len(covariance) * torch.finfo(covariance.dtype).eps * values[-1]
    return vectors * torch.where(values > rounding, values, 0.0).sqrt()
