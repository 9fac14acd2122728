"""Tempered sequential Monte Carlo, from the prior or a proposal to the posterior.

The particles form islands that never exchange members, so the islands' estimates give a standard error. An
island's moves are shaped by the other half of the islands, which keeps its own estimate all but unbiased.
"""

import math

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import total_memory
from torchmlpr.core.progress import working
from torchmlpr.evidence.estimate import LogEvidence
from torchmlpr.evidence.integrand import Integrand, normal
from torchmlpr.evidence.proposal import Proposal, effective_draws, log_student, sample_student

_ISLANDS = 16
_KEPT = 0.75  # the share of the particles that stays effective from one temperature to the next
_REFRESHED = 2.0  # how many times over the particles should have been renewed at each temperature
_MOST_TEMPERATURES = 500
_BYTES_PER_ENTRY = 8 * 16  # of a particle, with the copies that a move makes
_LARGEST_ERROR = 0.25  # beyond it the islands' estimates are too skewed for their mean's error to be trusted


class _Particles:
    """Points u, with `base`, the log density that tempering starts from, and `ratio`, the log joint less that."""

    def __init__(self, integrand: Integrand, start: Proposal | None, count: int) -> None:
        self.integrand, self.start, self.evaluations = integrand, start, 0
        self.u = integrand.sample_prior(count) if start is None else start.sample(count)
        self.base, self.ratio = self._densities(self.u)
        self.stride = 2.4 / math.sqrt(integrand.dimension)

    def _densities(self, u: Tensor) -> tuple[Tensor, Tensor]:
        self.evaluations += len(u)
        prior = self.integrand.log_prior(u)
        base = prior if self.start is None else self.start.log_prob(u, prior)
        with working("one move", len(u), unit="particle") as work:
            likelihood = self.integrand.counted_likelihood(u, work)
        return base, (likelihood + (prior - base)).nan_to_num(-math.inf, -math.inf, -math.inf)

    def resample(self, log_weights: Tensor) -> None:
        """Systematically, within each island."""
        islands, size = log_weights.shape
        edges = log_weights.softmax(1).nan_to_num(1 / size).cumsum(1)
        offsets = torch.rand(islands, 1, generator=self.integrand.generator, dtype=torch.float64)
        chosen = torch.searchsorted(edges, (torch.arange(size) + offsets) / size).clamp_max(size - 1)
        rows = (chosen + size * torch.arange(islands)[:, None]).reshape(-1)
        self.u, self.base, self.ratio = self.u[rows], self.base[rows], self.ratio[rows]

    def move(self, temperature: float, rounds: int) -> float:
        """Metropolis steps, independent ones and a random walk in turn. Returns how often they renewed a particle."""
        generator, (count, d), renewed = self.integrand.generator, self.u.shape, 0.0
        shapes = [_shape(half) for half in reversed(self.u.chunk(2))]

        def log_shapes(u: Tensor) -> Tensor:
            return torch.cat([log_student(half, *shape) for half, shape in zip(u.chunk(2), shapes, strict=True)])

        for _ in range(rounds):
            fresh = torch.cat([sample_student(count // 2, *shape, generator) for shape in shapes])
            renewed += self._accept(fresh, temperature, log_shapes(self.u) - log_shapes(fresh))
            steps = torch.cat([normal((count // 2, d), generator) @ root.T for _, root in shapes])
            accepted = self._accept(self.u + self.stride * steps, temperature, 0.0)
            renewed += accepted * min(self.stride**2 / 2, 1)
            self.stride *= math.exp(2 * (accepted - 0.3))
            if renewed >= _REFRESHED:
                break
        return renewed

    def _accept(self, u: Tensor, temperature: float, correction: Tensor | float) -> float:
        base, ratio = self._densities(u)
        odds = base - self.base + temperature * (ratio - self.ratio) + correction
        taken = torch.rand(len(u), generator=self.integrand.generator, dtype=torch.float64).log() < odds
        self.u[taken], self.base[taken], self.ratio[taken] = u[taken], base[taken], ratio[taken]
        return taken.double().mean().item()


def _shape(u: Tensor) -> tuple[Tensor, Tensor]:
    covariance = torch.atleast_2d(u.T.cov())
    return u.mean(0), torch.linalg.cholesky(covariance + (1e-9 * covariance.diagonal() + 1e-200).diag())


def _next_step(ratio: Tensor, most: float) -> float:
    """The largest rise in temperature, to within 2%, that leaves enough particles effective."""
    possible = ratio[ratio.isfinite()]
    low, high = math.log(most) - 60, math.log(most)
    if not len(possible) or effective_draws(most * possible) >= _KEPT * len(possible):
        return most
    for _ in range(12):
        middle = (low + high) / 2
        enough = effective_draws(math.exp(middle) * possible) >= _KEPT * len(possible)
        low, high = (middle, high) if enough else (low, middle)
    return math.exp(low)


def sequential(integrand: Integrand, draws: int | None, start: Proposal | None = None) -> LogEvidence:
    """`draws` is the number of particles."""
    cheap = integrand.draws >= Integrand.draws
    size = max((draws or integrand.draws // (16 if cheap else 8)) // _ISLANDS, 16, integrand.dimension // 2)
    if _BYTES_PER_ENTRY * _ISLANDS * size * (integrand.dimension + 2) > total_memory(torch.device("cpu")):
        raise InputError(f"{_ISLANDS * size:,} particles do not fit into the memory. Lower draws; 100,000 is many.")
    particles = _Particles(integrand, start, _ISLANDS * size)
    log_evidences, left, renewals = torch.zeros(_ISLANDS, dtype=torch.float64), 1.0, list[float]()
    with working("tempering", _MOST_TEMPERATURES, unit="temperature", at_most=True) as work:
        for _ in range(_MOST_TEMPERATURES):
            step = _next_step(particles.ratio, left)
            log_weights = step * particles.ratio.view(_ISLANDS, size)
            log_evidences += log_weights.logsumexp(1) - math.log(size)
            if (left := left - step) <= 0:
                break
            particles.resample(log_weights)
            renewals.append(particles.move(1 - left, 20 if cheap else 3))
            work.advance()
    value = log_evidences.logsumexp(0).item() - math.log(_ISLANDS)
    error = ((log_evidences - value).exp().std() / math.sqrt(_ISLANDS)).nan_to_num(math.inf).item()
    doubt = ""
    if left > 0:
        doubt = f"it had not reached the posterior after {_MOST_TEMPERATURES} temperatures"
    elif error > _LARGEST_ERROR:
        doubt = f"its {_ISLANDS} independent runs disagree widely"
    elif min(renewals, default=_REFRESHED) < _REFRESHED / 10:
        doubt = "its particles hardly moved"
    return LogEvidence(value, error, "smc", doubt, ((particles.evaluations, value, error),))
