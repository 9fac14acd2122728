"""How often `compare` calls one model better, over simulated data sets: python scripts/benchmarks/verdicts.py

Two BayesLinear models each see their own half of six columns, in 200 rows. The halves are alike, so the models
are equally good, except under "a real gap", where the first half's weights are 1.5 times the second's.
"""

import argparse
import warnings

import numpy as np
import torch
from harness import Array
from scipy.signal import lfilter

from torchmlpr import BayesLinear, FitWarning
from torchmlpr.evaluation import compare

ROWS, GROUP_SIZE = 200, 8
DESIGNS = {
    "hold-out": {"cv": 0.25},
    "5-fold": {"cv": 5},
    "grouped": {"groups": np.arange(ROWS) // GROUP_SIZE},
    "in time": {"time": True},
}
WEIGHTS = {"both useful": (0.5, 0.5), "both useless": (0.0, 0.0), "a real gap": (0.75, 0.5)}


class Half(torch.nn.Module):
    def __init__(self, first: int) -> None:
        super().__init__()
        self.first = first

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, self.first : self.first + 3]


def draw(design: str, generator: np.random.Generator) -> Array:
    """Six columns and the noise, all of variance 1. Rows of one group, or next in time, correlate by 0.7."""
    values = generator.standard_normal((ROWS, 7))
    if design == "grouped":
        return 0.3**0.5 * values + 0.7**0.5 * generator.standard_normal((ROWS // GROUP_SIZE, 7)).repeat(GROUP_SIZE, 0)
    return lfilter([(1 - 0.7**2) ** 0.5], [1, -0.7], values, axis=0) if design == "in time" else values


def share_called_better(design: str, weights: tuple[float, float], sets: int) -> str:
    generator, calls = np.random.default_rng(0), []
    for _ in range(sets):
        values = draw(design, generator)
        x, y = values[:, :6], values @ np.r_[np.repeat(weights, 3), 0.5]
        result = compare(
            {"a": BayesLinear(Half(0)), "b": BayesLinear(Half(3))}, x, y, baselines=False, **DESIGNS[design]
        )
        calls.append([result.paired("a", "b", metric=metric).better for metric in ("nlpd", "rmse")])
    counted = np.array(calls) == "a" if weights[0] > weights[1] else np.not_equal(calls, None)
    return " / ".join(f"{share:.1%}" for share in counted.mean(0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    print(f"{'by NLPD / RMSE':<16}" + "".join(f"{name:>18}" for name in WEIGHTS))
    for name in arguments.designs:
        shares = (share_called_better(name, weights, arguments.sets) for weights in WEIGHTS.values())
        print(f"{name:<16}" + "".join(f"{share:>18}" for share in shares), flush=True)
