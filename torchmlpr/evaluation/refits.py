"""How much a score varies when the same model is fitted with different seeds."""

import copy
from dataclasses import dataclass
from typing import Any

import pandas as pd

from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import warn_of
from torchmlpr.core.progress import working
from torchmlpr.evaluation.comparison import run
from torchmlpr.evaluation.metrics import LABELS
from torchmlpr.evaluation.sample import Sample, takes_gaps
from torchmlpr.evaluation.splits import plan
from torchmlpr.training import Trainer
from torchmlpr.training.trainer import checked_trainer

_MOST_REFITS = 10_000


@dataclass(frozen=True)
class RefitSpread:
    scores: pd.DataFrame  # a row for each seed, a column for each metric

    @property
    def mean(self) -> pd.Series:
        return self.scores.mean()

    @property
    def stddev(self) -> pd.Series:
        """How far one refit typically lies from the mean. More refits do not shrink it."""
        return self.scores.std()


def refit_spread(
    model: Any,
    x: Any,
    y: Any,
    *,
    refits: int = 5,
    cv: Any = 0.2,
    groups: Any = None,
    time: Any = None,
    y_variance: Any = None,
    exposure: Any = None,
    trials: Any = None,
    censored: Any = None,
    seed: int = 0,
    trainer: Trainer | None = None,
) -> RefitSpread:
    """Score one model on the same split several times, fitted with the seeds `seed`, `seed + 1`, ...

    A seed drives the Trainer's restarts, a scikit-learn `random_state` that was left None, and torch's generator
    while `model`, if it is a function, builds a network. A fit with nothing random in it has no spread.
    The other arguments are those of `compare`.
    """
    seed, refits = whole_number(seed, "seed"), whole_number(refits, "refits", least=2, most=_MOST_REFITS)
    given: dict[str, Any] = {"y_variance": y_variance, "exposure": exposure, "trials": trials, "censored": censored}
    sample = Sample.of(x, y, groups=groups, time=time, gaps=takes_gaps(model), **given)
    layout, trainer, scores = plan(sample, cv, seed), copy.copy(checked_trainer(trainer)), {}
    with working("Refitting", refits, unit="seed", show=trainer.progress) as work:
        for each in range(seed, seed + refits):
            trainer.seed, name = each % 2**64, f"seed {each}"
            result = run({name: model}, sample, layout, "nlpd", trainer, baselines=False)
            warn_of(result.notes)
            scores[each] = [estimate.value for estimate in result.scores(name).values()]
            work.advance()
    return RefitSpread(pd.DataFrame(list(scores.values()), pd.Index(list(scores), name="seed"), list(LABELS)))
