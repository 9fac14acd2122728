import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def months():
    """Ten years and one more of a season of size 10 around 100, and noise of size 1 for them."""
    x = pd.DataFrame({"date": pd.date_range("2010-01-01", periods=132, freq="MS")})
    return x, 100 + 10 * np.sin(np.arange(132) * np.pi / 6), np.random.default_rng(0).standard_normal(132)


@pytest.fixture
def error():
    return lambda prediction, truth: float(np.sqrt(np.mean((prediction.mean.numpy() - np.asarray(truth)) ** 2)))
