"""Where a GPLVM's latent points and inducing points start."""

import math
import warnings

import torch
from torch import Tensor

from torchmlpr.core.errors import FitWarning
from torchmlpr.models.latent.ppca import PPCA
from torchmlpr.models.latent.spectrum import Spectrum, signed, supported_components
from torchmlpr.training import Trainer

_MOST_SCORES = 10  # that geodesic distances are measured in
_MOST_LANDMARKS = 1000
_MOST_ROWS_FOR_REACH = 300
_FILLING_STEPS = 30
_LEAST_SPREAD = 1e-3  # of a latent dimension, beside the first: one that starts flat could never grow


class Starts:
    """Each start is (n, q), centred, with a mean square of 1 and its dimensions in their natural proportions."""

    def __init__(self, rows: Tensor, components: int, seed: int) -> None:
        self._q, self._seed = components, seed
        if not rows.isfinite().all():
            linear = PPCA(min(max(components, _MOST_SCORES), (min(rows.shape[1], len(rows)) - 1) // 2))
            quick = Trainer(max_steps=_FILLING_STEPS, tolerance=1.0, device=rows.device, progress=False)
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                rows = linear.fit(rows.nan_to_num(posinf=math.nan), trainer=quick).impute().mean.to(rows)
        self.rows = rows - rows.mean(0)
        self._spectrum = Spectrum.of(self.rows)

    def linear(self) -> Tensor:
        return self._normalised(self._scores(self._q))

    def geodesic(self, neighbours: int, *, whiten: bool) -> Tensor:
        """Isomap on the scores that stand above the noise. Many rows are placed by way of a sample of them."""
        from sklearn.manifold import Isomap

        count = min(supported_components(self.rows, self._spectrum, len(self.rows)), _MOST_SCORES)
        scores = self._scores(max(min(max(count, self._q + 1), self._spectrum.rank), 1))
        scores = (scores / scores.std(0).clamp_min(torch.finfo(scores.dtype).tiny) if whiten else scores).double().cpu()
        distinct = scores.float().unique(dim=0).double()  # copies would use up each other's neighbours
        if len(distinct) <= max(neighbours, self._q):
            return self.linear()
        order = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(self._seed))
        isomap = Isomap(n_neighbors=neighbours, n_components=self._q, eigen_solver="dense")
        with warnings.catch_warnings(action="ignore"):  # that it joins the graph's pieces, as it should
            try:
                isomap.fit(distinct[order[:_MOST_LANDMARKS]].numpy())
            except ValueError:  # the distances do not span this many dimensions
                return self.linear()
            placed = torch.cat([torch.from_numpy(isomap.transform(part.numpy())) for part in scores.split(4096)])
        return self._normalised(signed(placed - placed.mean(0)).to(self.rows))

    def _scores(self, count: int) -> Tensor:
        return self.rows @ self._spectrum.axes(count)

    def _normalised(self, z: Tensor) -> Tensor:
        spreads = z.std(0)
        least = _LEAST_SPREAD * spreads.max() if spreads.any() else 1.0
        draws = torch.randn(z.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(self._seed))
        z = torch.where(spreads < least, least * draws.to(z), z)
        return (z - z.mean(0)) / z.var(0, correction=0).mean().sqrt()

    def reach(self, z: Tensor, noise: float) -> float:
        """The share of the usual lengthscale at which z best predicts left-out rows, if only a shorter one does so
        well within this share of noise; else 1. The usual one would take a good start's bends for noise.
        """
        every = math.ceil(len(z) / _MOST_ROWS_FOR_REACH)
        rows, squared = self.rows[::every], torch.cdist(z[::every], z[::every]).square() / z.var(0).sum()
        errors = {}
        for share in (1.0, 0.5, 0.25, 0.125, 0.0625):
            precision = torch.linalg.inv((-0.5 * squared / share**2).exp() + noise * torch.eye(len(rows)).to(z))
            errors[share] = float((precision @ rows / precision.diagonal()[:, None]).square().mean())
        enough = noise / 2 * float(rows.square().mean())
        return min(errors, key=errors.__getitem__) if min(errors.values()) <= enough < errors[1.0] else 1.0

    def inducing_rows(self, z: Tensor, count: int) -> Tensor:
        """Rows spread over the points z, each drawn in proportion to its squared distance from those before."""
        generator, gaps = torch.Generator().manual_seed(self._seed), torch.full_like(z[:, 0], math.inf)
        chosen = [int(z.square().sum(1).argmin())]
        for draw in torch.rand(min(count, len(z)) - 1, generator=generator, dtype=torch.float64).tolist():
            gaps = gaps.minimum((z - z[chosen[-1]]).square().sum(1))
            if not gaps.any():
                break
            chosen.append(int(torch.searchsorted(gaps.cumsum(0), draw * gaps.sum(), right=True).clamp_max(len(z) - 1)))
        return torch.tensor(chosen, device=z.device)
