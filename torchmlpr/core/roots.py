"""Square roots A of covariance matrices, with AAᵀ = Σ, that do not depend on the entries' units."""

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.core.linalg import regular_cholesky

_TOLERANCE = 1e-6  # on correlations; it admits a matrix that was computed in float32


def rounding(root: Tensor) -> float:
    """The relative size below which a direction of this root is rounding error."""
    return 8 * max(root.shape) * torch.finfo(root.dtype).eps


def _correlation(matrix: Tensor) -> tuple[Tensor, Tensor]:
    variances = matrix.diagonal().abs()
    deviations = torch.where(variances > 0, variances, 1.0).sqrt()
    return matrix / deviations / deviations[:, None], deviations


def require_covariance(matrix: Tensor, name: str) -> None:
    correlation, _ = _correlation(matrix.detach())
    if (correlation - correlation.T).abs().max() > _TOLERANCE:
        raise InputError(f"{name} is not symmetric.")
    if torch.linalg.eigvalsh(correlation)[0] < -_TOLERANCE * len(matrix):
        raise InputError(f"{name} is not positive semi-definite: it has a negative eigenvalue.")


def of_covariance(covariance: Tensor) -> Tensor:
    """The Cholesky factor or, where there is none, scaled eigenvectors with rounding's directions left out."""
    lower = regular_cholesky(covariance)
    if lower is not None:
        return lower
    correlation, deviations = _correlation(covariance)
    values, vectors = torch.linalg.eigh(correlation)
    # A variance that is itself rounding error gives correlations that are nonsense.
    if values[0] < -_TOLERANCE:
        (values, vectors), deviations = torch.linalg.eigh(covariance), torch.ones_like(deviations)
    real = values > rounding(covariance) * values[-1]
    return deviations[:, None] * vectors * torch.where(real, values, 1.0).sqrt() * real


def of_precision(precision: Tensor, name: str) -> Tensor:
    """M⁻ᵀ, with M the lower Cholesky factor of the precision."""
    lower = regular_cholesky(precision)
    if lower is None:
        raise InputError(f"{name} is not positive definite, so the variance is infinite in some direction.")
    return torch.linalg.solve_triangular(lower.T, torch.eye(len(lower)).to(lower), upper=True)


def lower_triangular(root: Tensor) -> Tensor:
    """The square lower triangular root of the same Σ, with no negative diagonal entry."""
    if root.shape[0] != root.shape[1] or root.triu(1).any():
        padded = torch.nn.functional.pad(root, (0, max(root.shape[0] - root.shape[1], 0)))
        root = torch.linalg.qr(padded.T, mode="reduced" if root.requires_grad else "r").R.T
    return root * torch.where(root.diagonal() < 0, -1, 1)


def is_singular(lower: Tensor) -> bool:
    return bool((lower.diagonal() <= rounding(lower) * lower.norm(dim=1)).any())
