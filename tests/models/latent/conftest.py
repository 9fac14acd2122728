import numpy as np
import pytest


@pytest.fixture
def flat(rng):
    """60 rows near a plane in six columns."""
    return rng.standard_normal((60, 2)) @ rng.standard_normal((2, 6)) + 0.2 * rng.standard_normal((60, 6)) + 3


@pytest.fixture
def curve(rng):
    """100 noisy rows along a curve in five columns, and each one's place on it."""
    t = rng.uniform(-2, 2, 100)
    y = np.c_[t, np.sin(2 * t), np.cos(2 * t), t**2 / 2, np.tanh(3 * t)]
    return y + 0.05 * rng.standard_normal(y.shape), t


@pytest.fixture
def punctured(rng):
    return lambda y, share=0.15: np.where(rng.random(y.shape) < share, np.nan, y)
