import numpy as np
import pytest
import torch
from scipy import signal, stats

from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.evaluation import Estimate, mean_of, score
from torchmlpr.evaluation.findings import findings


def normal(mean, std):
    return NormalPrediction(torch.as_tensor(mean).double(), torch.as_tensor(std).double() ** 2)


def test_scores_of_a_standard_normal_are_their_known_values(rng):
    y = rng.standard_normal(20_000)
    scores = score(normal(np.zeros(len(y)), 1), y[:, None])
    known = {"rmse": 1, "mae": (2 / np.pi) ** 0.5, "nlpd": stats.norm.entropy(), "crps": np.pi**-0.5, "coverage": 0.95}
    for name, value in known.items():
        assert scores[name].value == pytest.approx(value, abs=3 * scores[name].standard_error)
    assert scores["mae"].standard_error == pytest.approx(stats.sem(np.abs(y)))
    assert scores["rmse"].standard_error == pytest.approx((2 * len(y)) ** -0.5, rel=0.05)


def test_standard_errors_allow_for_groups_and_for_time(rng):
    levels = rng.standard_normal(30)
    assert mean_of(levels.repeat(10), groups=np.arange(30).repeat(10)).standard_error == pytest.approx(
        stats.sem(levels)
    )
    series = signal.lfilter([1], [1, -0.8], rng.standard_normal(20_000))
    assert mean_of(series, ordered=True).standard_error == pytest.approx(1 / 0.2 / 20_000**0.5, rel=0.15)


def test_an_estimate_prints_the_digits_that_it_knows():
    estimates = [Estimate(4.8612, 0.123), Estimate(25431.0, 1234.0), Estimate(0.5, np.nan)]
    assert list(map(str, estimates)) == ["4.86 ± 0.12", "25,400 ± 1,200", "0.5"]


SIGNAL = np.linspace(1, 30, 400)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (lambda z: z, None),
        (lambda z: 1.6 * z, "overconfident"),
        (lambda z: z / 3, "underconfident"),
        (lambda z: z + 0.5, "biased"),
        (lambda z: z + 6 * (np.arange(400) % 100 == 0), "outliers"),
        (lambda z: z * SIGNAL / 18, "uneven_noise"),
    ],
)
def test_findings_name_what_is_wrong(errors, expected, rng):
    y = torch.tensor(SIGNAL + errors(rng.standard_normal(400)))
    kinds = [note.kind for note in findings(normal(SIGNAL, 1), y)]
    assert expected in kinds if expected else kinds == []


def test_the_mean_of_huge_values_has_a_standard_error():
    assert mean_of([1e250, 3e250]).standard_error == pytest.approx(1e250)
