"""Cheap forecasts of which further term is worth a fit."""

import math

import torch
from torch import Tensor

from torchmlpr.core.scale import is_constant, spread
from torchmlpr.inference.exact.solver import ExactPosterior
from torchmlpr.kernels import Kernel
from torchmlpr.kernels.periodogram import strongest_period
from torchmlpr.models.gp.process import Process

_BUMPS = 10
_MOST_ADDITIVE = 12  # columns
_HARMONICS = 4
_IDLE = 0.05  # of the noise's standard deviation
_MOST_GROWTH = 8.0  # a cycle that would vanish more spreads away than this hardly changes in size


class Screen:
    """For a fitted model and features Φ: the most log likelihood that adding vΦΦᵀ to its covariance C gains.

    With ΦᵀC⁻¹Φ = Q diag(λ) Qᵀ and b = QᵀΦᵀC⁻¹y, that is the maximum over v of ½ Σ b²v/(1 + vλ) − log(1 + vλ).
    Only the first output is looked at.
    """

    @torch.no_grad()
    def __init__(self, process: Process) -> None:
        self._problem = problem = process.problem()
        self._posterior, self._x, self._levels = ExactPosterior.of(problem), problem.x, problem.columns.levels
        self._whitened, self._weights = self._posterior.whitened(problem.targets[:, :1]), self._posterior.weights[:, 0]

    @torch.no_grad()
    def is_idle(self, term: Kernel) -> bool:
        """Whether the part that a term explains is lost in the noise."""
        part = self._problem.embed(term=term).gram() @ self._weights
        return bool(part.std(correction=0) < _IDLE * self._problem.noise.mean().sqrt())

    def _gain(self, features: Tensor) -> float:
        whitened = self._posterior.whitened(features)
        values, vectors = torch.linalg.eigh(whitened.T @ whitened)
        pulls = (vectors.T @ (whitened.T @ self._whitened))[:, 0].square()
        variances = torch.logspace(-2, 8, 41).to(values)[:, None] / values[-1].clamp_min(torch.finfo(values.dtype).tiny)
        spreads = 1 + variances * values.clamp_min(0)
        return 0.5 * float((pulls * variances / spreads - spreads.log()).sum(1).nan_to_num().max())

    def of_trend(self) -> float:
        numbers = self._x[:, [count == 0 for count in self._levels]]
        return self._gain((numbers - numbers.mean(0)) / spread(numbers)) if numbers.numel() else 0.0

    def _bumps(self, column: int, *, by_rank: bool) -> Tensor:
        """Features that span the smooth functions of one column, or its levels."""
        x = self._x[:, column, None]
        values, ranks = x.unique(return_inverse=True)
        if self._levels[column] or len(values) < 2:
            return (x == values).to(x)
        along = ranks.to(x) if by_rank else x - values[0]
        return (-0.5 * (along / along.max() * (_BUMPS - 1) - torch.arange(_BUMPS).to(x)).square()).exp()

    def of_column(self, column: int) -> float:
        """The gain from a function of this column alone."""
        return 0.0 if is_constant(self._x[:, column, None]) else self._gain(self._bumps(column, by_rank=True))

    def additive_columns(self) -> list[int]:
        """The columns that matter to a sum of functions of one column each, if that beats the model.

        A least-squares fit of such a sum is set against the model's leave-one-out error.
        """
        blocks = [self._bumps(column, by_rank=False) for column in range(self._x.shape[1])]
        y, sizes = self._problem.residual[:, 0], [block.shape[1] for block in blocks]
        if len(blocks) > _MOST_ADDITIVE or sum(sizes) > 0.7 * len(y):
            return []

        def squares(without: int | None = None) -> float:
            design = torch.cat([torch.ones_like(y)[:, None], *(b for i, b in enumerate(blocks) if i != without)], dim=1)
            return float((y - design @ (torch.linalg.pinv(design, rtol=1e-6) @ y)).square().sum())

        precisions = self._posterior.whitened(torch.eye(len(y)).to(y)).square().sum(0)
        noise = (total := squares()) / (len(y) - sum(sizes))
        if noise > (self._weights / precisions * self._problem.scale[0]).square().mean():
            return []
        return [i for i, size in enumerate(sizes) if squares(i) - total > (size + 3 * math.sqrt(2 * size)) * noise]

    def of_cycle(self, column: int, period: float) -> float:
        """The gain from a cycle, less what the best of as many periods as there are rows gains by chance."""
        return self._gain(_waves(self._x[:, column], period)) - 0.5 * math.log(len(self._x))

    def left_over(self, column: int, taken: list[float]) -> float:
        """The period of the strongest cycle in C⁻¹y, where what the model explains is damped."""
        return strongest_period(self._x[:, column], self._weights, taken)


def _waves(x: Tensor, period: float) -> Tensor:
    harmonics = torch.arange(1, _HARMONICS + 1).to(x)
    angle = 2 * math.pi / period * (x - x.mean())[:, None] * harmonics
    return torch.cat([angle.cos() / harmonics, angle.sin() / harmonics], dim=1)


def vanishing_point(x: Tensor, y: Tensor, period: float) -> float | None:
    """Where along x a cycle whose size changes linearly would have none, if its size does change."""
    centre, unit = x.mean(), spread(x[:, None])[0]
    along, waves = ((x - centre) / unit)[:, None], _waves(x, period)
    design = torch.cat([waves, along * waves, along ** torch.arange(4).to(x)], dim=1)
    weights = torch.linalg.pinv(design, rtol=1e-6) @ y
    steady, changing = (waves @ part for part in weights.split(waves.shape[1])[:2])
    growth = float(steady @ changing / (steady @ steady))
    return float(centre - unit / growth) if abs(growth) * _MOST_GROWTH > 1 else None
