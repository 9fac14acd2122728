"""A Gaussian process whose likelihood is not normal, as problems that the solvers take.

Expectation propagation (`inference/propagation.py`) turns each row into a site, which is an observation with normal
noise. Each function then has a `Problem` of its own: one for each output, and with varying noise one more for each.
The log marginal likelihood is about

    Σ log N(sites) + Σ log E p(y | f) − Σ log E N(site | f),

with the first sum over the problems, and the others over the rows, under their cavities. At settled sites, its
gradient is the one with the sites and the cavities held still.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.objective import Objective, added
from torchmlpr.core.progress import working
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.inference.auto import Automatic, exact_suits
from torchmlpr.inference.exact.solver import EXACT
from torchmlpr.inference.problem import ALL, Moments, Problem
from torchmlpr.inference.propagation import Settled, settle, sites_for
from torchmlpr.inference.solver import Solver, StageSolver, Surrogate
from torchmlpr.models.base import required_columns

if TYPE_CHECKING:
    from torchmlpr.models.gp.process import Process

# Tolerances for the sites, in posterior standard deviations. They grow with the rows, as the cost of a sweep does.
_ROUGHEST, _ROUGHEST_ROWS = 0.25, 5000  # during a fit; the loss is then right to about its square
_FINEST, _FINEST_ROWS = 1e-7, 50
_IDLE_LEVERAGE = 1e-3  # that all rows have together, if none has any of its own
_NOISE_SITE_VARIANCE = 2.0  # one normal residual's Fisher information about its log variance is ½


@dataclass(frozen=True)
class _Function:
    """One function's prior at the `rows` that bear on it. The residual of its `bare` problem is minus its mean."""

    bare: Problem
    rows: Tensor | slice

    def problem(self, sites: Tensor) -> Problem:
        precision, shift = sites[self.rows].split(1, dim=1)
        residual = shift / precision + self.bare.residual
        return replace(self.bare, residual=residual, noise=1 / (precision * self.bare.scale.square()))

    def cavity(self, problem: Problem, left_out: Moments, rows: Tensor | slice = ALL) -> Moments:
        """From the leave-one-out moments of some of the problem's rows, which include their noise."""
        variance = problem.scale.square() * (left_out.variance - problem.noise[rows])
        return Moments(problem.scale * left_out.mean - self.bare.residual[rows], variance.clamp_min(0))


