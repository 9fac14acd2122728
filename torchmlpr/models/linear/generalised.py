"""`BayesLinear` with a likelihood that is not normal, or with censored rows: a Bayesian generalised linear model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.core.objective import Objective, added, placed
from torchmlpr.inference.problem import Moments
from torchmlpr.inference.propagation import Propagated, propagate, sites_for
from torchmlpr.likelihoods.quadrature import Tilted
from torchmlpr.models.factors import Factors
from torchmlpr.models.linear import priors, solvers
from torchmlpr.models.observations import Observations

if TYPE_CHECKING:
    from torchmlpr.models.linear.regression import BayesLinear


@dataclass(frozen=True)
class Generalised:
    """The weights given the settled sites. The sites are for f less the model's `level`."""

    propagated: Propagated
    level: Tensor

    @classmethod
    def of(cls, model: "BayesLinear", prior: priors.Affine, *, through_sites: bool = False) -> "Generalised":
        """It starts where the sites last settled, unless a graph has to run through all the sweeps."""
        rows, level, design = model.rows, model._level, model.features(model.rows.x)
        factors = Factors.of(model.likelihood, rows.data)

        def tilted(cavity: Moments) -> Tilted:
            return Tilted(*(each[:, 0] for each in factors.tilted(_as_column(cavity, level))))

        if through_sites or len(start := rows.settled) != len(design):
            values, variance, _ = factors.working()
            start = sites_for(values - level, variance)[:, 0]
        offset = design @ prior.mean[0]
        found = propagate(tilted, design @ prior.factor[0], offset, start, through_sites=through_sites)
        if not through_sites:
            rows.settled = found.settled.sites
        return cls(found, level)

    @property
    def cavity(self) -> Moments:
        """(n, 1): each row's f, given the other rows."""
        return _as_column(self.propagated.settled.cavity, self.level)

    @property
    def solution(self) -> solvers.Solution:
        found = self.propagated
        return solvers.Solution(found.mean[None], found.root[None], -found.log_integral[None])

    def objective(self, model: "BayesLinear", pool: Tensor) -> Objective:
        """`pool` says which slopes have which variance, as for `solvers.fisher`."""
        root, factors = self.propagated.root.detach(), Factors.of(model.likelihood, model.rows.data)
        one = root.new_ones(1)
        information = solvers.fisher((root @ root.T)[None], pool, one, one, [False])
        curvature = None if model.features.trainable else placed(information, [model.log_weight_variance])
        of_rows = factors.objective(self.cavity, model, list(model.likelihood.parameters()))
        return added([Objective(-self.propagated.log_integral, curvature), of_rows])


def _as_column(cavity: Moments, level: Tensor) -> Moments:
    return Moments(cavity.mean[:, None] + level, cavity.variance[:, None])


def require_supported(model: "BayesLinear", data: Observations | None = None) -> None:
    what = f'likelihood="{model.likelihood._label}"' if data is None or "censored" not in data.given else "Censoring"
    if model.estimate != "bayes":
        raise InputError(f'{what} needs estimate="bayes". For nearly no prior, pass a large prior_variance.')
    if not model.keep_data:
        raise InputError(f"{what} needs the rows at every step, so keep_data must be True.")
    if data is not None and len(data.targets) > 1:
        raise InputError(f"{what} takes one target in a linear model, not {len(data.targets)}. Fit a model to each.")
