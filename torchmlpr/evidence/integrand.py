"""What an estimator integrates: likelihood × prior, over unconstrained coordinates u of about unit size.

Estimators work on the CPU in float64. Only `log_likelihood` visits the model's device.
"""

import contextlib
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import NumericalError
from torchmlpr.core.objective import Objective
from torchmlpr.core.progress import Work, working
from torchmlpr.models.laplace import Mode, log_standard_normal
from torchmlpr.training import Trainer
from torchmlpr.training.state import unless_interrupted

CELLS_PER_BATCH = 2**20  # draws × rows, in one call of a likelihood
_NUDGE = 1e-6
_NEGLIGIBLE = 12.0  # nats of mass below the best mode's


def normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64)


class Integrand:
    """A subclass writes `log_likelihood`, and the two methods of the prior unless it is standard normal."""

    dimension: int
    integrated: str  # in words, for the table
    draws = 2**16  # that an estimator may spend by default
    precision = 0.01  # the standard error at which it stops early
    random_starts = 0
    draws_per_report = 2**62  # fewer where each takes long

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def log_likelihood(self, u: Tensor) -> Tensor:
        """(S,) for (S, d), in bounded memory."""
        raise NotImplementedError

    def counted_likelihood(self, u: Tensor, work: Work) -> Tensor:
        """`log_likelihood`, with the draws counted as progress."""
        parts = []
        for some in u.split(self.draws_per_report):
            parts.append(self.log_likelihood(some))
            work.advance(len(some))
        return torch.cat(parts)

    def log_prior(self, u: Tensor) -> Tensor:
        return log_standard_normal(u)

    def sample_prior(self, count: int) -> Tensor:
        return normal((count, self.dimension), self.generator)

    def log_joint(self, u: Tensor) -> Tensor:
        return self.log_likelihood(u) + self.log_prior(u)

    @torch.enable_grad()
    def hessian(self, u: Tensor) -> Tensor:
        """Of minus the log joint. Row i comes from copy i of u, so that one pass gives them all."""
        copies = u.detach().expand(len(u), -1).clone().requires_grad_()
        with contextlib.suppress(RuntimeError):
            (gradients,) = torch.autograd.grad(-self.log_joint(copies).sum(), copies, create_graph=True)
            if (exact := torch.autograd.grad(gradients.trace(), copies)[0]).isfinite().all():
                return exact
        # Not every operation has a second derivative, and that of logaddexp overflows.
        nudged = copies + _NUDGE * torch.eye(len(u)).to(u) * u.new_tensor([1, -1]).view(2, 1, 1)
        ahead, behind = torch.autograd.grad(-self.log_joint(nudged.flatten(0, 1)).sum(), nudged)[0]
        return (ahead - behind) / (2 * _NUDGE)

    @cached_property
    def modes(self) -> list[Mode]:
        """The distinct peaks that were found, the heaviest first. There are none if the likelihood has no gradient."""
        found: list[Mode] = []
        with working("finding the modes"):
            peaks = sorted(self._peaks(), key=lambda mode: -mode.log_mass)
        for mode in peaks:
            distinct = not any(known.holds(mode.location) for known in found)
            if distinct and (not found or mode.log_mass > found[0].log_mass - _NEGLIGIBLE):
                found.append(mode)
        return found

    def _peaks(self) -> Iterator[Mode]:
        for start in self._starts():
            with contextlib.suppress(NumericalError, torch.linalg.LinAlgError):
                yield self._climb(start)

    def _starts(self) -> Iterator[Tensor]:
        yield torch.zeros(self.dimension, dtype=torch.float64)
        yield from self._likely_draws()

    def _likely_draws(self) -> Iterator[Tensor]:
        if self.random_starts:
            draws = self.sample_prior(32 * self.random_starts).view(self.random_starts, 32, -1)
            yield from (group[self.log_joint(group).argmax()] for group in draws)

    def _climb(self, start: Tensor) -> Mode:
        point = _Position(self, start)
        loss = climb(point, "cpu")
        return Mode.at(point.u.detach(), self.hessian(point.u), -loss)


def climb(module: nn.Module, device: str | torch.device) -> float:
    """Minimise a module's loss with Newton steps, and return it."""
    trainer = Trainer("newton", max_steps=100, tolerance=1e-4, device=device)
    return unless_interrupted(trainer.fit(module)).loss


class _Position(nn.Module):
    def __init__(self, integrand: Integrand, start: Tensor) -> None:
        super().__init__()
        self.integrand, self.u = integrand, nn.Parameter(start.clone())

    def objective(self) -> Objective:
        def curvature(_: object) -> Tensor:
            values, vectors = torch.linalg.eigh(self.integrand.hessian(self.u).nan_to_num())
            return vectors * values.abs() @ vectors.T

        return Objective(-self.integrand.log_joint(self.u[None])[0], curvature)
