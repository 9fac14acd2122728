"""A Gaussian process given its settled sites."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.inference.problem import ALL, Draws, Moments, Problem
from torchmlpr.kernels import Kernel
from torchmlpr.models.factors import notes_on
from torchmlpr.models.gp.sites import Sites

_REMEDY = "Try another likelihood or a smoother kernel, or remove the most extreme rows."


class SitePosterior:
    """The `FunctionPosterior` of all outputs, from one for each function given its sites."""

    kind, scored = "approximate", None

    def __init__(self, sites: Sites, *, differentiable: bool = False) -> None:
        solvers = sites.solvers()
        self._sites, self.settled = sites, sites.settled(solvers)
        self._functions = [sites.function(index) for index in range(sites.count)]
        self._every = [
            solver._posterior(each.problem(self.settled.sites[:, index]), differentiable=differentiable)
            for index, (solver, each) in enumerate(zip(solvers, self._functions, strict=True))
        ]
        self._parts, first = self._every[: sites.outputs], self._every[0]
        self.name, self.most_joint_rows = first.name, first.most_joint_rows
        # Only its kernel, its scale and its number of groups stand for all outputs.
        scale, noise = sites.process.output_scaling.output_scale.reshape(-1), first.problem.noise
        self.problem = replace(first.problem, scale=scale, noise=noise.expand(-1, sites.outputs))

    @cached_property
    @torch.no_grad()
    def log_density(self) -> Tensor:
        total = self._sites.factors.tilted(self.settled.cavity).value.sum()
        for index, part in enumerate(self._every):
            scales = self._sites.log_scales(self.settled, index)
            total += part.log_density + (
                part.scored.weights @ scales[part.scored.rows] if part.scored else scales.sum()
            )
        return total

    @property
    def notes(self) -> tuple[Note, ...]:
        by_kind = {note.kind: note for part in reversed(self._every) for note in part.notes}
        return *notes_on([self.settled], _REMEDY), *by_kind.values()

    def marginals(self, x: Tensor, term: Kernel | None = None) -> Moments:
        return _side_by_side([part.marginals(x, term) for part in self._parts])

    def noise_factor(self, x: Tensor) -> Tensor:
        """(m, p): the expected noise variance at each row of x, over `noise_variance`."""
        mean, variance = _side_by_side([part.marginals(x) for part in self._every[len(self._parts) :]])
        return (mean + variance / 2).exp()

    def joint(self, x: Tensor) -> Moments:
        means, covariances = zip(*(part.joint(x) for part in self._parts), strict=True)
        return Moments(torch.cat(means, dim=1), torch.cat(covariances))

    def deviations(self, x: Tensor, group: int, draws: Draws) -> Tensor:
        return self._parts[group].deviations(x, 0, draws)

    def residuals(self) -> tuple[Problem, Tensor]:
        return self._parts[0].residuals()

    def leave_one_out(self, rows: Tensor | slice = ALL) -> Moments:
        raise NotImplementedError("Sites are not observations. Use `cavities`.")

    def cavities(self, rows: Tensor | slice) -> Moments:
        """Each function, with its mean, at these training rows when each is left out."""
        process, columns = self._sites.process, []
        chosen = torch.arange(len(process.rows.x), device=process.rows.x.device)[rows]
        for index, (function, part) in enumerate(zip(self._functions, self._every, strict=True)):
            if self._sites.counted is None:
                columns.append(function.cavity(part.problem, part.leave_one_out(chosen), chosen))
                continue
            x, is_own = process.inputs[chosen], self._sites.counted[:, index]
            mean, variance = part.marginals(x)
            mean, variance = (
                process.mean(x).expand(-1, len(self._parts))[:, index, None] + part.problem.scale * mean,
                part.problem.scale.square() * variance,
            )
            if len(places := (is_own.cumsum(0) - 1)[chosen][is_own[chosen]]):
                mean[is_own[chosen]], variance[is_own[chosen]] = function.cavity(
                    part.problem, part.leave_one_out(places), places
                )
            columns.append(Moments(mean, variance))
        return _side_by_side(columns)


def _side_by_side(parts: Sequence[Moments]) -> Moments:
    return Moments(*(torch.cat(each, dim=1) for each in zip(*parts, strict=True)))
