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
class StudyEntry:
    title: str
    run: Callable[..., Study]

    def arguments(self, settings: dict[str, Any], *, seed: Any, device: Any) -> dict[str, Any]:
        """Check a study's config and return the arguments of `run`. Only studies that train a model take the device."""
        shared = {"seed": seed} | ({"device": device} if "device" in inspect.signature(self.run).parameters else {})
        arguments = shared | {key: value for key, value in settings.items() if key != "name"}
        require(self.run, arguments)
        return arguments


STUDIES = {
    "baselines": StudyEntry("Baselines and held-out error", baselines.run),
    "peeking": StudyEntry("Peeking at the test set", peeking.run),
    "error-bars": StudyEntry("Error bars on a score", error_bars.run),
    "online": StudyEntry("Learning from a drifting stream", online.run),
    "normal": StudyEntry("The normal distribution", normal.run),
    "clt": StudyEntry("The central limit theorem", clt.run),
    "covariance": StudyEntry("Covariances and their square roots", covariance.run),
    "linear-posterior": StudyEntry("The posterior over a line", linear_posterior.run),
    "estimators": StudyEntry("ML, MAP and type-II ML", estimators.run),
    "gp-prior": StudyEntry("A Gaussian process prior", gp_prior.run),
    "gp-posterior": StudyEntry("A Gaussian process posterior", gp_posterior.run),
    "spiral": StudyEntry("Finding a hidden spiral", spiral.run),
    "occam": StudyEntry("The evidence and Occam's razor", occam.run),
}
