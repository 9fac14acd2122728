"""The posterior of a new row's latent point, given a GPLVM's mapping.

It can have several modes. Each row climbs from a few different points that explain it well, by damped Fisher scoring,
on its own: no row's answer depends on the others.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from torchmlpr.core.derivatives import tangents
from torchmlpr.core.memory import tile_cells
from torchmlpr.inference.latent.mapping import Mapping, embed, observed
from torchmlpr.inference.problem import Moments

_STARTS = 3
_MOST_CANDIDATES = 2000
_ALIKE = 0.98  # the prior correlation of two starts that would only find the same mode
_MOST_STEPS = 40
_ENOUGH = 1e-3  # nats that a step must promise
_DRAWS = 16  # around each mode, and as many again opposite them
_WIDENING = 1.3  # of the proposal, so that its tails cover the posterior's
_CELLS_PER_BATCH, _COPIES = 2**22, 16


@dataclass(frozen=True)
class _Modes:
    values: Tensor  # (m, 1, p)
    mask: Tensor  # (m, 1, p)
    z: Tensor  # (m, starts, q)
    cholesky: Tensor  # (m, starts, q, q): of the precision there
    log_joint: Tensor  # (m, starts)


class Placer:
    def __init__(self, mapping: Mapping, noise: Tensor, latent: Tensor) -> None:
        self.mapping, self.noise = mapping, noise
        spaced = latent[:: math.ceil(len(latent) / _MOST_CANDIDATES)]
        self.candidates = torch.cat([spaced, torch.zeros_like(latent[:1])])
        self._at_candidates = mapping(self.candidates)
        among = embed(mapping.kernel, self.candidates).gram()
        self._alike = among >= _ALIKE * among.diagonal().outer(among.diagonal()).sqrt()

    def place(self, rows: Tensor) -> Moments:
        """The highest mode, and the variances of the Gaussian that fits there."""
        found = []
        for modes in map(self._modes, self._batches(rows)):
            best = torch.arange(len(modes.z), device=rows.device), modes.log_joint.argmax(1)
            covariance = torch.cholesky_inverse(modes.cholesky[best])
            found.append((modes.z[best], covariance.diagonal(dim1=1, dim2=2)))
        mean, variance = map(torch.cat, zip(*found, strict=True))
        known = rows.isfinite().any(1, keepdim=True)
        return Moments(mean * known, torch.where(known, variance, 1.0))

    def integrate(self, rows: Tensor) -> tuple[Tensor, Moments]:
        """Each row's log density and its cells' moments, by importance sampling at fixed points around the modes."""
        density, mean, variance = map(torch.cat, zip(*map(self._integrate, self._batches(rows)), strict=True))
        known, (means, variances) = rows.isfinite().any(1), self._at_candidates
        total = means.var(0) + variances.mean(0)  # a row with no values could be any of the training rows
        moments = torch.where(known[:, None], mean, means.mean(0)), torch.where(known[:, None], variance, total)
        return density * known, Moments(*moments)

    def _batches(self, rows: Tensor) -> tuple[Tensor, ...]:
        cells = max(len(self.candidates), 2 * _DRAWS * _STARTS * rows.shape[1])
        return rows.detach().split(max(tile_cells(rows, on_cpu=_CELLS_PER_BATCH, copies=_COPIES) // cells, 1))

    def _integrate(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        modes = self._modes(rows)
        q, cholesky = modes.z.shape[2], modes.cholesky / _WIDENING
        draws = torch.special.ndtri(SobolEngine(q, scramble=True, seed=0).draw(_DRAWS, dtype=torch.float64)).to(rows)
        steps = torch.linalg.solve_triangular(cholesky.mT, torch.cat([draws, -draws]).T, upper=True).mT
        z = (modes.z[:, :, None] + steps).flatten(1, 2)
        whitened = (z[:, None] - modes.z[:, :, None]) @ cholesky
        each = _log_prior(whitened) + cholesky.diagonal(dim1=2, dim2=3).log().sum(2, keepdim=True)
        mean, variance = (part.unflatten(0, z.shape[:2]) for part in self.mapping(z.flatten(0, 1)))
        ratios = self._log_joint(modes.values, modes.mask, z, mean, variance) - each.logsumexp(1)
        weights = ratios.softmax(1)[..., None]
        average = (weights * mean).sum(1)
        spread = (weights * (variance + (mean - average[:, None]).square())).sum(1)
        return ratios.logsumexp(1) - math.log(2 * _DRAWS), average, spread

    def _modes(self, rows: Tensor) -> _Modes:
        values, mask = observed(rows)
        mean, variance = self._at_candidates
        precision = (1 / (variance + self.noise)).expand_as(mean)
        scores = 2 * values @ (mean * precision).T - values.square() @ precision.T
        scores += mask @ (precision.log() - mean.square() * precision).T - self.candidates.square().sum(1)
        starts = []
        for _ in range(_STARTS):
            starts.append(scores.argmax(1))
            scores = scores.masked_fill(self._alike[starts[-1]], -math.inf)
        z = self.candidates[torch.stack(starts, dim=1)]
        parts = (each.split(self.mapping.batch) for each in (*_per_start(values, mask), z.flatten(0, 1)))
        climbed = zip(*(self._climb(*batch) for batch in zip(*parts, strict=True)), strict=True)
        return _Modes(values[:, None], mask[:, None], *(torch.cat(c).unflatten(0, z.shape[:2]) for c in climbed))

    def _climb(self, values: Tensor, mask: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z, length = z.clone(), torch.ones_like(z[:, :1])
        height, gradient, cholesky = self._derivatives(values, mask, z)
        for _ in range(_MOST_STEPS):
            step = length * torch.cholesky_solve(gradient[..., None], cholesky)[..., 0]
            active = ((step * gradient).sum(1) > _ENOUGH).nonzero()[:, 0]
            if not len(active):
                break
            trial = z[active] + step[active]
            found = self._derivatives(values[active], mask[active], trial)
            higher = found[0] > height[active]
            for known, new in zip((z, height, gradient, cholesky), (trial, *found), strict=True):
                known[active[higher]] = new[higher]
            length[active] = torch.where(higher[:, None], (2 * length[active]).clamp_max(1), length[active] / 4)
        return z, cholesky, height

    def _derivatives(self, values: Tensor, mask: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """log p(y, z), its gradient, and the Cholesky factor of its Fisher information."""
        with torch.inference_mode(False), torch.enable_grad():
            shift = torch.zeros(z.shape[1], dtype=z.dtype, device=z.device, requires_grad=True)
            moments = self.mapping(z.clone() + shift)
            both = torch.cat(moments, dim=1)
            slopes = both.new_zeros(len(z), z.shape[1], both.shape[1])
            for _, dimension, tangent in tangents(both, [shift]):
                slopes[:, dimension] = tangent
        mean, variance = moments.mean.detach(), moments.variance.detach()
        total, error = (variance + self.noise)[:, None], (values - mean)[:, None]
        of_mean, of_log_variance = slopes[..., : mean.shape[1]], slopes[..., mean.shape[1] :] / total
        of_mean, of_log_variance = of_mean * mask[:, None], of_log_variance * mask[:, None]
        gradient = (of_mean * error / total + 0.5 * of_log_variance * (error.square() / total - 1)).sum(2) - z
        information = of_mean / total @ of_mean.mT + 0.5 * of_log_variance @ of_log_variance.mT
        cholesky = torch.linalg.cholesky(information + torch.eye(z.shape[1]).to(z))
        return self._log_joint(values, mask, z, mean, variance), gradient, cholesky

    def _log_joint(self, values: Tensor, mask: Tensor, z: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        total = variance + self.noise
        return _log_prior(z) - 0.5 * (mask * ((values - mean).square() / total + (2 * math.pi * total).log())).sum(-1)


def _per_start(*tables: Tensor) -> list[Tensor]:
    return [table.repeat_interleave(_STARTS, 0) for table in tables]


def _log_prior(z: Tensor) -> Tensor:
    return -0.5 * (z.square() + math.log(2 * math.pi)).sum(-1)
