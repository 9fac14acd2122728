"""Bayesian linear regression."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchmlpr.core import syntax
from torchmlpr.core.checks import device_of, one_of
from torchmlpr.core.derivatives import call_with
from torchmlpr.core.errors import InputError, Note, counted, warn_of
from torchmlpr.core.gaussian import ColumnGaussian, Gaussian
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import Positive
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.models.linear import priors, solvers
from torchmlpr.models.linear.bases import NAMED, Basis
from torchmlpr.models.linear.features import Features
from torchmlpr.models.linear.triangle import TILE_ROWS, absorb
from torchmlpr.models.observations import Observations, read_variance
from torchmlpr.models.regressor import NOISE_LIFT, Regressor
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.trainer import resolve_device

_MOST_WEIGHTS_SHOWN = 40


class BayesLinear(Regressor):
    """y = basis(x) · w + intercept + noise, with a prior on the weights.

    Args:
        basis: None for the columns themselves, a basis or its expression such as "polynomial(3)", or any
            `nn.Module`, which gets the columns unscaled and is trained with the rest.
        weight_prior: "gaussian" learns one variance for all standardised slopes, and "ard" one for each.
            "laplace" gives exact zeros; it needs `estimate="map"`, and takes the variances that "gaussian" learns.
        prior_mean, prior_variance: held. A given `prior_variance` (a number, one per weight, or a covariance)
            is the textbook prior on all raw weights, the intercept last. Left None, the prior is on the
            standardised features, so the answer does not depend on their units.
        noise_variance: where the learned noise starts; `fixed(value)` holds it.
        intercept: whether there is one.
        estimate: "bayes" keeps the posterior. "map" (its mode) and "ml" (least squares, with no prior) are
            points, whose predictions are uncertain only by the noise.
        keep_data: False keeps only a (k + p)² summary of the rows, so that `update` runs in constant memory.

    Several outputs are separate regressions on the same features, each with variances of its own.
    """

    noise_variance = Positive(limits=(1e-8, 1e30), lift=NOISE_LIFT)
    weight_variance = Positive(limits=(1e-10, 1e10))
    log_noise_variance: Tensor
    log_weight_variance: Tensor
    _prior_mean: Tensor
    _prior_variance: Tensor  # empty where none was given
    _triangle: Tensor  # R of the weighted rows [design, y − level]
    _count: Tensor  # the sum of the rows' weights
    _row_weights: Tensor  # 1 until forgetting lowers them
    _level: Tensor  # (p,): taken off y for the sake of rounding
    _measured: Tensor  # the means and spreads that the default prior is in terms of

    def __init__(
        self,
        basis: nn.Module | str | None = None,
        *,
        weight_prior: str = "gaussian",
        prior_mean: Any = 0.0,
        prior_variance: Any = None,
        noise_variance: Any = None,
        intercept: bool = True,
        estimate: str = "bayes",
        keep_data: bool = True,
    ) -> None:
        super().__init__()
        self.weight_prior = one_of(weight_prior, "weight_prior", ("gaussian", "ard", "laplace"))
        self.estimate = one_of(estimate, "estimate", ("bayes", "map", "ml"))
        self.keep_data = one_of(keep_data, "value of keep_data", (True, False))
        if weight_prior == "laplace" and estimate != "map":
            raise InputError('A Laplace prior has no closed-form posterior, only a mode. Pass estimate="map" with it.')
        if estimate == "ml" and (prior_variance is not None or weight_prior != "gaussian"):
            raise InputError('estimate="ml" uses no prior. Leave the prior out, or pass estimate="map".')
        if not isinstance(basis, nn.Module):
            basis = Basis() if basis is None else syntax.build(syntax.tree(basis, "basis"), "basis", NAMED)
        self.features = Features(basis, one_of(intercept, "value of intercept", (True, False)))
        for name in ("_prior_mean", "_prior_variance", "_triangle", "_count", "_row_weights", "_level", "_measured"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.prior_mean, self.prior_variance, self.noise_variance = prior_mean, prior_variance, noise_variance

    @property
    def basis(self) -> nn.Module:
        return self.features.basis

    @property
    def prior_mean(self) -> Tensor:
        return self._prior_mean

    @prior_mean.setter
    def prior_mean(self, value: Any) -> None:
        self._prior_mean = priors.checked_mean(value).to(self._x)

    @property
    def prior_variance(self) -> Tensor | None:
        """As it was given; see `weight_variance` for the one that is learned otherwise."""
        return self._prior_variance if self._prior_variance.numel() else None

    @prior_variance.setter
    def prior_variance(self, value: Any) -> None:
        laplace = self.weight_prior == "laplace"
        given = self._x.new_zeros(0) if value is None else priors.checked_variance(value, diagonal_only=laplace)
        self._prior_variance = given.to(self._x)
        BayesLinear.weight_variance._hold_by_default(self, not self._learns_prior)

    @property
    def weights(self) -> Gaussian:
        """The posterior of the raw weights, (k,) or (k, p), the intercept last. A point estimate has no variance."""
        with torch.no_grad():
            solution, _, raw = self._solve()
            return self._gaussian(raw.at(solution.mean), raw.factor @ self._uncertainty(solution), self._home)

    @property
    def weight_names(self) -> list[str]:
        self._require_data()
        return self.features.names

    def fit(
        self, x: Any, y: Any, *, y_variance: Any = None, trainer: Trainer | None = None, warm_start: bool = False
    ) -> Self:
        """Learn the prior and noise variances by maximising the marginal likelihood, and condition on the data."""
        trainer = Trainer() if trainer is None else trainer
        data = self._read(x, y, y_variance, keep_columns=warm_start)
        with self._all_or_nothing():
            self.to(resolve_device(trainer.device, self))
            self._adopt(data, device_of(x), reset=not warm_start)
            self.fit_result = None
            result = trainer.fit(self)
        self.fit_result = replace(result, notes=(*result.notes, *self._notes(fitted=True)))
        warn_of(self.fit_result.notes)
        return self

    def condition(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        """Take these data, without optimising. Variances that have no value yet start from them."""
        return self._condition(x, y, y_variance, forgetting=1.0)

    def _condition(self, x: Any, y: Any, y_variance: Any, forgetting: float) -> Self:
        data = self._read(x, y, y_variance, keep_columns=True)
        with self._all_or_nothing():
            self._adopt(data, device_of(x), reset=False, forgetting=forgetting)
            loss = self._penalty() - self._likelihood()
        self.fit_result = FitResult(loss, device=str(self._x.device), notes=tuple(self._notes(fitted=False)))
        warn_of(self.fit_result.notes)
        return self

    def update(self, x: Any, y: Any, *, y_variance: Any = None, forgetting: float = 1.0) -> Self:
        """Add rows, holding the prior and the noise.

        With each new row, the weight of every earlier one is multiplied by `forgetting`, so the model remembers
        about 1 / (1 − forgetting) rows. The prior is not forgotten.
        """
        if not (isinstance(forgetting, int | float) and 0 < forgetting <= 1):
            raise InputError(f"forgetting must be above 0 and at most 1, such as 0.99, not {forgetting!r}.")
        if self.columns is None:
            return self._condition(x, y, y_variance, forgetting)
        more = self._data.take(slice(0)).followed_by(Observations.read(self.columns, x, y, y_variance, positive=False))
        self._require_summarisable(more)
        weights, decay = self._fading(len(more.x), forgetting), forgetting ** len(more.x)
        self._triangle = absorb(self._summary() * decay**0.5, self._tiles(more.x, more.y, weights))
        self._count = self._count * decay + weights.sum()
        if self.keep_data:
            self._store(self._data.followed_by(more), self._home)
            self._row_weights = torch.cat([self._row_weights * decay, weights])
        return self

    def predict(
        self, x: Any, *, latent: bool = False, y_variance: Any = None, differentiable: bool = False
    ) -> Prediction:
        """The distribution of a new observation at each row of x; see `GPRegressor.predict`."""
        if latent and y_variance is not None:
            raise InputError("y_variance is noise, which latent=True leaves out. Pass one or the other.")
        inputs = self._encode(x)
        with torch.set_grad_enabled(differentiable):
            solution, working, _ = self._solve()
            weights, factor = working.at(solution.mean), working.factor @ self._uncertainty(solution)
            noise = self.noise_variance * (not latent)
        means, variances = [], []
        for tile in inputs.split(TILE_ROWS):
            design = self._design(tile, live=differentiable)
            means.append(design @ weights.T + self._level)
            variances.append((design @ factor).square().sum(2).T + noise)
        mean = torch.cat(means)
        variance = torch.cat(variances) + read_variance(y_variance, *mean.shape).to(mean)
        return NormalPrediction(self._like_y(mean, device_of(x)), self._like_y(variance, device_of(x)))

    def posterior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of the function at the rows of x. Without data, that is the prior."""
        if self.columns is None:
            return self.prior(x, differentiable=differentiable)
        with torch.set_grad_enabled(differentiable):
            solution, working, _ = self._solve()
            weights = priors.Affine(working.at(solution.mean), working.factor @ self._uncertainty(solution))
        return self._function(weights, x, live=differentiable)

    def prior(self, x: Any, *, differentiable: bool = False) -> Gaussian:
        """The joint distribution of the function before seeing any targets."""
        if self.estimate == "ml" or self.weight_prior == "laplace":
            raise InputError('Only a normal prior gives a Gaussian over functions; estimate="ml" and "laplace" do not.')
        if self.columns is None:
            if self.prior_variance is None:
                raise InputError("The default prior takes its scale from data. Give prior_variance, or fit first.")
            return copy.deepcopy(self).condition(x, torch.zeros(len(x))).prior(x)
        with torch.set_grad_enabled(differentiable):
            weights = self._prior()[0]
        return self._function(weights, x, live=differentiable)

    @torch.no_grad()
    def loo(self) -> Prediction:
        """The prediction of each training row from all the others, holding the prior and the noise.

        Under a Laplace prior it also holds which weights are zero, so it is then an approximation.
        """
        self._require_rows()
        (solution, working, _), design = self._solve(), self._design(self._x, live=False)
        noise = self.noise_variance + self._y_variance
        spread = (design @ working.factor @ solution.root).square().sum(2).T
        rest = 1 - spread * self._row_weights[:, None] / noise  # one minus the leverage
        if self.estimate == "ml" and (rest < 1e-10).any():
            raise InputError(f"Row {int(rest.amin(1).argmin())} alone determines a weight, so it cannot be left out.")
        rest = rest.clamp_min(torch.finfo(rest.dtype).eps)
        mean = self._y - (self._y - self._level - design @ working.at(solution.mean).T) / rest
        variance = noise + spread / rest * (self.estimate == "bayes")
        return NormalPrediction(self._like_y(mean, self._home), self._like_y(variance, self._home))

    def log_marginal_likelihood(self) -> Tensor:
        """For `estimate="ml"`, which has no prior to integrate over, this is the likelihood at its maximum."""
        return -self._objective().loss

    def _objective(self) -> Objective:
        a, t, normaliser = self._whitened(self._prior()[0])
        solution = (solvers.least_squares if self.estimate == "ml" else solvers.gaussian)(a, t)
        loss = solution.misfit.sum() + normaliser
        return Objective(loss, None if self.features.trainable else partial(self._fisher, solution))

    @torch.no_grad()
    def _fisher(self, solution: solvers.Solution, parameters: Sequence[Tensor]) -> Tensor:
        """The expected information about the log variances, from the whitened posterior covariance S.

        With Γ = I − S it is ½Γᵢⱼ² between weights, ½(ΓS)ᵢᵢ with the noise, and ½(n − k + ‖S‖²) for the noise.
        """
        outputs, slopes = len(self.targets), len(self.features._shift)
        covariance = solution.root @ solution.root.mT * (self.estimate != "ml")
        explained = torch.eye(self.features.count).to(covariance) - covariance
        noise = self.noise_variance
        share = (noise / (noise + self._y_variance)).mean(0) if self._y_variance.any() else torch.ones_like(noise)
        pool = torch.eye(slopes).to(noise) if self.weight_prior == "ard" else noise.new_ones(slopes, 1)
        own = share**2 * (self._count - self.features.count + covariance.square().sum((1, 2))).clamp_min(1e-6)
        cross = share.reshape(-1, 1) * (explained * covariance).sum(2)[:, :slopes] @ pool
        mixed = torch.block_diag(*cross.reshape(outputs, 1, -1))
        among = torch.block_diag(*(pool.T @ explained[:, :slopes, :slopes].square() @ pool))
        blocks = {(True, True): own.diag(), (True, False): mixed, (False, True): mixed.T, (False, False): among}
        is_noise = [parameter is self.log_noise_variance for parameter in parameters]
        return 0.5 * torch.cat([torch.cat([blocks[row, column] for column in is_noise], dim=1) for row in is_noise])

    @property
    def _learns_prior(self) -> bool:
        return self.prior_variance is None and self.estimate != "ml"

    def _has_weak_priors(self) -> bool:
        return self.estimate != "ml"

    def _wall_stiffness(self) -> float:
        return float(self._count)

    def _prior(self) -> tuple[priors.Affine, priors.Affine]:
        """The prior on the working weights and on the raw ones. For least squares it only sets the coordinates."""
        self._require_data()
        features, outputs = self.features, len(self.targets)
        level = nn.functional.pad(self._level[:, None], (features.count - 1, 0))
        to_working = features.change(to_working=True)
        if self.prior_variance is not None:
            raw = priors.textbook(self.prior_mean, self.prior_variance, features, outputs)
            return raw.through(to_working, -level), raw
        measured = self._measure() if self.estimate == "ml" else self._measured
        variance = measured[1, features.count :].square() if self.estimate == "ml" else self.weight_variance
        mean = priors.raw_mean(self.prior_mean, features, outputs) @ to_working.T - level
        variance = variance.reshape(outputs, -1).expand(outputs, len(features._shift))
        working = priors.unit_free(mean, variance, measured, features, own_level=not self.prior_mean.any())
        return working, working.through(features.change(to_working=False), level)

    def _whitened(self, prior: priors.Affine) -> tuple[Tensor, Tensor, Tensor]:
        """A and t such that the data say t = Au + standard normal noise, and the noise's normalising constant."""
        if self.keep_data and (self.features.trainable or self._y_variance.any()):
            design, targets = self.features(self._x), self._y - self._level
            noise, weights = self.noise_variance + self._y_variance, self._row_weights[:, None]
            scale, normaliser = (weights.sqrt() / noise.sqrt()).T, (weights * (2 * math.pi * noise).log()).sum()
        else:
            design, targets = self._summary().tensor_split([self.features.count], dim=1)
            noise = self.noise_variance.reshape(-1, 1)
            scale, normaliser = noise.rsqrt(), self._count * (2 * math.pi * noise).log().sum()
        return scale[..., None] * (design @ prior.factor), scale * (targets.T - prior.mean @ design.T), normaliser / 2

    def _solve(self) -> tuple[solvers.Solution, priors.Affine, priors.Affine]:
        working, raw = self._prior()
        a, t, _ = self._whitened(working)
        if self.weight_prior != "laplace":
            return (solvers.least_squares if self.estimate == "ml" else solvers.gaussian)(a, t), working, raw
        if a.requires_grad:
            raise InputError("The mode under a Laplace prior has no gradient for the parameters: differentiable=False.")
        sparse = self.features.count if self.prior_variance is not None else len(self.features._shift)
        return solvers.laplace(a, t, torch.arange(self.features.count) < sparse), working, raw

    def _uncertainty(self, solution: solvers.Solution) -> Tensor:
        return solution.root if self.estimate == "bayes" else torch.zeros_like(solution.root[..., :1])

    def _design(self, x: Tensor, *, live: bool) -> Tensor:
        frozen = {} if live else {name: value.detach() for name, value in self.features.named_parameters()}
        return call_with(self.features, frozen, lambda: self.features(x)) if frozen else self.features(x)

    def _function(self, weights: priors.Affine, x: Any, *, live: bool) -> Gaussian:
        design = self._design(self._encode(x), live=live)
        return self._gaussian(weights.mean @ design.T + self._level[:, None], design @ weights.factor, device_of(x))

    def _gaussian(self, mean: Tensor, factors: Tensor, device: torch.device) -> Gaussian:
        return ColumnGaussian(self._like_y(mean.T, device), factors=factors.to(device))

    def _fading(self, rows: int, forgetting: float) -> Tensor:
        ages = torch.arange(rows - 1, -1, -1, dtype=torch.float64)
        return (torch.ones_like(ages) if forgetting == 1 else forgetting**ages).to(self._x)

    def _tiles(self, x: Tensor, y: Tensor, weights: Tensor) -> Iterator[Tensor]:
        for inputs, targets, weight in zip(*(part.split(TILE_ROWS) for part in (x, y, weights)), strict=True):
            tile = torch.cat([self._design(inputs, live=False), targets - self._level], dim=1)
            if not tile.sum().isfinite():
                raise InputError("The basis gave features that are not finite. Rescale x, or use a lower degree.")
            yield tile if (weight == 1).all() else tile * weight[:, None].sqrt()

    def _summary(self) -> Tensor:
        """The triangle, made afresh if the basis has changed since."""
        if self.features.changed():
            if not self.keep_data:
                raise InputError("The basis has changed, and with keep_data=False the rows are gone. Fit again.")
            with torch.inference_mode(False):
                self._triangle = absorb(self._triangle[:0], self._tiles(self._x, self._y, self._row_weights))
                self.features.remember()
        return self._triangle

    def _measure(self) -> Tensor:
        features = self.features
        shift = torch.cat([features._shift, self._level.new_zeros(int(features.intercept)), self._level])
        ones = features.count - 1 if features.intercept else None
        return priors.moments(self._summary() / self._count.sqrt(), shift, ones)

    def _require_summarisable(self, data: Observations) -> None:
        if not self.keep_data and (self.features.trainable or data.y_variance.any()):
            raise InputError("y_variance and a trainable basis need the rows at every step, so keep_data must be True.")

    @torch.no_grad()
    def _adopt(self, data: Observations, home: torch.device, *, reset: bool, forgetting: float = 1.0) -> None:
        """Summarise the rows, and start whatever has no value yet."""
        self._require_summarisable(data)
        x, y, weights = data.x.to(self._x), data.y.to(self._x), self._fading(len(data.x), forgetting)
        known = self.features.columns
        fresh = reset or known is None or known.levels != data.columns.levels or len(self._level) != y.shape[1]
        if fresh:
            self.features.start(x, data.columns, centre_basis=self.weight_prior != "laplace")
            self._level = y.mean(0) * self.features.intercept
        self.features.remember()
        self._triangle = absorb(x.new_zeros(0, self.features.count + y.shape[1]), self._tiles(x, y, weights))
        self._count, self._row_weights = weights.sum(), weights if self.keep_data else weights.new_zeros(0)
        self._store(data if self.keep_data else data.take(torch.arange(0)), home)
        if fresh:
            self._measured = self._measure()
        slopes, total = len(self.features._shift), self._measured[1, self.features.count :].square()
        shape = (len(total), slopes) if self.weight_prior == "ard" else (len(total), 1)
        typical = (total[:, None] / slopes).expand(shape).squeeze()
        BayesLinear.weight_variance._start(self, typical, reset=reset, hold=not self._learns_prior)
        BayesLinear.noise_variance._start(self, self._unexplained(total).squeeze(), reset=reset)

    def _unexplained(self, total: Tensor) -> Tensor:
        """Each output's residual variance after least squares, or half its `total` if the rows are too few."""
        design, targets = self._triangle.tensor_split([self.features.count], dim=1)
        norms = design.norm(dim=0)
        solution = solvers.least_squares(
            (design / torch.where(norms > 0, norms, 1.0)).expand(len(total), -1, -1), targets.T
        )
        spare = self._count - (self.features.count - solution.undetermined) * (self.estimate != "ml")
        return (2 * solution.misfit / spare).maximum(1e-16 * total) if spare >= 1 else total / 2

    @torch.no_grad()
    def _notes(self, *, fitted: bool) -> Iterator[Note]:
        if self.weight_prior == "laplace":
            yield Note(
                "approximation", "The variances and the likelihood are those of a normal prior of equal variance."
            )
        redundant = sum(map(bool, self._require_data().levels)) - (not self.features.intercept)
        if self.estimate == "ml" and (undetermined := self._solve()[0].undetermined) > max(redundant, 0):
            message = (
                f"The data leave {counted(undetermined, 'direction')} of the weights undetermined, so the shortest "
                'solution is used. Drop constant or collinear columns, or use estimate="bayes".'
            )
            yield Note("collinear", message, worrying=True)
        if fitted and self._count < 3:
            yield Note("few_rows", "With fewer than 3 rows the size of the errors cannot be learned. Add rows.", True)
        elif fitted and self._learns_prior:
            working = self._prior()[0]
            slopes = torch.arange(self.features.count, device=self._x.device) < len(self.features._shift)
            total = self._measured[1, self.features.count :].square()
            a, t, normaliser = call_with(
                self,
                {"log_noise_variance": total.log()},
                lambda: self._whitened(replace(working, factor=working.factor * ~slopes)),
            )
            if self._likelihood() + solvers.gaussian(a, t).misfit.sum() + normaliser < 1:
                message = (
                    "The model found no signal: the mean alone explains the data about as well. Try a basis, or a GP."
                )
                yield Note("no_signal", message, worrying=True)

    def _shows(self, path: str) -> bool:
        return path != "weight_variance" or self._learns_prior

    def _entry_names(self, name: str) -> list[str]:
        if name == "noise_variance" or self.weight_prior != "ard" or self.columns is None:
            return list(self.targets)
        slopes = self.weight_names[: len(self.features._shift)]
        return [f"{target}: " * (len(self.targets) > 1) + slope for target in self.targets for slope in slopes]

    def _headline(self) -> list[str]:
        prior = "no" if self.estimate == "ml" else self.weight_prior
        basis = "" if type(self.basis) is Basis else f"{type(self.basis).__name__}, "
        lines = [f"BayesLinear: {basis}{prior} prior, estimate {self.estimate}"]
        if self.columns is None:
            return lines
        weights, names = self.weights, self.weight_names
        lines.append(
            f"{', '.join(self.targets)} from {counted(len(names), 'weight')}, {counted(round(float(self._count)), 'row')}"
        )
        lines.append(f"Log {'marginal ' * (self.estimate != 'ml')}likelihood {self._likelihood():.3f}")
        means, deviations = (each.reshape(len(names), -1).tolist() for each in (weights.mean, weights.stddev))
        for name, mean, deviation in list(zip(names, means, deviations, strict=True))[-_MOST_WEIGHTS_SHOWN:]:
            cells = (
                f"{m:.6g}" + f" ± {s:.3g}" * (self.estimate == "bayes") for m, s in zip(mean, deviation, strict=True)
            )
            lines.append(f"  {name:<{max(map(len, names))}}  {'   '.join(cells)}")
        hidden = len(names) - _MOST_WEIGHTS_SHOWN
        return lines + [f"  (and {hidden:,} earlier weights)"] * (hidden > 0) + ["Variances"]

    def _arguments(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("weight_prior", "estimate", "keep_data")}
        return {
            "basis": None if type(self.basis) is Basis else self.basis,
            "intercept": self.features.intercept,
            **settings,
        }
