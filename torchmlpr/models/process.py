"""What lies under `GPRegressor`: its hyperparameters' starts, its likelihood and its posterior, by any method."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import Note, NumericalError, warn_of
from torchmlpr.core.objective import Objective, Penalty, penalised
from torchmlpr.core.parameters import Positive, slot_of, slots
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.core.scale import spread, without_outliers
from torchmlpr.core.stored import Stored, stored
from torchmlpr.data.columns import Columns
from torchmlpr.inference.auto import Automatic, exact_suits
from torchmlpr.inference.exact.solver import EXACT, ExactPosterior, require_room
from torchmlpr.inference.problem import ALL, Posterior, Problem
from torchmlpr.inference.solver import Solver, Stage, Surrogate, summed
from torchmlpr.kernels import Kernel, Stationary
from torchmlpr.kernels.base import leaves_of
from torchmlpr.kernels.start import Start
from torchmlpr.models import diagnosis, pooling, usage_warnings
from torchmlpr.models.cache import Cache
from torchmlpr.models.means import ZeroMean
from torchmlpr.models.observations import Observations
from torchmlpr.models.projection import Projection
from torchmlpr.models.regressor import NOISE_LIFT, Regressor
from torchmlpr.training import Newton
from torchmlpr.training.schedule import Round, Schedule

_NOISE_SHARE = 0.1  # of the target's variance, at the start
_NOISE_LIMITS = (1e-10, 1e5)  # wide, since simulations are often exact to many digits
_ROWS_PER_TOLERANCE = 200  # an approximation's optimum is further than that from the true one anyway
_ROUGH_SLACK = 50
_FREE_STEPS = 6
_MOST_FREED = 2000  # hyperparameters; a Newton step takes their number cubed


@dataclass(frozen=True)
class _Solved:
    posterior: Posterior
    mean: ZeroMean


class Process(Regressor):
    noise_variance = Positive(limits=_NOISE_LIMITS, may_be_zero=True, lift=NOISE_LIFT)
    output_scale = Positive()
    log_noise_variance: Tensor
    kernel: Kernel
    mean: ZeroMean
    inference: str | Solver
    projection: Projection | None

    _stored = stored("target_transform", Stored("too_large", "_too_large"))
    _ranks = ALONE
    _too_large = False  # for "auto" to be exact; settled when the data are taken, since it depends on the machine
    _held: tuple[Surrogate, slice] | None = None  # and its minibatch, while a round's loss is evaluated
    _known_fits = 0

    def __init__(self) -> None:
        super().__init__()
        self._cache = Cache[_Solved]()

    @property
    def _solver(self) -> Solver:
        """The one that `inference` stands for on these data."""
        if isinstance(self.inference, Solver):
            return self.inference._for_rows(len(self._x))
        return Automatic() if self.inference == "auto" and self._too_large else EXACT

    @property
    def _inputs(self) -> Tensor:
        """The training inputs as the kernel and the mean see them, which `_input_columns` describes."""
        return self._projected(self._x)

    @property
    def _input_columns(self) -> Columns:
        return self._require_data() if self.projection is None else self.projection._columns(self._require_data())

    def _projected(self, x: Tensor) -> Tensor:
        return x if self.projection is None else self.projection(x, self._require_data())

    def _kernel_fits(self) -> int:
        return sum(leaf._fits for leaf in leaves_of(self.kernel))

    def _count_fit(self) -> None:
        """So that another model with this very kernel can tell that it has changed."""
        for leaf in leaves_of(self.kernel):
            leaf._fits += 1
        self._known_fits = self._kernel_fits()

    def _encode(self, x: Any) -> Tensor:
        if self.columns is not None and self._kernel_fits() > self._known_fits:
            warn_of([usage_warnings.SHARED_KERNEL])
        return self._projected(super()._encode(x))

    def _penalties(self) -> Iterator[Penalty]:
        yield from super()._penalties()
        yield from map(pooling.penalty, self._pooled())

    def _pooled(self) -> list[Stationary]:
        return pooling.pooled(self.kernel, self._y.numel())

    def log_marginal_likelihood(self) -> Tensor:
        """The sparse method gives a lower bound on it, and Vecchia's an approximation, both over all rows."""
        cached = None if torch.is_grad_enabled() else self._cache.get(self)
        if cached and cached.posterior.scored is None:
            return cached.posterior.log_density + self._log_jacobian()
        objective, notes = self._evaluate(ALONE)
        self._note(notes)
        warn_of(notes)
        return -objective.loss

    def _objective(self) -> Objective:
        return self._evaluate(self._ranks)[0]

    def _evaluate(self, ranks: Ranks) -> tuple[Objective, tuple[Note, ...]]:
        if (solver := self._solver)._is_exact:
            self._cache.clear()  # training is about to outdate it, and it is as large as the loss's own buffer
        if self._held is None:
            objective, notes = solver._objective(self, self._live_problem, ranks)
        else:
            objective, notes = summed(*self._held, self, self._live_problem, ranks)
        return replace(objective, loss=objective.loss - self._log_jacobian()), notes

    def _schedule(self, *, afresh: bool = False, near_optimum: bool = False) -> Schedule:
        """A fit `afresh` may try further starts. One that is `near_optimum` needs only its solver's last stage."""
        rounds = partial(self._rounds, near_optimum=near_optimum)
        if not afresh:
            return Schedule(rounds)
        return Schedule(rounds, self._further_starts, lambda _: self._start(reset=True), self._fits_poorly)

    def _rounds(self, first_order: bool, *, near_optimum: bool) -> Iterator[Round]:
        with torch.no_grad():
            stages = list((solver := self._solver)._stages(self._live_problem(), first_order=first_order))
        points = solver._points_to_train
        if near_optimum and stages:  # trained points stay where they are
            stages = [replace(stages[-1], choose=solver._surrogate) if points else stages[-1]]
        for stage in stages:
            slack = len(self._x) / stage.rows * max(stage.rows / _ROWS_PER_TOLERANCE, _ROUGH_SLACK * stage.rough, 1)
            yield Round(partial(self._begin, stage), stage.rough, slack, stage.minibatches, points * stage.rough)

    def _begin(self, stage: Stage) -> Callable[[int | None], Objective]:
        with torch.no_grad():
            surrogate = stage.choose(self._live_problem(), self._ranks)

        def objective(minibatch: int | None) -> Objective:
            self._held = surrogate, ALL if minibatch is None else slice(minibatch, None, stage.minibatches)
            try:
                return self.objective()
            finally:
                self._held = None

        return objective

    def _likelihood(self) -> float:
        return float(self._solved().posterior.log_density + self._log_jacobian())

    def _likelihood_kind(self) -> str:
        return "exact" if self._solver._is_exact else self._solved(quiet=True).posterior.kind

    def _limit_stiffness(self) -> float:
        return float(self._y.numel())

    def _modelled(self) -> tuple[Tensor, Tensor]:
        """The targets and their known variances after the transform, the variances to first order."""
        if not self._is_log:
            return self._y, self._y_variance
        return self._y.log(), self._y_variance / self._y.square() if self._y_variance.any() else self._y_variance

    def _log_jacobian(self) -> Tensor | float:
        return -self._y.log().sum() if self._is_log else 0.0

    def _set_data(self, data: Observations, home: torch.device, *, reset: bool, ranks: Ranks = ALONE) -> None:
        self._require_room(data, self._x.dtype)
        groups = len(data.targets) if data.y_variance.any() else 1
        too_large = self.inference == "auto" and not exact_suits(data.x, groups, self._x)
        if self.inference == "exact":
            require_room(len(data.x), groups, self._x)
        if too_large != self._too_large:
            self._cache.clear()
        self._too_large = too_large
        self._store(data, home)
        if self.projection is not None:
            self.projection._start(self._x, data.columns, self._modelled()[0], reset=reset)
        self._start(reset=reset)

    @torch.no_grad()
    def _start(self, *, reset: bool, shrink: Tensor | None = None) -> None:
        """Size every hyperparameter for the data, and start those without a value from the data's scale."""
        x, columns, (y, _) = self._inputs, self._input_columns, self._modelled()
        self._known_fits = self._kernel_fits()
        self.mean._start(x, columns, y, reset=reset)
        residual = y - self.mean(x)
        size = without_outliers(residual).square().mean(0).sqrt()
        size = torch.where(size > 1e-6 * spread(y), size, spread(y))  # the mean may leave nothing over
        # A variance that the user gave is in the units of y, so the outputs then start unscaled.
        given = any(slot.record.given for slot in slots(self) if slot.name.endswith("variance"))
        several = len(self.targets) > 1
        scale = size if several and not given else torch.ones_like(size)
        slot_of(self, "output_scale").start(scale.squeeze(), reset=reset, hold=not several)
        variance = (size / self.output_scale).square().mean()
        slot_of(self, "noise_variance").start(_NOISE_SHARE * variance, reset=reset)
        self.kernel._start(Start(x, columns, residual[:, 0], float(variance), reset, shrink=shrink))
        if isinstance(self.inference, Solver):
            self.inference._start(x, columns, self._live_problem, reset=reset)

    def _fits_poorly(self) -> bool:
        return self._found_no_signal() or diagnosis.missed_scales(self._solved(quiet=True).posterior) is not None

    def _found_no_signal(self) -> bool:
        posterior = self._solved(quiet=True).posterior
        notes = diagnosis.signal_notes(posterior, *self._modelled(), self.targets, self.mean.kind)
        return any(note.kind == "no_signal" for note in notes)

    def _further_starts(self) -> Iterator[None]:
        """Further attempts, as where the first has taken a quick variation for noise."""
        shrink = diagnosis.missed_scales(self._solved(quiet=True).posterior)
        if self._pooled() and self._solver._is_exact:
            self._explore()
            yield
        if shrink is not None:
            self._start(reset=True, shrink=shrink)
            yield
        elif self._pooled() and self._found_no_signal():
            self._start(reset=True)
            pooling.favour_one_column(self._pooled(), self._live_problem())
            yield

    def _explore(self) -> None:
        """Take a few Newton steps without the lengthscale prior, so that interacting columns can be found."""
        free = [slot.parameter for slot in slots(self) if slot.is_free]
        if sum(parameter.numel() for parameter in free) > _MOST_FREED:
            return
        newton = Newton(free)
        with suppress(NumericalError, torch.linalg.LinAlgError):
            for _ in range(_FREE_STEPS):
                newton.step(lambda: penalised(self._objective(), Regressor._penalties(self)))

    def _exact_twin(self, rows: Tensor) -> "Process":
        """An exact model of these training rows, as the kernel sees them, with the default kernel and this mean."""
        raise NotImplementedError

    def _parts(self, *, live: bool) -> tuple[Kernel, ZeroMean]:
        """The kernel and the mean, or copies of them that no gradient reaches and no training changes."""
        if live:
            return self.kernel, self.mean
        return copy.deepcopy(self.kernel).requires_grad_(False), copy.deepcopy(self.mean).requires_grad_(False)

    def _problem(self, kernel: Kernel, mean: ZeroMean) -> Problem:
        x, (y, known), scale = self._inputs, self._modelled(), self.output_scale.reshape(-1)
        noise = self.noise_variance + (known / scale.square() if known.any() else known[:, :1])
        return Problem(kernel, self._input_columns, x, y - mean(x), scale, noise)

    def _live_problem(self) -> Problem:
        return self._problem(self.kernel, self.mean)

    def _solved(
        self, *, differentiable: bool = False, extending: Posterior | None = None, quiet: bool = False
    ) -> _Solved:
        if not differentiable and (cached := self._cache.get(self)):
            return cached
        # What is cached must serve later calls, whichever mode they are made in.
        with torch.inference_mode(False), torch.set_grad_enabled(differentiable):
            kernel, mean = self._parts(live=differentiable)
            problem = self._problem(kernel, mean)
            if isinstance(extending, ExactPosterior):
                posterior: Posterior = extending.extended(problem)
            else:
                posterior = self._solver._posterior(problem, differentiable=differentiable)
            if not differentiable:
                self._cache.put(self, _Solved(posterior, mean))
        if not quiet:
            self._note(posterior.notes)
            warn_of(posterior.notes)
        return _Solved(posterior, mean)
