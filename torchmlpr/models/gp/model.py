"""`GPRegressor`: what a user passes and gets back. `process.py` has the model itself, and `fitting.py` its fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of, one_of
from torchmlpr.core.errors import InputError, Note, warn_of
from torchmlpr.core.gaussian import ColumnGaussian, Gaussian
from torchmlpr.core.objective import Objective, Penalty
from torchmlpr.core.parts import Forwarded, sharing
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.core.stored import Stored, stored
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Columns
from torchmlpr.inference import Sparse, Vecchia
from torchmlpr.inference.auto import method_work, read_method
from torchmlpr.inference.exact.solver import EXACT
from torchmlpr.inference.pathwise import PATHWISE, PathwiseGaussian
from torchmlpr.inference.problem import ALL, MOST_JOINT_ROWS, FunctionPosterior
from torchmlpr.inference.solver import Solver
from torchmlpr.kernels import Kernel, Matern, parse
from torchmlpr.kernels.base import Embedded, leaves_of
from torchmlpr.kernels.composite import terms_of
from torchmlpr.kernels.expressions import write
from torchmlpr.likelihoods.normal import Normal
from torchmlpr.likelihoods.transforms import transform_named
from torchmlpr.models import usage_warnings
from torchmlpr.models.base import required_columns
from torchmlpr.models.cache import Cache
from torchmlpr.models.diagnostics import limit_notes
from torchmlpr.models.gp import diagnostics, fitting, pooling
from torchmlpr.models.gp.backtest import Backtest, backtest
from torchmlpr.models.gp.means import ZeroMean, make_mean
from torchmlpr.models.gp.posterior import Posterior
from torchmlpr.models.gp.process import Process, ProcessRows, Scaling
from torchmlpr.models.gp.projection import Projection
from torchmlpr.models.gp.search import KernelSearch
from torchmlpr.models.observations import Observations
from torchmlpr.models.registry import register
from torchmlpr.models.regressor import Regressor
from torchmlpr.models.repeats import Repeats
from torchmlpr.models.shares import gathered
from torchmlpr.models.stopping import fit_with_early_stopping
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.devices import follow_parts
from torchmlpr.training.trainer import ranks_of, with_settings

_PREVIEW_NEIGHBOURS = 48


@register("gp")
class GPRegressor(Regressor):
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

    noise_variance, target_transform = Forwarded("likelihood"), Forwarded("likelihood")
    output_scale = Forwarded("output_scaling")
    kernel: Kernel
    mean: ZeroMean
    inference: str | Solver
    search: KernelSearch | None

    _stored = stored(Stored("searched", "_searched"))
    _schedule = fitting.from_current_values
    _ranks, _refits_from_optimum = ALONE, True
    _known_fits = 0  # of its kernel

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
        self.rows, self.likelihood, self.output_scaling = ProcessRows(), Normal(), Scaling()
        self.projection = projection
        self.kernel, self.mean, self.noise_variance = kernel, mean, noise_variance  # type: ignore[assignment]
        self._cache, self._backtests = Cache[Posterior](), Cache[Backtest]()
        if self.noise_variance.numel() > 1:
            raise InputError("noise_variance must be one number. Pass variances for each row as y_variance.")
        self.inference = inference
        self.repeats = one_of(repeats, "choice of repeats", ("auto", "keep", "drop"))
        self.target_transform = target_transform
        transform_named(target_transform)  # refuses an unknown name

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
            getattr(self, name).to(self.rows.x)
            Process.of(self).start()
            self._known_fits = self._kernel_fits()

    def _set_inference(self, method: str | Solver) -> None:
        def put(choice: str | Solver) -> None:
            self._modules.pop("inference", None)
            Regressor.__setattr__(self, "inference", choice if isinstance(choice, str) else choice.to(self.rows.x))

        before = getattr(self, "inference", method)
        put(method)
        if self.columns is not None:
            try:
                self._set_data(self.rows.data)
            except InputError:
                put(before)
                raise
        self._revise_notes(["inference"])  # the summary says what the new method has to say

    # Taking data.

    def _train(self, data: Observations, trainer: Trainer, earlier: FitResult | None) -> FitResult:
        if (ranks := ranks_of(trainer)).size > 1 and self.inference == "exact":
            raise InputError('Exact inference cannot split its rows among ranks. Use "auto", "sparse" or "vecchia".')
        repeats = Repeats(data := gathered(data, ranks))
        doubtful = self.repeats == "auto" and self.log_noise_variance.requires_grad and repeats.look_like_copies()
        drops = doubtful or self.repeats == "drop"
        if self.search and not earlier:  # the last winner may read columns that these data lack
            self.register_module("kernel", Matern().to(self.rows.x))
        self._set_data(repeats.distinct if drops else data, reset=not earlier)

        if earlier:  # inducing points that it has trained are not chosen again
            trained = earlier.steps > 0 and getattr(self.inference, "trainable", False)
            result = with_settings(trainer, schedule=fitting.from_near_optimum if trained else None).fit(self)
        elif self.search:
            result = self.search._run(self, trainer)
        else:
            result = fit_with_early_stopping(
                self, with_settings(trainer, schedule=fitting.from_scratch), self._set_data
            )

        notes = repeats.notes("dropped" if drops else "kept")
        if doubtful and not result.interrupted and result.stop_reason != "early_stopping":
            further = fitting.with_copies(self, data, trainer, result)
            result, notes = further or result, repeats.notes("kept" if further else "collapsed")
        if self.search and earlier:
            notes += tuple(self.search._describe(Process.of(self), trainer.seed))
        self._known_fits = self._kernel_fits(add=1)
        return replace(result, notes=result.notes + notes)

    def _set_data(self, data: Observations, *, reset: bool = False, ranks: Ranks = ALONE) -> None:
        self._require_room(data, self.rows.x.dtype)
        Process.of(self).take(data, reset=reset)
        self._known_fits = self._kernel_fits()

    def _take(self, data: Observations) -> tuple[Note, ...]:
        repeats, drops = Repeats(data), self.repeats == "drop"
        self._set_data(repeats.distinct if drops else data)
        return repeats.notes("dropped" if drops else "kept") + Posterior.of(Process.of(self)).f.notes

    def update(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        """Add m rows to the n there are, holding all hyperparameters. Exact inference takes O(n²m) for it."""
        if self.columns is None:
            return self.condition(x, y, y_variance=y_variance)
        more = Observations.read(self.columns.extended(x), x, y, y_variance, positive=self._transform.needs_positive)
        data, process, count = self.rows.data.followed_by(more), Process.of(self), len(self.rows.x)
        data = Repeats(data).distinct if self.repeats == "drop" else data
        if len(data.x) > count:
            extends = process.solver is EXACT and torch.equal(data.x[:count], self.rows.x)
            before = self._posterior() if extends else None
            with self._all_or_nothing():
                self._set_data(data)
                if before is not None:
                    self._cache.put(process, before.given(data.take(slice(count, None))))
                notes = Posterior.of(process).f.notes
            self._revise_notes((note.kind for note in notes), notes)
            warn_of(notes)
        return self

    def _kernel_fits(self, *, add: int = 0) -> int:
        """Count the kernel's fits, so that another model with this very kernel can tell that it has changed."""
        for leaf in (leaves := leaves_of(self.kernel)):
            leaf._fits += add
        return sum(leaf._fits for leaf in leaves)

    # The loss.

    def log_marginal_likelihood(self) -> Tensor:
        """The sparse method gives a lower bound on it, and Vecchia's an approximation, both over all rows."""
        process = self._with_data()
        cached = None if torch.is_grad_enabled() else self._cache.get(process)
        if cached and cached.f.scored is None:
            return cached.log_marginal_likelihood.to(self._output_device)
        objective, notes = process.evaluate(ALONE)
        self._remark(notes)
        return -objective.loss.to(self._output_device)

    def _objective(self) -> Objective:
        return self._with_data().evaluate()[0]

    def _penalties(self) -> Iterator[Penalty]:
        yield from super()._penalties()
        yield from map(pooling.penalty, pooling.pooled(self.kernel, self.rows.y.numel()))

    def _limit_stiffness(self) -> float:
        return float(self.rows.y.numel())

    def _loss_value(self) -> float:
        posterior = Posterior.of(Process.of(self))
        return sum(penalty.nats.item() for penalty in self._penalties()) - float(posterior.log_marginal_likelihood)

    def _log_likelihood_value(self) -> float:
        return float(self._posterior().log_marginal_likelihood)

    def _likelihood_kind(self) -> str:
        return "exact" if (process := Process.of(self)).solver is EXACT else Posterior.of(process).f.kind

    def _work(self, rows: int, columns: int) -> float:
        return method_work(self.inference, rows, columns)

    # Predicting.

    def predict(
        self, x: Any, *, latent: bool = False, y_variance: Any = None, differentiable: bool = False
    ) -> Prediction:
        """The distribution of a new observation at each row of x, with `y_variance` added to its noise.

        `latent=True` gives f with its mean instead, before noise and any target transform. Gradients reach x
        alone, unless `differentiable=True` lets them reach every parameter.
        """
        self._begin_prediction(y_variance, latent=latent, differentiable=differentiable)
        inputs, posterior = self._encode(x), self._posterior(differentiable=differentiable)
        f = self._normal(posterior.marginals(inputs), device_of(x))
        if latent:
            return f
        return self.likelihood.predict(f, self._known(y_variance, f), posterior.scale, differentiable=differentiable)

    def forecast(self, x: Any, *, y_variance: Any = None) -> Prediction:
        """For one input that is a time: `predict`, with the band after the last row as wide as backtests demand.

        The latest fifth of the rows is forecast from each point in it, with hyperparameters fitted to the earlier
        rows. Where that missed by more than its error bars, these grow by as much. `summary()` then says so.
        """
        if required_columns(self).levels != [0]:
            raise InputError("forecast needs a model of one input, of dates or numbers. Use predict for this one.")
        ahead = self.columns.encode(x)[:, 0].to(self.rows.x) - self.rows.x.max()
        if not (ahead > 0).any():
            return self.predict(x, y_variance=y_variance)
        if (tested := self._backtests.get(self)) is None:
            self._backtests.put(self, tested := backtest(self))
        self._remark([tested.note])
        usual = self._transform.transformed(GPRegressor.predict(self, x, y_variance=y_variance))  # not a subclass's
        widened = usual.variance * self._like_y(tested.at(ahead), device_of(x))
        return self._transform.prediction(NormalPrediction(usual.mean, widened))

    def posterior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of f, with its mean, at the rows of x. Without data, that is the prior.

        At thousands of rows it is sampled pathwise, and forms its covariance matrix only if that is asked for.
        """
        if self.columns is None:
            return self.prior(x, differentiable=differentiable)
        posterior = self._posterior(differentiable=differentiable)
        return self._joint(posterior.process, posterior.f, x, differentiable=differentiable)

    def prior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of f, with its mean, before seeing any targets."""
        follow_parts(self)
        process = Process.of(self)
        return self._joint(process if differentiable else process.frozen(), None, x, differentiable=differentiable)

    def components(self, x: Any) -> dict[str, Prediction]:
        """The posterior of each term of the kernel's sum, by its expression.

        Their means add up to the latent prediction less the mean function.
        """
        inputs, posterior, parts = self._encode(x), self._posterior(), dict[str, Prediction]()
        for index, term in enumerate(terms_of(posterior.process.kernel)):
            name = write(term, None)
            name = f"{name} (term {index + 1})" if name in parts else name
            parts[name] = self._normal(posterior.component(inputs, term), device_of(x))
        return parts

    def loo(self) -> Prediction:
        """The prediction of each training row, `self.y`, from all the others, holding all hyperparameters."""
        return self._loo(ALL)

    def _loo(self, rows: Tensor | slice) -> Prediction:
        return self._transform.prediction(self._normal(self._posterior().leave_one_out(rows), self._output_device))

    def _loo_sample(self, most: int) -> tuple[Prediction, Tensor]:
        return self._loo(rows := self.rows.evenly_spaced(most)), rows

    def _posterior(self, *, differentiable: bool = False) -> Posterior:
        if not differentiable:
            return Posterior.of(self._with_data(), self._remark)
        self._remark((posterior := Posterior.with_graph(self._with_data())).f.notes)
        return posterior

    def _with_data(self) -> Process:
        required_columns(self)
        return Process.of(self)

    def _encode(self, x: Any) -> Tensor:
        if self.columns is not None and self._kernel_fits() > self._known_fits:
            warn_of([usage_warnings.SHARED_KERNEL])
        return super()._encode(x)

    def _joint(self, process: Process, f: FunctionPosterior | None, x: Any, *, differentiable: bool) -> Gaussian:
        """Of the posterior `f`, or if that is None, of the prior."""
        bare = self.columns is None and self.projection is None
        inputs = Columns.of(x).encode(x).to(self.rows.x) if bare else process.projected(self._encode(x))
        columns, kernel, device = process.columns or Columns.of(x), process.kernel, device_of(x)
        mean, scale = process.mean(inputs), process.output_scaling.output_scale.reshape(-1)
        if len(inputs) > (f.most_joint_rows if f else MOST_JOINT_ROWS) and not differentiable:
            self._remark([PATHWISE])
            return PathwiseGaussian(inputs, mean, scale, kernel, columns, f, flat=self.rows.flat, device=device)
        offset, covariance = f.joint(inputs) if f else (0.0, Embedded.of(kernel, inputs, columns).gram()[None])
        covariances = (scale.square()[:, None, None] * covariance).to(device)
        return ColumnGaussian(self._like_y(mean + scale * offset, device), covariances=covariances)

    def _predict_later(self, x: Any, *, y_variance: Any = None) -> Prediction:
        return (self.forecast if required_columns(self).levels == [0] else self.predict)(x, y_variance=y_variance)

    def _preview(self) -> Self:
        if Process.of(self).solver is EXACT or isinstance(self.inference, Sparse):
            return self
        preview = sharing(self, inference=Vecchia(prediction_neighbours=_PREVIEW_NEIGHBOURS))
        preview._cache = Cache()
        return preview

    def _noise(self) -> float:
        return self.noise_variance.item() * self.output_scale.reshape(-1)[0].item() ** 2

    def _variance_far_from_data(self, x: Any) -> Tensor:
        posterior = self._posterior()
        points = posterior.f.problem.embed(posterior.process.projected(self._encode(x)))
        return posterior.scale[0].item() ** 2 * points.diagonal()

    # The summary and the file.

    def _notes(self, *, fitted: bool) -> Iterator[Note]:
        process = Process.of(self)
        yield from (*limit_notes(self), *(posterior := Posterior.of(process)).f.notes)
        yield from diagnostics.notes_on_fit(process, posterior) if fitted else ()

    def _results(self) -> dict[str, Any]:
        return {"kernel": str(self.kernel)}

    def _shows(self, path: str) -> bool:
        return path != "output_scale" or len(self.targets) > 1

    def _entry_names(self, name: str) -> list[str]:
        return list(self.targets)

    def _headline(self) -> list[str]:
        f = self.columns and self._posterior().f
        method = f.name if f else self.inference
        lines = [f"GPRegressor: {write(self.kernel, None)}, {self.mean.kind} mean, {method} inference"]
        if f:
            targets = ", ".join(f"log({name})" if self.target_transform else name for name in self.targets)
            dates = " (dates count in days)" * any(column.kind == "date" for column in self.columns)
            count = self.projection and counted(int(self.projection.n_components), "principal component")
            inputs = counted(len(self.columns), "column") + (f" as {count}" if count else dates)
            lines.append(f"{targets} from {inputs}, {counted(len(self.rows.x), 'row')}")
            kind = {"exact": "", "bound": " (a lower bound)", "approximate": " (approximate)"}[f.kind]
            lines.append(f"Log marginal likelihood {self._log_likelihood_value():.3f}{kind}")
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
            self.register_module("kernel", parse(expression).to(self.rows.x))
