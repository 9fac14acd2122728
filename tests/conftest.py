import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def wave(rng):
    """A noisy sine of one input; the noise has a standard deviation of 0.1."""
    x = rng.uniform(0, 10, 80)
    return x, np.sin(x) + 0.1 * rng.standard_normal(80)


@pytest.fixture
def surface(rng):
    """Three inputs of different sizes, of which the last has no effect."""
    x = rng.standard_normal((90, 3)) * [1, 10, 0.1]
    return x, np.sin(x[:, 0]) + 0.05 * x[:, 1] + 0.1 * rng.standard_normal(90)


@pytest.fixture
def table(rng):
    """A number, a date and a category, and the target that follows from them."""
    days = rng.integers(0, 400, 120)
    frame = pd.DataFrame(
        {
            "dose": rng.uniform(0, 3, 120).round(3),
            "day": pd.Timestamp("2021-03-01") + pd.to_timedelta(days, unit="D"),
            "site": rng.choice(["north", "south", "west"], 120),
        }
    )
    effect = frame.site.map({"north": 0.0, "south": 2.0, "west": -1.0})
    frame["growth"] = (10 + np.sin(2 * frame.dose) + days / 200 + effect + 0.1 * rng.standard_normal(120)).round(4)
    return frame
