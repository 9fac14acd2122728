"""An estimate of a log evidence, and the running mean of weights that sampling makes one from."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_FEWEST_EFFECTIVE = 50
_HEAVY_TAIL = 0.7  # the Pareto shape beyond which a mean of weights converges too slowly (Vehtari and others, 2024)
_DOMINANT = 0.01  # of the total: a heavy tail does no harm while no weight is this large
_TAIL = 1000


@dataclass(frozen=True)
class LogEvidence:
    log_evidence: float
    standard_error: float
    method: str
    doubt: str = ""  # why it is unreliable, if it is
    running: tuple[tuple[int, float, float], ...] = ()  # draws so far, with the estimate and its error


class WeightedDraws:
    """The mean of weights that arrive as logarithms, in constant memory."""

    def __init__(self) -> None:
        self.count, self._running = 0, list[tuple[int, float, float]]()
        self._sums = torch.full((2,), -math.inf, dtype=torch.float64)  # of the weights and of their squares
        self._largest = torch.zeros(0, dtype=torch.float64)

    def add(self, log_weights: Tensor) -> None:
        self.count += len(log_weights)
        self._sums = self._sums.logaddexp(torch.stack([log_weights, 2 * log_weights]).logsumexp(1))
        both = torch.cat([self._largest, log_weights])
        self._largest = both.topk(min(_TAIL, len(both))).values
        if not self._running or self.count >= 1.1 * self._running[-1][0]:
            self._running.append(self._now())

    def _now(self) -> tuple[int, float, float]:
        return self.count, self._sums[0].item() - math.log(self.count), self.standard_error

    @property
    def effective(self) -> float:
        return (2 * self._sums[0] - self._sums[1]).exp().nan_to_num().item()

    @property
    def standard_error(self) -> float:
        """Of the logarithm, which is the relative error of the mean."""
        return math.sqrt(max(1 / self.effective - 1 / self.count, 0)) if self.effective else math.inf

    def estimate(self, method: str) -> LogEvidence:
        doubt = ""
        if self.effective < _FEWEST_EFFECTIVE:
            doubt = f"its {self.count:,} draws are worth only {self.effective:.0f}"
        elif (self._largest[0] - self._sums[0]).exp() > _DOMINANT and (shape := self._tail_shape()) > _HEAVY_TAIL:
            doubt = f"a few draws dominate (the weights' Pareto shape is {shape:.2f})"
        running = tuple(dict.fromkeys([*self._running, self._now()]))
        return LogEvidence(*self._now()[1:], method, doubt, running)

    def _tail_shape(self) -> float:
        """Hill's estimate, from the largest 3√S weights."""
        size = min(int(3 * math.sqrt(min(self.count, 10 * self.effective))), len(self._largest) - 1, self.count // 5)
        return (self._largest[:size] - self._largest[size]).mean().item()
