"""Successes out of a number of trials."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid

from torchmlpr.likelihoods.family import ONE, LogitLink
from torchmlpr.likelihoods.quadrature import Feature
from torchmlpr.likelihoods.special import beta_tail, log_beta
from torchmlpr.likelihoods.starting import Working


class Binomial(LogitLink):
    """The number of successes among `trials` independent ones, each with the probability σ(f)."""

    support, _name, _takes = constraints.nonnegative_integer, "binomial", ("trials",)
    _needs = "numbers of successes, which are whole numbers from 0 up (for a share, use beta)"

    def __init__(self) -> None:
        super().__init__()

    def log_prob(self, y: Tensor, f: Tensor, trials: Tensor = ONE) -> Tensor:
        failures = trials.to(y) - y
        ways = -log_beta(y + 1, failures + 1) - (y + failures + 1).log()
        return ways + y * logsigmoid(f) + failures * logsigmoid(-f)

    def sample(self, f: Tensor, trials: Tensor = ONE) -> Tensor:
        return torch.binomial(*torch.broadcast_tensors(trials.to(f), f.sigmoid()))

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, trials: Tensor = ONE, **_: Tensor) -> Tensor:
        failures = trials.to(y) - y.floor()
        return beta_tail(failures.clamp_min(1), y.floor() + 1, -f, upper=upper).where(failures > 0, float(not upper))

    def _spread(self, trials: Tensor) -> Tensor:
        return trials

    def _feature(self, y: Tensor, trials: Tensor = ONE, **_: Tensor) -> Feature:
        successes, failures = y.clamp_min(0) + 0.5, (trials.to(y) - y).clamp_min(0) + 0.5
        return Feature((successes / failures).log(), (1 / successes + 1 / failures).clamp_max(1).sqrt())

    def _position(self, mean: Tensor, variance: Tensor, trials: Tensor = ONE) -> tuple[Tensor, Tensor]:
        typical, rest = trials.to(mean) * mean.sigmoid() + 1, (-mean).sigmoid()
        return typical.log(), (rest.square() * variance + (rest + 1 / typical) / typical).sqrt()

    def _working(self, y: Tensor, trials: Tensor = ONE, **_: Tensor) -> Working:
        return working_logits(y, trials.to(y).expand_as(y))

    def _faults(self, y: Tensor, trials: Tensor = ONE, **_: Tensor) -> list[tuple[Tensor, Callable[[int], str]]]:
        def at_most(row: int) -> str:
            count = f"{trials[row].item():.15g}" if trials.ndim else "1, since no trials were given"
            return f"no more successes than trials ({count})"

        return [*super()._faults(y), (y > trials.to(y), at_most)]


def working_logits(successes: Tensor, trials: Tensor) -> Working:
    """Each row's share, drawn towards the overall one by about one further success or failure, whichever is rarer."""
    overall = (successes.sum(0) + 0.5) / (trials.sum(0) + 1)
    weight = 1 / overall.minimum(1 - overall)
    share = (successes + weight * overall) / (trials + weight)
    noise = 1 / (trials.clamp_min(1) * share * (1 - share))
    return Working(share.logit(), noise, noise.mean(0).clamp_max(2))
