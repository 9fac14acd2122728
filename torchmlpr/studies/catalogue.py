"""Every study, by the name that the command line and `conf/study` give it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchmlpr.studies import (
    baselines,
    clt,
    covariance,
    error_bars,
    estimators,
    gp_posterior,
    gp_prior,
    linear_posterior,
    normal,
    occam,
    online,
    peeking,
    spiral,
)
from torchmlpr.studies.outcome import Study
from torchmlpr.studies.settings import require


@dataclass(frozen=True)
class Entry:
    title: str
    run: Callable[..., Study]

    def arguments(self, settings: dict[str, Any], *, seed: Any, device: Any) -> dict[str, Any]:
        """Check a study's config and return the arguments of `run`. Only studies that train a model take the device."""
        shared = {"seed": seed} | ({"device": device} if "device" in inspect.signature(self.run).parameters else {})
        arguments = shared | {key: value for key, value in settings.items() if key != "name"}
        require(self.run, arguments)
        return arguments


STUDIES = {
    "baselines": Entry("Baselines and held-out error", baselines.run),
    "peeking": Entry("Peeking at the test set", peeking.run),
    "error-bars": Entry("Error bars on a score", error_bars.run),
    "online": Entry("Learning from a drifting stream", online.run),
    "normal": Entry("The normal distribution", normal.run),
    "clt": Entry("The central limit theorem", clt.run),
    "covariance": Entry("Covariances and their square roots", covariance.run),
    "linear-posterior": Entry("The posterior over a line", linear_posterior.run),
    "estimators": Entry("ML, MAP and type-II ML", estimators.run),
    "gp-prior": Entry("A Gaussian process prior", gp_prior.run),
    "gp-posterior": Entry("A Gaussian process posterior", gp_posterior.run),
    "spiral": Entry("Finding a hidden spiral", spiral.run),
    "occam": Entry("The evidence and Occam's razor", occam.run),
}
