"""Empty cells, as uncertain values: each is predicted from the rest of its row, with a variance."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchmlpr.models.auto.buffers import Estimated

_MOST_COLUMNS, _MOST_ROWS = 600, 20_000  # more columns count as independent, and further rows are not looked at
_SWEEPS = 12  # of expectation maximisation
_CELLS_AT_ONCE = 2**22


class Imputer(Estimated):
    """A normal distribution over standardised columns. With P its `precision`, a row's empty cells m are, given the
    others, normal with the covariance S = P[m, m]⁻¹ and the mean μ[m] − S P[m, others] (z − μ)[others].

    `slopes` (k, d) are those of the fitted function at k typical points. They turn S into a variance of the function.
    """

    mean: Tensor
    precision: Tensor  # empty for independent columns
    slopes: Tensor

    def start(self, z: Tensor) -> None:
        """By expectation maximisation, with a prior of a few rows in which the columns are independent."""
        z, width = z[:: len(z) // _MOST_ROWS + 1], z.shape[1]
        self.mean, self.precision, self.slopes = z.nanmean(0).nan_to_num(0.0), z.new_zeros(0), z.new_zeros(0, width)
        if width > _MOST_COLUMNS:
            return
        prior_rows, identity = 1 + width / 4, torch.eye(width).to(z)
        for _ in range(_SWEEPS if z.isnan().any() else 1):
            filled, scatter = self.filled(z), prior_rows * identity
            for _, cells, covariances in self._gaps(z):
                scatter.index_put_((cells[:, :, None], cells[:, None, :]), covariances, accumulate=True)
            self.mean = filled.mean(0)
            scatter += (filled - self.mean).T @ (filled - self.mean)
            self.precision = torch.linalg.inv(scatter / (len(z) + prior_rows))

    def _gaps(self, z: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Batches of b rows with k empty cells each: their numbers, the cells' (b, k) columns, and S as (b, k, k)."""
        empty = z.isnan()
        counts = empty.sum(1)
        for count in counts[counts > 0].unique().tolist():
            at_once = _CELLS_AT_ONCE // (count * max(count, len(self.slopes))) + 1
            for rows in (counts == count).nonzero()[:, 0].split(at_once):
                cells = empty[rows].nonzero()[:, 1].view(-1, count)
                if len(self.precision):
                    yield rows, cells, torch.linalg.inv(self.precision[cells[:, :, None], cells[:, None, :]])
                else:
                    yield rows, cells, torch.eye(count).to(z).expand(len(rows), -1, -1)

    def filled(self, z: Tensor) -> Tensor:
        filled = z.where(~z.isnan(), self.mean)
        if len(self.precision) and z.isnan().any():
            pull, filled = (filled - self.mean) @ self.precision, filled.clone()
            for rows, cells, covariances in self._gaps(z):
                filled[rows[:, None], cells] -= (covariances @ pull[rows[:, None], cells, None])[..., 0]
        return filled

    def variance(self, z: Tensor) -> Tensor:
        """What each row's empty cells add to the variance of the function: gᵀSg, averaged over its slopes g."""
        total = z.new_zeros(len(z))
        for rows, cells, covariances in self._gaps(z) if len(self.slopes) else ():
            slopes = self.slopes.T[cells]
            total[rows] = (slopes * (covariances @ slopes)).sum(1).mean(1)
        return total
