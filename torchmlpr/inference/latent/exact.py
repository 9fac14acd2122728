"""The GPLVM with a point for each row: regression of every column on the same trainable inputs.

Complete rows take the regressor's tuned path. With gaps, each column has a covariance of its own, but one inverse
P = C⁻¹ serves them all: for a column with missing rows m and observed rows o,

    log|C_oo| = log|C| + log|P_mm|,    and the missing values' conditional mean is −P_mm⁻¹ (Py)_m, with y_m = 0.
"""

import math

import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.linalg import invert_in_place, jitter_notes, solve
from torchmlpr.data.columns import Columns
from torchmlpr.inference.exact.solver import objective
from torchmlpr.inference.latent.mapping import Mapping, embed, observed
from torchmlpr.inference.problem import Problem
from torchmlpr.inference.tiles import dense_factor, factorise
from torchmlpr.kernels import Kernel

_WORTH_A_LEAP = 1.0  # nats


def log_likelihood(kernel: Kernel, noise: Tensor, z: Tensor, rows: Tensor, *, complete: bool) -> Tensor:
    if not complete:
        return _Gaps(_factor(kernel, noise, z)[0], rows).log_density
    problem = Problem(kernel, Columns.latent(z.shape[1]), z, rows, z.new_ones(rows.shape[1]), noise.expand(len(z), 1))
    return -objective(problem)[0].loss


def posterior(
    kernel: Kernel, noise: Tensor, z: Tensor, rows: Tensor, *, complete: bool
) -> tuple[Mapping, tuple[Note, ...]]:
    upper, jitter = _factor(kernel, noise, z)
    if complete:
        return Mapping(kernel, z, solve(upper, rows), upper), jitter_notes(jitter)
    gaps = _Gaps(upper, rows)
    lost = torch.linalg.solve_triangular(gaps.cholesky, gaps.precision[gaps.places] * gaps.real[..., None], upper=False)
    return Mapping(kernel, z, gaps.weights, upper, lost, torch.arange(rows.shape[1])), jitter_notes(jitter)


@torch.no_grad()
def better_places(kernel: Kernel, noise: Tensor, z: Tensor, rows: Tensor) -> Tensor:
    """For each row, the row at whose point all the others would predict it best, which is usually itself.

    A point that starts among the wrong neighbours is walled in, and no gradient leads it out. Leaving row i out
    changes the prediction at point j by rank one, through cᵢⱼ = δᵢⱼ − σ²Pᵢⱼ, so all n² cases cost one inverse.
    """
    upper, _ = _factor(kernel, noise, z)
    if not rows.sum().isfinite():
        rows = _Gaps(upper, rows).filled
    precision = invert_in_place(upper).triu_()
    precision += precision.triu(1).T
    own, weights = precision.diagonal()[:, None].clone(), precision @ rows
    mean, left_out = rows - noise * weights, weights / own
    c = precision.mul_(-noise)
    c.diagonal().add_(1)
    variance = (2 * noise - noise**2 * own.T + c.square() / own).clamp_min_(noise)
    towards = 2 * ((rows * left_out).sum(1, keepdim=True) - left_out @ mean.T)
    towards.addcmul_(c, left_out.square().sum(1, keepdim=True))
    misfit = (torch.cdist(rows, mean).square_() + c * towards) / variance + rows.shape[1] * variance.log()
    misfit.diagonal().sub_(2 * _WORTH_A_LEAP)
    return misfit.argmin(1)


def _factor(kernel: Kernel, noise: Tensor, z: Tensor) -> tuple[Tensor, float]:
    points = embed(kernel, z)
    diagonal = points.diagonal() + noise
    if not torch.is_grad_enabled():
        upper, jitter = factorise(points, diagonal)
        return upper.triu_(), jitter
    try:
        return dense_factor(points, diagonal, 0.0), 0.0
    except torch.linalg.LinAlgError:
        jitter = factorise(points, diagonal)[1]
        return dense_factor(points, diagonal, jitter), jitter


class _Gaps:
    """`places` (p, most) lists each column's missing rows, padded to one length; `real` marks what is no padding."""

    def __init__(self, upper: Tensor, rows: Tensor) -> None:
        values, mask = observed(rows)
        missing = (1 - mask).T
        self.places = missing.argsort(dim=1, descending=True, stable=True)[:, : int(missing.sum(1).max())]
        self.real, self.precision = missing.gather(1, self.places), torch.cholesky_inverse(upper, upper=True)
        among = self.precision[self.places[:, :, None], self.places[:, None]]
        self.cholesky = torch.linalg.cholesky(
            among * self.real[:, :, None] * self.real[:, None] + (1 - self.real).diag_embed()
        )
        pull = (values.T @ self.precision).gather(1, self.places) * self.real
        filled = values.T.scatter_add(1, self.places, -torch.cholesky_solve(pull[..., None], self.cholesky)[..., 0]).T
        self.filled, self.weights = filled, self.precision @ filled
        halves = len(missing) * upper.diagonal().log().sum() + self.cholesky.diagonal(dim1=1, dim2=2).log().sum()
        self.log_density = -0.5 * ((filled * self.weights).sum() + mask.sum() * math.log(2 * math.pi)) - halves
