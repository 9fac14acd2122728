"""Gaussian process regression."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of, one_of
from torchmlpr.core.errors import InputError, Note, counted, warn_of
from torchmlpr.core.gaussian import ColumnGaussian, Gaussian
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import Positive, slots
from torchmlpr.core.prediction import LogNormalPrediction, NormalPrediction, Prediction
from torchmlpr.core.scale import spread, without_outliers
from torchmlpr.data.columns import Columns
from torchmlpr.inference.exact import Exact
from torchmlpr.inference.interface import Inference, Posterior, Problem
from torchmlpr.kernels import Kernel, Matern, Sum, parse
from torchmlpr.kernels.expressions import write
from torchmlpr.kernels.start import Start
from torchmlpr.models import diagnosis
from torchmlpr.models.cache import Cache
from torchmlpr.models.kernel_search import KernelSearch
from torchmlpr.models.means import ZeroMean, make_mean
from torchmlpr.models.observations import Observations, read_variance
from torchmlpr.models.regressor import NOISE_LIFT, Regressor
from torchmlpr.models.repeats import NoiseWatch, Repeats
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.trainer import checked_trainer, resolve_device

_INFERENCE: dict[str, Inference] = {"auto": Exact(), "exact": Exact()}
_CUMULATIVE = ("steps", "evaluations", "runs", "seconds", "history")
_NOISE_SHARE = 0.1  # of the target's variance, at the start
_NOISE_LIMITS = (1e-10, 1e5)  # wide, since simulations are often exact to many digits


@dataclass(frozen=True)
class _Solved:
    posterior: Posterior
    mean: ZeroMean


class GPRegressor(Regressor):
    """y = mean(x) + f(x) + noise, with f drawn from a Gaussian process.

    Args:
        kernel: a `Kernel` or an expression. By default Matern 5/2 with a lengthscale for each column.
        noise_variance: where the learned noise starts; `fixed(value)` or 0 holds it.
        mean: "constant", "zero" or "linear"; or a number, at which a constant starts.
        inference: "exact", which is also what "auto" chooses.
        repeats: "keep" or "drop" rows repeated in both x and y. "auto" drops them in `fit` if they would
            collapse the learned noise.
        target_transform: "log" models log y. Hyperparameters and f are then in log units, while predictions
            and the likelihood stay in those of y.

    Several outputs share the kernel and the noise, which output j has times `output_scale[j]` squared.
    """

    noise_variance = Positive(limits=_NOISE_LIMITS, may_be_zero=True, lift=NOISE_LIFT)
    output_scale = Positive()
    log_noise_variance: Tensor
    kernel: Kernel
    search: KernelSearch | None
    mean: ZeroMean

    def __init__(
        self,
        kernel: Kernel | KernelSearch | str | None = None,
        *,
        noise_variance: Any = None,
        mean: Any = "constant",
        inference: str = "auto",
        repeats: str = "auto",
        target_transform: str | None = None,
        search: KernelSearch | None = None,
    ) -> None:
        super().__init__()
        self.kernel, self.mean, self.noise_variance = kernel, mean, noise_variance  # type: ignore[assignment]
        self.search = search or self.search
        if self.noise_variance.numel() > 1:
            raise InputError("noise_variance must be one number. Pass variances for each row as y_variance.")
        self.inference = one_of(inference, "inference method", _INFERENCE)
        self.repeats = one_of(repeats, "choice of repeats", ("auto", "keep", "drop"))
        self.target_transform = one_of(target_transform, "target_transform", (None, "log"))
        self._cache = Cache[_Solved]()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "kernel":
            self.search = KernelSearch.asked_for(value)
            value = Matern() if value is None or self.search else value if isinstance(value, Kernel) else parse(value)
        super().__setattr__(name, make_mean(value) if name == "mean" else value)
        if name in ("kernel", "mean") and self.columns is not None:
            getattr(self, name).to(self._x)
            self._start(reset=False)

    def fit(
        self, x: Any, y: Any, *, y_variance: Any = None, trainer: Trainer | None = None, warm_start: bool = False
    ) -> Self:
        """Learn the hyperparameters by maximising the marginal likelihood, and condition on the data.

        `y_variance` is each row's known variance, which adds to the learned noise. The fit starts from the
        values last passed or assigned and from the data; with `warm_start`, from the current values.
        """
        trainer = checked_trainer(trainer)
        data = self._read(x, y, y_variance, keep_columns=warm_start)
        repeats, learns_noise = Repeats(data), self.log_noise_variance.requires_grad
        doubtful = self.repeats == "auto" and learns_noise and repeats.look_like_copies()
        with self._all_or_nothing():
            self.to(resolve_device(trainer.device, self))
            self._adopt(
                repeats.distinct if doubtful or self.repeats == "drop" else data, device_of(x), reset=not warm_start
            )
            self.fit_result, self._may_start_again = None, not warm_start
            try:
                result = self.search._run(self, trainer) if self.search and not warm_start else trainer.fit(self)
            finally:
                self._may_start_again = False
            notes = repeats.notes("dropped" if doubtful or self.repeats == "drop" else "kept")
            if doubtful and not result.interrupted:
                result, kept = self._try_with_copies(data, trainer, result)
                notes = repeats.notes("kept" if kept else "collapsed")
            posterior = self._solved(quiet=True).posterior
            notes += (*diagnosis.limit_notes(self), *posterior.notes)
            if not result.interrupted:
                notes += tuple(diagnosis.signal_notes(posterior, *self._modelled(), self.targets, self.mean.kind))
                notes += tuple(diagnosis.crowding_notes(self, self._y.numel(), "a kernel with ard=False"))
                notes += (diagnosis.MISSED_STRUCTURE,) * (diagnosis.missed_scales(posterior) is not None)
        self.fit_result = replace(result, notes=result.notes + notes)
        warn_of(self.fit_result.notes)
        return self

    def condition(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        """Take these data, without optimising. Hyperparameters that have no value yet start from them."""
        repeats = Repeats(data := self._read(x, y, y_variance, keep_columns=True))
        notes = repeats.notes("dropped" if self.repeats == "drop" else "kept")
        with self._all_or_nothing():
            self._adopt(repeats.distinct if self.repeats == "drop" else data, device_of(x), reset=False)
            notes += self._solved(quiet=True).posterior.notes
        self.fit_result = FitResult(self._penalty() - self._likelihood(), device=str(self._x.device), notes=notes)
        warn_of(self.fit_result.notes)
        return self

    def update(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        """Add m rows to the n there are, in O(n²m), holding all hyperparameters."""
        if self.columns is None:
            return self.condition(x, y, y_variance=y_variance)
        more = Observations.read(self.columns.extended(x), x, y, y_variance, positive=self._is_log)
        data = self._data.followed_by(more)
        data = Repeats(data).distinct if self.repeats == "drop" else data
        if len(data.x) > len(self._x):
            before = self._solved().posterior
            with self._all_or_nothing():
                self._adopt(data, self._home, reset=False)
                self._solved(extending=before if torch.equal(data.x[: len(before.weights)], before.problem.x) else None)
        return self

    def predict(
        self, x: Any, *, latent: bool = False, y_variance: Any = None, differentiable: bool = False
    ) -> Prediction:
        """The distribution of a new observation at each row of x, with `y_variance` added to its noise.

        `latent=True` gives f with its mean instead, before noise and any target transform. Gradients reach x
        alone, unless `differentiable=True` lets them reach every parameter.
        """
        self._require_noise_for(y_variance, latent=latent)
        inputs, solved = self._encode(x), self._solved(differentiable=differentiable)
        scale, (mean, variance) = solved.posterior.problem.scale, solved.posterior.marginals(inputs)
        mean, variance = solved.mean(inputs) + scale * mean, scale.square() * variance
        if latent:
            return NormalPrediction(self._like_y(mean, device_of(x)), self._like_y(variance, device_of(x)))
        known = read_variance(y_variance, *mean.shape).to(mean)
        noise = scale.square() * (self.noise_variance if differentiable else self.noise_variance.detach())
        known = known / mean.exp().square() if self._is_log and y_variance is not None else known
        return self._observations(mean, variance + noise + known, device_of(x))

    def posterior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of f, with its mean, at the rows of x. Without data, that is the prior."""
        if self.columns is None:
            return self.prior(x, differentiable=differentiable)
        inputs, solved = self._encode(x), self._solved(differentiable=differentiable)
        scale, (mean, covariance) = solved.posterior.problem.scale, solved.posterior.joint(inputs)
        return self._joint(solved.mean(inputs) + scale * mean, scale, covariance, device_of(x))

    def prior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of f, with its mean, before seeing any targets."""
        columns = self.columns or Columns.of(x)
        inputs, (kernel, mean) = columns.encode(x).to(self._x), self._parts(live=differentiable)
        scale = (self.output_scale if differentiable else self.output_scale.detach()).reshape(-1)
        covariance = kernel._gram(kernel._embed(inputs, columns))[None]
        return self._joint(mean(inputs) * torch.ones_like(scale), scale, covariance, device_of(x))

    def components(self, x: Any) -> dict[str, Prediction]:
        """The posterior of each term of the kernel's sum, by its expression.

        Their means add up to the latent prediction less the mean function.
        """
        inputs, posterior = self._encode(x), self._solved().posterior
        kernel, scale, parts = posterior.problem.kernel, posterior.problem.scale, dict[str, Prediction]()
        for index, term in enumerate(kernel if isinstance(kernel, Sum) else [kernel]):
            mean, variance = posterior.marginals(inputs, term)
            name = write(term, None)
            parts[f"{name} (term {index + 1})" if name in parts else name] = NormalPrediction(
                self._like_y(scale * mean, device_of(x)), self._like_y(scale.square() * variance, device_of(x))
            )
        return parts

    def loo(self) -> Prediction:
        """The prediction of each training row, `self.y`, from all the others, holding all hyperparameters."""
        solved = self._solved()
        scale, (mean, variance) = solved.posterior.problem.scale, solved.posterior.leave_one_out()
        return self._observations(solved.mean(self._x) + scale * mean, scale.square() * variance, self._home)

    def log_marginal_likelihood(self) -> Tensor:
        if not torch.is_grad_enabled() and (cached := self._cache.get(self)):
            return cached.posterior.log_density + self._log_jacobian()
        objective, notes = self._evaluate()
        self._note(notes)
        warn_of(notes)
        return -objective.loss

    def _objective(self) -> Objective:
        return self._evaluate()[0]

    def _evaluate(self) -> tuple[Objective, tuple[Note, ...]]:
        self._cache.clear()  # training is about to outdate it, and it is as large as the loss's own buffer
        objective, notes = _INFERENCE[self.inference].objective(self._problem(self.kernel, self.mean))
        return replace(objective, loss=objective.loss - self._log_jacobian()), notes

    def _likelihood(self) -> float:
        return float(self._solved().posterior.log_density + self._log_jacobian())

    def _wall_stiffness(self) -> float:
        return float(self._y.numel())

    def _modelled(self) -> tuple[Tensor, Tensor]:
        """The targets and their known variances after the transform, the variances to first order."""
        if not self._is_log:
            return self._y, self._y_variance
        return self._y.log(), self._y_variance / self._y.square() if self._y_variance.any() else self._y_variance

    def _log_jacobian(self) -> Tensor | float:
        return -self._y.log().sum() if self._is_log else 0.0

    def _adopt(self, data: Observations, home: torch.device, *, reset: bool) -> None:
        groups = len(data.targets) if data.y_variance.any() else 1
        _INFERENCE[self.inference].require_room(len(data.x), groups, self._x)
        self._store(data, home)
        self._start(reset=reset)

    @torch.no_grad()
    def _start(self, *, reset: bool, shrink: Tensor | None = None) -> None:
        """Size every hyperparameter for the data, and start those without a value from the data's scale."""
        assert self.columns is not None
        y, _ = self._modelled()
        self.mean._start(self._x, self.columns, y, reset=reset)
        residual = y - self.mean(self._x)
        size = without_outliers(residual).square().mean(0).sqrt()
        size = torch.where(size > 1e-6 * spread(y), size, spread(y))  # the mean may leave nothing over
        # A variance that the user gave is in the units of y, so the outputs then start unscaled.
        given = any(slot.record.given for slot in slots(self) if slot.declared.name.endswith("variance"))
        several = len(self.targets) > 1
        scale = size if several and not given else torch.ones_like(size)
        GPRegressor.output_scale._start(self, scale.squeeze(), reset=reset, hold=not several)
        variance = (size / self.output_scale).square().mean()
        GPRegressor.noise_variance._start(self, _NOISE_SHARE * variance, reset=reset)
        self.kernel._start(Start(self._x, self.columns, residual[:, 0], float(variance), reset, shrink=shrink))

    _may_start_again = False

    def _further_starts(self) -> Iterator[None]:
        """The Trainer's hook for a second attempt, where the first has taken a quick variation for noise."""
        shrink = diagnosis.missed_scales(self._solved(quiet=True).posterior) if self._may_start_again else None
        if shrink is not None:
            self._start(reset=True, shrink=shrink)
            yield

    def _try_with_copies(self, data: Observations, trainer: Trainer, result: FitResult) -> tuple[FitResult, bool]:
        """Go on fitting with the repeated rows put back, and undo that if the noise collapses."""
        without = copy.deepcopy(self.state_dict())
        watch = NoiseWatch(lambda: (self.noise_variance * self.output_scale.square()).log().mean().exp().item())
        onward = copy.copy(trainer)
        onward.restarts, onward.callbacks = 0, [watch]
        self._adopt(data, self._home, reset=False)
        further = onward.fit(self)
        if watch.collapsed:
            self.load_state_dict(without)
            return result, False
        totals = {name: getattr(result, name) + getattr(further, name) for name in _CUMULATIVE}
        return replace(further, **totals), True

    def _parts(self, *, live: bool) -> tuple[Kernel, ZeroMean]:
        """The kernel and the mean, or copies of them that no gradient reaches and no training changes."""
        if live:
            return self.kernel, self.mean
        return copy.deepcopy(self.kernel).requires_grad_(False), copy.deepcopy(self.mean).requires_grad_(False)

    def _problem(self, kernel: Kernel, mean: ZeroMean) -> Problem:
        columns, (y, known), scale = self._require_data(), self._modelled(), self.output_scale.reshape(-1)
        noise = self.noise_variance + (known / scale.square() if known.any() else known[:, :1])
        return Problem(kernel, columns, self._x, y - mean(self._x), scale, noise)

    def _solved(
        self, *, differentiable: bool = False, extending: Posterior | None = None, quiet: bool = False
    ) -> _Solved:
        if not differentiable and (cached := self._cache.get(self)):
            return cached
        # What is cached must serve later calls, whichever mode they are made in.
        with torch.inference_mode(False), torch.set_grad_enabled(differentiable):
            kernel, mean = self._parts(live=differentiable)
            problem = self._problem(kernel, mean)
            if extending is None:
                posterior = _INFERENCE[self.inference].posterior(problem, differentiable=differentiable)
            else:
                posterior = extending.extended(problem)
            if not differentiable:
                self._cache.put(self, _Solved(posterior, mean))
        if not quiet:
            self._note(posterior.notes)
            warn_of(posterior.notes)
        return _Solved(posterior, mean)

    def _observations(self, mean: Tensor, variance: Tensor, device: torch.device) -> Prediction:
        normal = NormalPrediction(self._like_y(mean, device), self._like_y(variance, device))
        return LogNormalPrediction(normal) if self._is_log else normal

    def _joint(self, mean: Tensor, scale: Tensor, covariance: Tensor, device: torch.device) -> Gaussian:
        return ColumnGaussian(
            self._like_y(mean, device), covariances=(scale.square()[:, None, None] * covariance).to(device)
        )

    def _shows(self, path: str) -> bool:
        return path != "output_scale" or len(self.targets) > 1

    def _entry_names(self, name: str) -> list[str]:
        return list(self.targets)

    def _headline(self) -> list[str]:
        lines = [f"GPRegressor: {write(self.kernel, None)}, {self.mean.kind} mean, exact inference"]
        if self.columns is not None:
            targets = ", ".join(f"log({name})" if self._is_log else name for name in self.targets)
            dates = " (dates count in days)" * any(column.kind == "date" for column in self.columns)
            lines.append(
                f"{targets} from {counted(len(self.columns), 'column')}{dates}, {counted(len(self._x), 'row')}"
            )
            lines.append(f"Log marginal likelihood {self._likelihood():.3f}")
        return lines

    def _arguments(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("inference", "repeats", "target_transform", "search")}
        return {"kernel": self.kernel, "mean": self.mean.kind, **settings}

    def _learned(self) -> dict[str, Any]:
        return super()._learned() | {"target_transform": self.target_transform}

    def _relearn(self, learned: dict[str, Any]) -> None:
        super()._relearn(learned)
        self.target_transform = learned["target_transform"]
