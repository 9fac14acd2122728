import io
import os
import sys
import threading

import numpy as np
import pandas as pd
import pytest

# On a slow machine any fit may last long enough to report its progress. Child processes inherit this too.
os.environ["TQDM_DISABLE"] = "1"


@pytest.fixture
def progress_shown(monkeypatch):
    """Work reports its progress as it does for a user, but without the delays."""
    monkeypatch.delenv("TQDM_DISABLE")
    monkeypatch.setattr("torchmlpr.core.progress._BAR_TIMES", (0, 0.002))
    monkeypatch.setattr("torchmlpr.core.progress._LINE_TIMES", (0, 0.002))


@pytest.fixture
def stderr(progress_shown, monkeypatch):
    """Call it to replace standard error with a stream whose `wait_for(text)` gives the first line with that text."""

    class Stream(io.StringIO):
        def __init__(self):
            super().__init__()
            self.written = threading.Condition()

        def write(self, text):
            with self.written:
                super().write(text)
                self.written.notify_all()

        def wait_for(self, text):
            with self.written:
                assert self.written.wait_for(lambda: text in self.getvalue(), timeout=60), self.getvalue()[-500:]
                return next(line for line in self.getvalue().splitlines() if text in line)

    def replace(terminal=False):
        stream = Stream()
        stream.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return replace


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
