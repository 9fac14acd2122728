"""A setting of a billion is capped by the data, or is refused before anything of that size is made."""

import numpy as np
import pytest
from torch.testing import assert_close

from torchmlpr import GPLVM, PPCA, Gaussian, GPRegressor, InputError, Trainer, plots
from torchmlpr.core import memory
from torchmlpr.inference import Sparse, Vecchia
from torchmlpr.kernels import Polynomial

BILLION = 10**9
ROWS = np.random.default_rng(0).standard_normal((2100, 3))


def conditioned(inference, rows):
    return GPRegressor(inference=inference).condition(ROWS[:rows, :2], np.sin(ROWS[:rows, 0]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: conditioned(Vecchia(1500), 2100), "neighbours can be at most 1,000"),
        (lambda: conditioned(Vecchia(prediction_neighbours=BILLION), 2100), "neighbours can be at most 2,000"),
        (lambda: GPLVM(inducing=BILLION).fit(ROWS), "inducing can be at most 1,000"),
        (lambda: GPLVM(BILLION).fit(ROWS), "Use at most 3"),
        (lambda: PPCA(BILLION).fit(ROWS), "Use at most 3"),
        (lambda: PPCA(1).fit(ROWS).sample(BILLION**2), "Take fewer draws"),
        (lambda: Polynomial(BILLION), "degree can be at most 1,000"),
        (lambda: Gaussian([0, 0], np.eye(2)).ellipse(points=BILLION), "points can be at most"),
        (lambda: plots.maps(conditioned("exact", 20), points=BILLION), "points can be at most 1,000"),
        (lambda: plots.effects(conditioned("exact", 20), output=BILLION), "has 1 target"),
        (lambda: Trainer(restarts=BILLION), "restarts can be at most 10,000"),
        (lambda: Trainer(lr=10**400), "lr must be"),
        (lambda: Trainer(tolerance=10**400), "tolerance is too large"),
    ],
)
def test_it_is_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


@pytest.mark.parametrize(
    "inference", [Vecchia(BILLION), Vecchia(prediction_neighbours=BILLION, max_rows=BILLION), Sparse(BILLION)], ids=str
)
def test_few_rows_cap_it_and_the_answer_is_exact(inference):
    found, exact = (conditioned(each, 60).predict(ROWS[-5:, :2]) for each in (inference, "exact"))
    assert_close((found.mean, found.stddev), (exact.mean, exact.stddev), rtol=1e-4, atol=1e-4)


def test_all_rows_as_neighbours_take_the_exact_path():
    assert "exact inference" in conditioned(Vecchia(BILLION), 60).summary()
    assert "vecchia inference" in conditioned(Vecchia(BILLION, prediction_neighbours=5), 60).summary()


def test_a_limit_on_the_process_counts_as_its_memory(monkeypatch):
    limits = "Max data size   1000000   unlimited   bytes\nMax address space   unlimited   unlimited   bytes\n"
    monkeypatch.setattr(memory.Path, "read_text", lambda path: limits if path.name == "limits" else "max")
    with pytest.raises(InputError, match="inducing=100 needs"):
        conditioned(Sparse(BILLION), 100)
