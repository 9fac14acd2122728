"""Gaussian process regression."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of, one_of
from torchmlpr.core.errors import InputError, Note, warn_of
from torchmlpr.core.gaussian import ColumnGaussian, Gaussian
from torchmlpr.core.memory import with_memory_advice
from torchmlpr.core.prediction import LogNormalPrediction, NormalPrediction, Prediction
from torchmlpr.core.stored import Stored, stored
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Columns
from torchmlpr.inference import Sparse, Vecchia
from torchmlpr.inference.auto import auto_work, read_method
from torchmlpr.inference.exact.solver import EXACT
from torchmlpr.inference.pathwise import PATHWISE, PathwiseGaussian
from torchmlpr.inference.problem import ALL, MOST_JOINT_ROWS
from torchmlpr.inference.solver import Solver
from torchmlpr.kernels import Kernel, Matern, parse
from torchmlpr.kernels.base import Embedded
from torchmlpr.kernels.composite import terms_of
from torchmlpr.kernels.expressions import write
from torchmlpr.models import diagnosis, pooling, usage_warnings
from torchmlpr.models.backtest import Backtest, backtest
from torchmlpr.models.cache import Cache
from torchmlpr.models.kernel_search import KernelSearch
from torchmlpr.models.means import make_mean
from torchmlpr.models.observations import Observations, read_variance
from torchmlpr.models.process import Process
from torchmlpr.models.projection import Projection
from torchmlpr.models.registry import register
from torchmlpr.models.repeats import NoiseWatch, Repeats
from torchmlpr.models.shares import gathered
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.devices import follow_parts
from torchmlpr.training.trainer import changed, checked_trainer

_PREVIEW_NEIGHBOURS = 48
_CUMULATIVE = ("steps", "evaluations", "runs", "seconds", "history")


@register("gp")
class GPRegressor(Process):
    """y = mean(x) + f(x) + noise, with f drawn from a Gaussian process.

    Args:
        kernel: a `Kernel` or an expression. By default Matern 5/2 with a lengthscale for each column.
        noise_variance: where the learned noise starts; `fixed(value)` or 0 holds it.
        mean: "constant", "zero" or "linear"; or a number, at which a constant starts.
        inference: "exact", "sparse", "vecchia", or one of the last two with its settings: `Sparse(256)` from
            `torchmlpr.inference`, or as text, "vecchia(neighbours=40)". "auto" is exact up to a few thousand rows.
        repeats: "keep" or "drop" rows repeated in both x and y. "auto" drops them in `fit` if they would
            collapse the learned noise.
        target_transform: "log" models log y. Hyperparameters and f are then in log units, while predictions
            and the likelihood stay in those of y.
        projection: "pca" gives the kernel the whitened principal components of the columns of numbers, `pc1`, `pc2`
            and so on, as suits collinear ones. "pca(10)" or 10 sets how many.

    Several outputs share the kernel and the noise, which output j has times `output_scale[j]` squared.
    """

    _refits_from_optimum = True
    _stored = stored(Stored("searched", "_searched"))
    search: KernelSearch | None

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        noise_variance: Any = None,
        mean: Any = "constant",
        inference: str | Solver = "auto",
        repeats: str = "auto",
        target_transform: str | None = None,
        projection: Any = None,
    ) -> None:
        super().__init__()
        self.projection = projection
        self.kernel, self.mean, self.noise_variance = kernel, mean, noise_variance  # type: ignore[assignment]
        self._backtests = Cache[Backtest]()
        if self.noise_variance.numel() > 1:
            raise InputError("noise_variance must be one number. Pass variances for each row as y_variance.")
        self.inference = inference
        self.repeats = one_of(repeats, "choice of repeats", ("auto", "keep", "drop"))
        self.target_transform = one_of(target_transform, "target_transform", (None, "log"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "inference":
            return self._set_inference(read_method(value))
        if name == "projection":
            if self.columns is not None:
                raise InputError("The hyperparameters belong to the present projection. Make a new model for another.")
            value = Projection.of(value)
        if name == "kernel":
            self.search = KernelSearch.asked_for(value)
            value = Matern() if value is None or self.search else value if isinstance(value, Kernel) else parse(value)
        super().__setattr__(name, make_mean(value) if name == "mean" else value)
        if name in ("kernel", "mean") and self.columns is not None:
            getattr(self, name).to(self._x)
            self._start(reset=False)

    def _set_inference(self, method: str | Solver) -> None:
        def put(choice: str | Solver) -> None:
            self._modules.pop("inference", None)
            Process.__setattr__(self, "inference", choice if isinstance(choice, str) else choice.to(self._x))

        before = getattr(self, "inference", method)
        put(method)
        if self.columns is not None:
            try:
                self._set_data(self._data, self._output_device, reset=False)
            except InputError:
                put(before)
                raise
        if self.fit_result is not None:  # the next prediction says what the new method has to say
            notes = tuple(note for note in self.fit_result.notes if note.kind != "inference")
            self.fit_result = replace(self.fit_result, notes=notes)

    @with_memory_advice
    def fit(
        self, x: Any, y: Any, *, y_variance: Any = None, trainer: Trainer | None = None, warm_start: bool = False
    ) -> Self:
        """Learn the hyperparameters by maximising the marginal likelihood, and condition on the data.

        `y_variance` is each row's known variance, which adds to the learned noise. The fit starts from the
        values last passed or assigned and from the data; with `warm_start`, from the current values.
        """
        trainer = checked_trainer(trainer)
        ranks = trainer._ranks()
        if ranks.size > 1 and self.inference == "exact":
            raise InputError('Exact inference cannot split its rows among ranks. Use "auto", "sparse" or "vecchia".')
        data = gathered(self._read(x, y, y_variance, keep_columns=warm_start, ranks=ranks), ranks)
        repeats, learns_noise = Repeats(data), self.log_noise_variance.requires_grad
        doubtful = self.repeats == "auto" and learns_noise and repeats.look_like_copies()
        drops = doubtful or self.repeats == "drop"
        # Inducing points that an earlier fit has trained are not chosen again.
        trained = self.fit_result is not None and self.fit_result.steps > 0
        near_optimum = warm_start and trained and getattr(self.inference, "trainable", False)

        def train() -> FitResult:
            if self.search and not warm_start:  # the last winner may read columns that these data lack
                self._modules["kernel"] = Matern().to(self._x)
            self._set_data(repeats.distinct if drops else data, device_of(x), reset=not warm_start)
            if self.search and not warm_start:
                result = self.search._run(self, trainer)
            else:
                schedule = partial(self._schedule, afresh=not warm_start, near_optimum=near_optimum)
                result = self._train(changed(trainer, schedule=schedule), warm_start=warm_start)
            notes = repeats.notes("dropped" if drops else "kept")
            if doubtful and not result.interrupted and result.stop_reason != "early_stopping":
                result, kept = self._try_with_copies(data, trainer, result)
                notes = repeats.notes("kept" if kept else "collapsed")
            if self.search and warm_start:
                notes += tuple(self.search._describe(self, trainer.seed))
            self._count_fit()
            return replace(result, notes=result.notes + notes)

        return self._fit(trainer, x, data.x.shape, train)

    @with_memory_advice
    def condition(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        """Take these data, without optimising. Hyperparameters that have no value yet start from them."""
        repeats = Repeats(data := self._read(x, y, y_variance, keep_columns=True))
        notes = repeats.notes("dropped" if self.repeats == "drop" else "kept")
        with self._all_or_nothing():
            follow_parts(self)
            self._set_data(repeats.distinct if self.repeats == "drop" else data, device_of(x), reset=False)
            notes += self._solved(quiet=True).posterior.notes
        self.fit_result = FitResult(self._penalty() - self._likelihood(), device=str(self._x.device), notes=notes)
        warn_of(self.fit_result.notes)
        return self

    @with_memory_advice
    def update(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        """Add m rows to the n there are, holding all hyperparameters. Exact inference takes O(n²m) for it."""
        if self.columns is None:
            return self.condition(x, y, y_variance=y_variance)
        more = Observations.read(self.columns.extended(x), x, y, y_variance, positive=self._is_log)
        data = self._data.followed_by(more)
        data = Repeats(data).distinct if self.repeats == "drop" else data
        if len(data.x) > len(self._x):
            before = self._solved().posterior if self._solver._is_exact else None
            extends = before is not None and torch.equal(data.x[: len(self._x)], self._x)
            with self._all_or_nothing():
                self._set_data(data, self._output_device, reset=False)
                self._solved(extending=before if extends else None)
        return self

    @with_memory_advice
    def predict(
        self, x: Any, *, latent: bool = False, y_variance: Any = None, differentiable: bool = False
    ) -> Prediction:
        """The distribution of a new observation at each row of x, with `y_variance` added to its noise.

        `latent=True` gives f with its mean instead, before noise and any target transform. Gradients reach x
        alone, unless `differentiable=True` lets them reach every parameter.
        """
        self._require_noise_for(y_variance, latent=latent)
        warn_of(() if differentiable else usage_warnings.in_modes(self))
        moments = self._marginals(x, y_variance, latent=latent, differentiable=differentiable)
        if latent:
            return NormalPrediction(*(self._like_y(each, device_of(x)) for each in moments))
        return self._observations(*moments, device_of(x))

    @with_memory_advice
    def forecast(self, x: Any, *, y_variance: Any = None) -> Prediction:
        """For one input that is a time: `predict`, with the band after the last row as wide as backtests demand.

        The latest fifth of the rows is forecast from each point in it, with hyperparameters fitted to the earlier
        rows. Where that missed by more than its error bars, these grow by as much. `summary()` then says so.
        """
        if self._require_data().levels != [0]:
            raise InputError("forecast needs a model of one input, of dates or numbers. Use predict for this one.")
        ahead = self._require_data().encode(x)[:, 0].to(self._x) - self._x.max()
        if not (ahead > 0).any():
            return self.predict(x, y_variance=y_variance)
        if (tested := self._backtests.get(self)) is None:
            self._backtests.put(self, tested := backtest(self))
        self._note([tested.note])
        warn_of([tested.note])
        mean, variance = self._marginals(x, y_variance)
        return self._observations(mean, variance * tested.at(ahead), device_of(x))

    def _predict_later(self, x: Any, *, y_variance: Any = None) -> Prediction:
        return (self.forecast if self._require_data().levels == [0] else self.predict)(x, y_variance=y_variance)

    def _marginals(
        self, x: Any, y_variance: Any, *, latent: bool = False, differentiable: bool = False
    ) -> tuple[Tensor, Tensor]:
        inputs, solved = self._encode(x), self._solved(differentiable=differentiable)
        scale, (mean, variance) = solved.posterior.problem.scale, solved.posterior.marginals(inputs)
        mean, variance = solved.mean(inputs) + scale * mean, scale.square() * variance
        if latent:
            return mean, variance
        known = read_variance(y_variance, *mean.shape).to(mean)
        noise = scale.square() * (self.noise_variance if differentiable else self.noise_variance.detach())
        known = known / mean.exp().square() if self._is_log and y_variance is not None else known
        return mean, variance + noise + known

    @with_memory_advice
    def posterior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of f, with its mean, at the rows of x. Without data, that is the prior.

        At thousands of rows it is sampled pathwise, and forms its covariance matrix only if that is asked for.
        """
        if self.columns is None:
            return self.prior(x, differentiable=differentiable)
        inputs, solved = self._encode(x), self._solved(differentiable=differentiable)
        scale, kernel, posterior = solved.posterior.problem.scale, solved.posterior.problem.kernel, solved.posterior
        if len(inputs) > posterior.most_joint_rows and not differentiable:
            self._note([PATHWISE])
            parts = inputs, solved.mean(inputs), scale, kernel, self._input_columns, posterior
            return PathwiseGaussian(*parts, flat=self._flat, device=device_of(x))
        mean, covariance = posterior.joint(inputs)
        return self._joint(solved.mean(inputs) + scale * mean, scale, covariance, device_of(x))

    @with_memory_advice
    def prior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of f, with its mean, before seeing any targets."""
        follow_parts(self)
        bare = self.columns is None and self.projection is None
        columns, (kernel, mean) = Columns.of(x) if bare else self._input_columns, self._parts(live=differentiable)
        inputs = columns.encode(x).to(self._x) if bare else self._encode(x)
        scale = (self.output_scale if differentiable else self.output_scale.detach()).reshape(-1)
        if len(inputs) > MOST_JOINT_ROWS and not differentiable:
            self._note([PATHWISE])
            parts = inputs, mean(inputs), scale, kernel, columns, None
            return PathwiseGaussian(*parts, flat=self._flat, device=device_of(x))
        covariance = Embedded.of(kernel, inputs, columns).gram()[None]
        return self._joint(mean(inputs) * torch.ones_like(scale), scale, covariance, device_of(x))

    @with_memory_advice
    def components(self, x: Any) -> dict[str, Prediction]:
        """The posterior of each term of the kernel's sum, by its expression.

        Their means add up to the latent prediction less the mean function.
        """
        inputs, posterior = self._encode(x), self._solved().posterior
        kernel, scale, parts = posterior.problem.kernel, posterior.problem.scale, dict[str, Prediction]()
        for index, term in enumerate(terms_of(kernel)):
            mean, variance = posterior.marginals(inputs, term)
            name = write(term, None)
            parts[f"{name} (term {index + 1})" if name in parts else name] = NormalPrediction(
                self._like_y(scale * mean, device_of(x)), self._like_y(scale.square() * variance, device_of(x))
            )
        return parts

    @with_memory_advice
    def loo(self) -> Prediction:
        """The prediction of each training row, `self.y`, from all the others, holding all hyperparameters."""
        return self._loo(ALL)

    @with_memory_advice
    def log_marginal_likelihood(self) -> Tensor:
        """The sparse method gives a lower bound on it, and Vecchia's an approximation, both over all rows."""
        return super().log_marginal_likelihood().to(self._output_device)

    def _work(self, rows: int, columns: int) -> float:
        if self.inference == "auto":
            return auto_work(rows, columns)
        return (self.inference if isinstance(self.inference, Solver) else EXACT)._work(rows, columns)

    def _exact_twin(self, rows: Tensor) -> "GPRegressor":
        twin = GPRegressor(mean=copy.deepcopy(self.mean), inference="exact", target_transform=self.target_transform)
        data = replace(self._data, x=self._inputs, columns=self._input_columns)
        twin.to(self._x)._set_data(data.take(rows.to(data.x.device)), self._output_device, reset=True)
        return twin

    def _noise(self) -> tuple[float, Tensor]:
        return self.noise_variance.item() * self.output_scale.reshape(-1)[0].item() ** 2, self._modelled()[1][:, 0]

    def _variance_far_from_data(self, x: Any) -> Tensor:
        problem = self._solved().posterior.problem
        return problem.scale[0].item() ** 2 * problem.embed(self._encode(x)).diagonal()

    def _results(self) -> dict[str, Any]:
        return {"kernel": str(self.kernel)}

    def _preview(self) -> Self:
        if self._solver._is_exact or isinstance(self.inference, Sparse):
            return self
        preview = copy.copy(self)
        preview._modules, preview._cache = dict(self._modules), Cache()
        Process.__setattr__(preview, "inference", Vecchia(prediction_neighbours=_PREVIEW_NEIGHBOURS))
        return preview

    def _loo_sample(self, most: int) -> tuple[Prediction, Tensor]:
        rows = self._spaced_rows(most)
        return self._loo(rows), rows

    def _loo(self, rows: Tensor | slice) -> Prediction:
        solved = self._solved()
        scale, (mean, variance) = solved.posterior.problem.scale, solved.posterior.leave_one_out(rows)
        return self._observations(
            solved.mean(self._projected(self._x[rows])) + scale * mean, scale.square() * variance, self._output_device
        )

    def _notes(self, *, fitted: bool) -> Iterator[Note]:
        posterior = self._solved(quiet=True).posterior
        yield from (*diagnosis.limit_notes(self), *posterior.notes)
        if fitted:
            yield from diagnosis.signal_notes(posterior, *self._modelled(), self.targets, self.mean.kind)
            crowded = diagnosis.crowding_notes(self, self._y.numel(), "a kernel with ard=False")
            yield from (pooling.NOTE,) if self._pooled() else crowded
            yield from diagnosis.missed_structure_notes(posterior)

    def _try_with_copies(self, data: Observations, trainer: Trainer, result: FitResult) -> tuple[FitResult, bool]:
        """Go on fitting with the repeated rows put back, and undo that if the noise collapses."""
        without = copy.deepcopy(self.state_dict())
        watch = NoiseWatch(lambda: (self.noise_variance * self.output_scale.square()).log().mean().exp().item())
        callbacks = [watch, *(each for each in trainer.callbacks if hasattr(each, "_store"))]
        self._set_data(data, self._output_device, reset=False)
        onward = changed(trainer, schedule=partial(self._schedule, near_optimum=True), restarts=0, callbacks=callbacks)
        further = onward.fit(self)
        if watch.collapsed:
            self.load_state_dict(without)
            return result, False
        totals = {name: getattr(result, name) + getattr(further, name) for name in _CUMULATIVE}
        searched = (note for note in result.notes if note.kind.startswith("kernel_"))
        return replace(further, **totals, notes=(*searched, *further.notes)), True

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
        solved = self.columns and self._solved().posterior
        method = solved.name if solved else self.inference
        lines = [f"GPRegressor: {write(self.kernel, None)}, {self.mean.kind} mean, {method} inference"]
        if self.columns and solved:
            targets = ", ".join(f"log({name})" if self._is_log else name for name in self.targets)
            dates = " (dates count in days)" * any(column.kind == "date" for column in self.columns)
            count = self.projection and counted(int(self.projection.n_components), "principal component")
            inputs = counted(len(self.columns), "column") + (f" as {count}" if count else dates)
            lines.append(f"{targets} from {inputs}, {counted(len(self._x), 'row')}")
            kind = {"exact": "", "bound": " (a lower bound)", "approximate": " (approximate)"}[solved.kind]
            lines.append(f"Log marginal likelihood {self._likelihood():.3f}{kind}")
        return lines

    def _arguments(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("inference", "repeats", "target_transform", "projection")}
        return {"kernel": self.search or self.kernel, "mean": self.mean.kind, **settings}

    @property
    def _searched(self) -> str | None:
        """The expression of the kernel that a search chose."""
        return write(self.kernel, None) if self.search else None

    @_searched.setter
    def _searched(self, expression: str | None) -> None:
        if self.search and expression not in (None, self._searched):
            self._modules["kernel"] = parse(expression).to(self._x)
