"""The integrand of each kind of model of this library."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchmlpr.core.errors import NumericalError
from torchmlpr.core.parameters import fixed, slot_of
from torchmlpr.core.parts import sharing
from torchmlpr.evidence import stacked
from torchmlpr.evidence.integrand import CELLS_PER_BATCH, Integrand, climb, normal
from torchmlpr.kernels import Constant
from torchmlpr.models.gp.means import ConstantMean
from torchmlpr.models.gp.process import Process
from torchmlpr.models.gp.sites import Sites
from torchmlpr.models.hyperpriors import LEVEL_DEVIATION, VARIANCE_DEVIATION, HyperPosterior
from torchmlpr.models.laplace import Mode, log_standard_normal
from torchmlpr.models.linear.logistic import BayesLogistic

_FEW_ROWS = 300  # up to here a GP's likelihood costs little more than its overhead


class Hyperparameters(Integrand):
    """The free hyperparameters of a GP or a linear model, whose likelihood has integrated out the rest."""

    precision = 0.03

    def __init__(self, model: Any, generator: torch.Generator) -> None:
        super().__init__(generator)
        model = copy.deepcopy(model).double()
        with_level = _fold_level_into_kernel(model)
        is_gp = hasattr(model, "kernel")
        self._posterior = posterior = HyperPosterior(Process.of(model) if is_gp else model)
        self._device, self._fitted = posterior.centre.device, posterior.standardised.detach().cpu()
        self.dimension, self._roughly = len(self._fitted), sharing(posterior.model) if is_gp else model
        if is_gp:
            self._roughly.site_loss = partial(Sites.loss, rough=True)
        names = ", ".join(dict.fromkeys(slot.name for slot in posterior.free))
        exactly = "the function" + " and its level" * with_level if is_gp else "the weights"
        has_sites = model._likelihood_kind() == "approximate"
        self.integrated = f"{exactly} {'approximately' if has_sites else 'exactly'}{'; ' * bool(names)}{names}"
        costly = is_gp and len(model.rows.x) > _FEW_ROWS
        self.draws = max(int(4096 * _FEW_ROWS / len(model.rows.x)), 1024) if costly else 4096
        self.random_starts = 2 if is_gp and not costly and not has_sites else 0
        if has_sites:  # each draw costs several sweeps, and the approximation's own error is no smaller than this
            self.draws, self.precision = 1024, 0.1
        self.draws_per_report = stacked.EMBEDDED if stacked.can_stack(posterior) else 4

    @torch.no_grad()
    def log_likelihood(self, u: Tensor) -> Tensor:
        points = u.to(self._device)
        values = stacked.log_likelihoods(self._posterior, points).cpu()
        for index in values.isnan().nonzero()[:, 0].tolist():
            self._posterior.move_to(points[index])
            try:
                values[index] = -self._roughly._objective().loss.item()
            except (NumericalError, torch.linalg.LinAlgError):  # far out in the tails, where a variance overflows
                values[index] = -math.inf
        return values.nan_to_num(-math.inf, -math.inf, -math.inf)

    @torch.enable_grad()
    def hessian(self, u: Tensor) -> Tensor:
        """By differences of the gradient, a small share of a posterior deviation apart."""
        posterior, rows = self._posterior, []
        posterior.move_to(u.to(self._device))
        steps = 0.01 * posterior.expansion()[1].diagonal().rsqrt().cpu()
        for nudge in torch.cat([steps.diag(), -steps.diag()]):
            posterior.move_to((u + nudge).to(self._device))
            gradients = torch.autograd.grad(posterior.loss(), [slot.parameter for slot in posterior.free])
            rows.append((torch.cat([each.reshape(-1) for each in gradients]) * posterior.deviation).cpu())
        ahead, behind = torch.stack(rows).chunk(2)
        return (ahead - behind) / (2 * steps[:, None])

    def _starts(self) -> Iterator[Tensor]:
        yield self._fitted
        yield from self._likely_draws()

    def _peaks(self) -> Iterator[Mode]:
        peaks = list(super()._peaks())
        yield from peaks
        if peaks:
            self._posterior.move_to(max(peaks, key=lambda mode: mode.log_mass).location.to(self._device))
            yield from map(self._mode_at, list(self._posterior.mirror_images()))

    def _climb(self, start: Tensor) -> Mode:
        self._posterior.move_to(start.to(self._device))
        climb(self._posterior, self._device)
        return self._mode_at(self._posterior.standardised.detach())

    def _mode_at(self, location: Tensor) -> Mode:
        self._posterior.move_to(location)
        log_likelihood, curvature = self._posterior.expansion()
        return Mode.at(location.cpu(), curvature.cpu(), log_likelihood + log_standard_normal(location).item())


def _fold_level_into_kernel(model: Any) -> bool:
    """A constant mean with a normal prior is a constant kernel. Sampled, it would make a funnel with the variance."""
    mean = getattr(model, "mean", None)
    if (
        not isinstance(mean, ConstantMean)
        or not (slot := slot_of(mean, "constant")).is_free
        or slot.parameter.numel() > 1
    ):
        return False
    mean.constant = fixed(slot.typical)
    deviation = LEVEL_DEVIATION * slot.unit / model.output_scale.detach()
    model.kernel = model.kernel + Constant(fixed(deviation.square()))
    return True


class LogisticWeights(Integrand):
    """The weights of a logistic model whose prior is held."""

    @torch.no_grad()
    def __init__(self, model: BayesLogistic, generator: torch.Generator) -> None:
        super().__init__(generator)
        self._space = model._weight_space()
        logits, signs = self._space.logits, model.rows.signs.double()
        self._offset, self._design = logits.offset * signs, logits.design * signs[:, None]
        self.dimension = logits.design.shape[1]
        self.integrated = "the weights" if self.dimension else "nothing"

    def log_likelihood(self, u: Tensor) -> Tensor:
        batches = u.to(self._design).split(max(CELLS_PER_BATCH // len(self._design), 1))
        return torch.cat([logsigmoid(self._offset + each @ self._design.T).sum(1) for each in batches]).cpu()


class LogisticWeightsAndVariance(LogisticWeights):
    """The weights of a logistic model, and t, the standardised logarithm of the slopes' prior variance.

    Together they make a funnel, which no fixed proposal fits. So the weights are measured from their Gaussian
    approximation given t, which one joint diagonalisation of the likelihood and the prior gives for every t.
    """

    @torch.no_grad()
    def __init__(self, model: BayesLogistic, generator: torch.Generator) -> None:
        super().__init__(model, generator)
        self._fitted, identity = float(self._space.variance_score or 0), torch.eye(self.dimension, dtype=torch.float64)
        self._is_slope = self._space.is_slope.double()
        precision, shift = self._space.sites().double().T
        root = torch.linalg.qr(torch.cat([(self._design * precision[:, None].sqrt()).cpu(), identity]), mode="r").R
        inverse = torch.linalg.solve_triangular(root, identity, upper=True)
        shares, rotation = torch.linalg.eigh(inverse.T * self._is_slope @ inverse)
        self._shares, self._axes = shares.clamp(0, 1), inverse @ rotation
        self._pull = (self._design.T @ (shift * model.rows.signs - precision * self._offset)).cpu() @ self._axes
        self._log_volume = inverse.diagonal().abs().log().sum()
        self.dimension, self.integrated = self.dimension + 1, "the weights; weight_variance"

    def _given(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The log of each weight's prior variance, and the precision along each axis."""
        log_ratio = VARIANCE_DEVIATION * (t - self._fitted).clamp(-30, 30)
        return log_ratio * self._is_slope, 1 - self._shares + self._shares * (-log_ratio).exp()

    def _weights(self, u: Tensor) -> Tensor:
        _, precision = self._given(u[:, -1:])
        return (self._pull / precision + u[:, :-1] * precision.rsqrt()) @ self._axes.T

    def log_likelihood(self, u: Tensor) -> Tensor:
        return super().log_likelihood(self._weights(u))

    def log_prior(self, u: Tensor) -> Tensor:
        log_variance, precision = self._given(u[:, -1:])
        weights = log_standard_normal(self._weights(u) * (-log_variance / 2).exp()) - log_variance.sum(1) / 2
        return log_standard_normal(u[:, -1:]) + weights + self._log_volume - precision.log().sum(1) / 2

    def sample_prior(self, count: int) -> Tensor:
        draws = normal((count, self.dimension), self.generator)
        log_variance, precision = self._given(draws[:, -1:])
        along = torch.linalg.solve(self._axes, (draws[:, :-1] * (log_variance / 2).exp()).T).T
        return torch.cat([(along - self._pull / precision) * precision.sqrt(), draws[:, -1:]], dim=1)

    def _starts(self) -> Iterator[Tensor]:
        yield torch.tensor([0.0] * (self.dimension - 1) + [self._fitted], dtype=torch.float64)