class Sites:
    """A view of a process at its current hyperparameters. Sites have the shape (rows, functions, 2)."""

    def __init__(self, process: "Process") -> None:
        self.process, self.factors = process, process.factors
        self.outputs, self.counted = self.factors.y.shape[1], process.likelihood._counted(self.factors.y)
        self.count = self.outputs * (2 if process.varies else 1)

    def function(self, index: int) -> _Function:
        """With a new graph."""
        process, x, output = self.process, self.process.inputs, index % self.outputs
        if index < self.outputs:
            kernel, scale = process.kernel, process.output_scaling.output_scale.reshape(-1)[output, None]
            mean = process.mean(x).expand(-1, self.outputs)[:, output, None]
        else:
            assert process.noise_function is not None
            kernel, scale = process.noise_function.kernel, x.new_ones(1)
            mean = process.log_noise_variance.expand(len(x), 1)
        rows: Tensor | slice = ALL
        if self.counted is not None:  # if no row bears on it, the first stands in, whose site says nothing
            rows = self.counted[:, output].nonzero()[:, 0] if self.counted[:, output].any() else slice(1)
        bare = Problem(kernel, required_columns(process), x, -mean, scale, torch.ones_like(mean))
        return _Function(bare.take(rows), rows)

    def problem(self, index: int, sites: Tensor) -> Problem:
        return self.function(index).problem(sites[:, index])

    @cached_property
    @torch.no_grad()
    def first(self) -> Tensor:
        """Sites that depend on the data and the likelihood alone. The solvers make their choices by these."""
        values, variance, _ = self.factors.working()
        sites = sites_for(values, variance)
        if not self.process.varies:
            return sites
        level = self.process.log_noise_variance.expand_as(values)
        return torch.cat([sites, sites_for(level, torch.full_like(level, _NOISE_SITE_VARIANCE))], dim=1)

    @torch.no_grad()
    def solvers(self, ranks: Ranks = ALONE, *, rough: bool = False) -> list[Solver]:
        """One for each function. Among many classes, "auto" is exact for a choice that few rows bear on."""
        if (solver := self.process.solver) is EXACT:
            return [EXACT] * self.count
        problems = (self.problem(index, self.first) for index in range(self.count))
        may_be_exact = isinstance(solver, Automatic) and self.counted is not None
        return [
            EXACT
            if may_be_exact and exact_suits(each.x, self.count, each.x, sites=True)
            else solver._for_sites(each, ranks, rough=rough)
            for each in problems
        ]

    def tolerance(self, *, rough: bool) -> float:
        count = len(self.factors.y)
        wanted = _ROUGHEST * count / _ROUGHEST_ROWS if rough else _FINEST * max(count / _FINEST_ROWS, 1) ** 3
        return max(min(wanted, _ROUGHEST), 10 * torch.finfo(self.factors.y.dtype).eps / self._least_leverage)

    @property
    def _least_leverage(self) -> float:
        """A cavity is the difference between two variances, which loses the digits by which this is below 1."""
        return max(_IDLE_LEVERAGE / len(self.factors.y), math.sqrt(torch.finfo(self.factors.y.dtype).eps))

    def settled(self, solvers: Sequence[Solver], *, rough: bool = False) -> Settled:
        """Without a graph it starts where it last settled, and the process remembers where it ends."""
        rows, first, has_graph = self.process.rows, self.first, torch.is_grad_enabled()
        functions = [self.function(index) for index in range(self.count)]
        left_out = [
            each._leave_one_out(functions[index].problem(first[:, index])) for index, each in enumerate(solvers)
        ]
        least = 1e-10 / first[..., 0]  # the variance of a cavity, even if the kernel has none

        def cavities(sites: Tensor) -> Moments:
            mean, variance = torch.zeros_like(least), torch.ones_like(least)
            for index, (each, solve) in enumerate(zip(functions, left_out, strict=True)):
                own = each.cavity(problem := each.problem(sites[:, index]), solve(problem))
                mean[each.rows, index], variance[each.rows, index] = own.mean[:, 0], own.variance[:, 0]
            work.advance()
            return Moments(mean, variance.maximum(least))

        tolerance = self.tolerance(rough=rough)
        start = rows.settled if rows.settled.shape == first.shape and not has_graph else first
        with working("Approximating the likelihood", unit="sweep", show=None if len(first) > 1000 else False) as work:
            settled = settle(
                cavities,
                self.factors.tilted,
                start,
                tolerance=tolerance,
                least_leverage=self._least_leverage,
                reached=rows._reached,
            )
        if not has_graph:
            rows.settled, rows._reached = settled.sites, 0.0 if rough else settled.moved
        return settled

    def log_scales(self, settled: Settled, index: int) -> Tensor:
        """−log E N(site | f) for each row of one function's problem."""
        rows = self.function(index).rows
        (precision, shift), (mean, variance) = (
            settled.sites[rows, index].T,
            (each[rows, index] for each in settled.cavity),
        )
        total = variance + 1 / precision
        return 0.5 * ((shift / precision - mean).square() / total + (2 * math.pi * total).log())

    def loss(self, ranks: Ranks, *, rough: bool = False) -> tuple[Objective, tuple[Note, ...]]:
        """Minus the log marginal likelihood with its curvature, and any notes on how it was computed."""
        with torch.no_grad():
            settled = self.settled(solvers := self.solvers(ranks), rough=rough)
        objective, notes = self.held_loss(solvers, settled, ranks)
        return replace(objective, _resolution=self.tolerance(rough=rough) ** 2), notes

    def held(self, solvers: Sequence[Solver], ranks: Ranks) -> tuple[list[Solver], Settled]:
        """For a stage of a fit, in which the sites and each solver's choices stay as they are now."""
        with torch.no_grad():
            staged = list[Solver]()
            for index, solver in enumerate(solvers):
                stages = list(solver._stages(problem := self.problem(index, self.first), first_order=False))
                staged.append(StageSolver(solver, stages[-1].choose(problem, ranks), ALL) if stages else solver)
            return staged, self.settled(solvers, rough=True)

    def held_loss(
        self, solvers: Sequence[Solver], settled: Settled, ranks: Ranks
    ) -> tuple[Objective, tuple[Note, ...]]:
        process, notes = self.process, list[Note]()
        own = [*process.likelihood.parameters(), *process.output_scaling.parameters()]
        terms = [process.factors.objective(settled.cavity, process, own if process.has_noise else own[:-1])]
        for index, solver in enumerate(solvers):
            objective, more = solver._objective(process, partial(self.problem, index, settled.sites), ranks)
            surrogate: Surrogate | None = getattr(solver, "surrogate", None)
            scales = self.log_scales(settled, index)
            terms.append(
                replace(
                    objective, loss=objective.loss - (surrogate.total(scales, ranks) if surrogate else scales.sum())
                )
            )
            notes += more
        return added(terms), tuple(dict.fromkeys(notes))
