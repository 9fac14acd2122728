import numpy as np
import pytest
import torch

from torchmlpr import GPRegressor
from torchmlpr.data import load_dataset
from torchmlpr.kernels.periodogram import strongest_period


def period_of(x, y, taken=()):
    return strongest_period(torch.tensor(x), torch.tensor(y), taken)


@pytest.mark.parametrize("seed", range(5))
def test_uneven_rows_on_a_trend(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 40, 150)
    assert period_of(x, np.sin(2 * np.pi * x / 5) + 0.02 * x**2 + 0.3 * rng.standard_normal(150)) == pytest.approx(
        5, rel=0.02
    )


def test_a_season_under_a_random_walk(rng):
    x = np.arange(1000.0)
    assert period_of(x, np.sin(2 * np.pi * x / 7) + rng.standard_normal(1000).cumsum()) == pytest.approx(7, rel=0.002)


def test_an_overtone_stronger_than_its_fundamental(rng):
    x = np.arange(400.0)
    y = 0.5 * np.sin(2 * np.pi * x / 24) + np.sin(2 * np.pi * x / 12) + 0.2 * rng.standard_normal(400)
    assert period_of(x, y) == pytest.approx(24, rel=0.01)


def test_two_periodic_terms_take_two_cycles(rng):
    x = np.arange(300.0)
    y = 2 * np.sin(2 * np.pi * x / 7) + np.sin(2 * np.pi * x / 45) + 0.1 * rng.standard_normal(300)
    kernel = GPRegressor("periodic + periodic").condition(x, y).kernel
    assert [term.period.item() for term in kernel] == pytest.approx([7, 45], rel=0.01)


def test_co2_repeats_yearly():
    table = load_dataset("co2").table.dropna()
    days = (table.date - table.date.min()).dt.days.to_numpy(float)
    assert period_of(days, table.co2.to_numpy()) == pytest.approx(365.25, abs=0.5)
