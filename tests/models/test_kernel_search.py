import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from torchmlpr import Callback, FitWarning, GPRegressor, InputError, Trainer, fixed, kernels, load
from torchmlpr.models import SeasonalBaseline
from torchmlpr.models.gp.search import search
from torchmlpr.models.hyperpriors import HyperPosterior
from torchmlpr.training.search import Move, climb


@pytest.fixture(scope="module")
def sales():
    """Eight years of a monthly trend times a season, and a model of the first six."""
    months, noise = np.arange(96), np.random.default_rng(0).standard_normal(96)
    season = 1 + 0.3 * np.sin(months * np.pi / 6) + 0.1 * np.cos(months * np.pi / 3)
    x = pd.DataFrame({"month": pd.date_range("2010-01-01", periods=96, freq="MS")})
    y = pd.Series((100 + 3 * months) * season + 3 * noise, name="sales")
    return x, y, GPRegressor("auto(max_fits=10)").fit(x[:72], y[:72])


def test_a_trend_times_a_season_is_found_and_forecast(sales):
    x, y, gp = sales
    forecast = gp.predict(x[72:])
    assert np.sqrt(np.mean((forecast.mean.numpy() - y[72:]) ** 2)) < 8
    text = " ".join(sentence for _, sentence in gp.search.sentences)
    assert "repeats every 365 days, growing" in text
    assert text.endswith(gp.summary().splitlines()[-1].removeprefix("Note: "))


def test_the_ranking_is_by_evidence_within_the_budget(sales):
    gp = sales[2]
    table = gp.search.table()
    assert 4 <= len(table) <= 10
    assert table.log_evidence.is_monotonic_decreasing
    assert table.probability.sum() == pytest.approx(1)
    assert (table.log_occam_factor < 0).all()
    assert table.index[0] == " + ".join(term for term, _ in gp.search.sentences)
    assert all(isinstance(kernels.parse(name), kernels.Kernel) for name in table.index)


def test_the_winner_and_its_ranking_survive_every_kind_of_copy(sales, tmp_path):
    x, _, gp = sales
    gp.save(tmp_path / "model")
    (fresh := GPRegressor("auto")).load_state_dict(gp.state_dict())
    for twin in (load(tmp_path / "model"), copy.deepcopy(gp), pickle.loads(pickle.dumps(gp)), fresh):
        assert torch.equal(twin.predict(x).mean, gp.predict(x).mean)
        assert twin.search.table().equals(gp.search.table())
        assert twin.search.sentences == gp.search.sentences


def test_a_line_is_called_one_in_the_users_units(rng):
    x = pd.DataFrame({"dose": rng.uniform(0, 10, 40)})
    gp = GPRegressor("auto(max_fits=4)").fit(x, pd.Series(5 - 2 * x.dose + 0.005 * rng.standard_normal(40), name="pH"))
    ((term, sentence),) = gp.search.sentences
    assert term == "linear"
    assert sentence.startswith("A part of pH")
    assert sentence.endswith("falls by 2 per unit of dose.")


def test_a_column_gets_its_own_term_and_a_second_fit_starts_afresh(rng, wave):
    x = pd.DataFrame(rng.uniform(0, 1, (120, 3)), columns=["a", "b", "c"])
    y = np.sin(7 * x.a) + np.cos(8 * x.b) + np.sin(9 * x.c) + 0.05 * rng.standard_normal(120)
    gp = GPRegressor("auto(max_fits=5)").fit(x, y)
    assert "dims=['" in gp.search.table().index[0]
    assert gp.search.table().log_evidence.iloc[0] > gp.search.table().log_evidence["matern(nu=2.5)"] + 5
    assert_allclose(gp.fit(*wave).predict(wave[0]).mean, GPRegressor("auto(5)").fit(*wave).predict(wave[0]).mean)


def test_units_do_not_matter(wave):
    (x, y), state = wave, torch.get_rng_state()
    plain, moved = GPRegressor("auto(6)").fit(x, y), GPRegressor("auto(6)").fit(1.7e9 + 60 * x, 1e9 * y + 1e12)
    assert torch.equal(state, torch.get_rng_state())
    assert_allclose((moved.predict(1.7e9 + 60 * x).mean - 1e12) / 1e9, plain.predict(x).mean, atol=1e-4)
    shift = moved.search.table().log_evidence.to_numpy() - plain.search.table().log_evidence.to_numpy()
    assert_allclose(shift, -80 * np.log(1e9), atol=0.01)


def test_a_sample_is_searched_and_the_models_settings_hold(rng):
    x = np.arange(300.0)
    y = np.exp(np.c_[np.sin(x * 2 * np.pi / 7), np.cos(x * 2 * np.pi / 7)] + 0.1 * rng.standard_normal((300, 2)))
    gp = GPRegressor("auto(2, max_rows=50)", noise_variance=fixed(0.01), mean="zero", target_transform="log")
    gp.fit(x, y, y_variance=1e-6)
    assert "on a sample of 50 rows" in gp.summary()
    assert any("log y0" in text and "repeats every 7 in x0" in text for _, text in gp.search.sentences)
    assert len(gp.y) == 300
    assert gp.noise_variance.item() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1.0], [2.0]),
        (np.arange(15.0), np.full(15, 3.0)),
        (np.ones((15, 2)), np.arange(15.0)),
        ([0, 0, 1, 1, 2, 2], [0, 0.2, 1, 1.2, 0, 0.1]),
        (pd.DataFrame({"site": list("abc") * 5}), np.arange(15) % 3 + np.arange(15) / 100),
        (np.random.default_rng(1).standard_normal((5, 12)), np.arange(5.0)),
    ],
)
def test_degenerate_data_get_a_sensible_answer(x, y):
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        prediction = GPRegressor("auto(6)").fit(x, y).predict(x)
    assert prediction.stddev.isfinite().all()
    assert ((prediction.mean >= np.min(y) - 0.1) & (prediction.mean <= np.max(y) + 0.1)).all()


def test_pure_noise_is_said_to_be_that(rng):
    with pytest.warns(FitWarning, match="no signal"):
        gp = GPRegressor("auto(6)").fit(np.arange(60.0), rng.standard_normal(60))
    assert "periodic" not in str(gp.kernel)


def test_ctrl_c_keeps_the_best_so_far_and_a_failure_loses_nothing(wave, monkeypatch):
    class Failing(Callback):
        def on_fit_start(self, state):
            raise OSError("The disk is full.")

    gp = GPRegressor("auto(3)").fit(*wave)
    before = gp.predict(wave[0]).mean
    with pytest.raises(OSError, match="disk"):
        gp.fit(wave[0], wave[0] + wave[1] / 100, trainer=Trainer(callbacks=[Failing()]))
    assert torch.equal(gp.predict(wave[0]).mean, before)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Moves, "__call__", interrupt)
    with pytest.warns(FitWarning, match="search was interrupted"):
        gp = GPRegressor("auto").fit(*wave)
    assert gp.fit_result.interrupted
    assert_allclose(gp.predict(wave[0]).mean, np.sin(wave[0]), atol=0.15)


def test_bad_settings_are_named():
    for expression, message in (("auto(max_fit=3)", '"max_fits"'), ("auto(max_fits=0)", "at least 1")):
        with pytest.raises(InputError, match=message):
            GPRegressor(expression)
    with pytest.raises(InputError, match="has not run"):
        GPRegressor("auto").condition([1, 2, 3], [1, 2, 2]).search.table()


def test_the_climb_follows_gains_and_puts_off_what_has_lost():
    def moves(best):
        return [Move(step, best + step, best + step) for step in (-1, 2, 1)]

    def tried(budget):
        return list(climb([Move("seed", 0, 0)], moves, lambda n: n if n != 6 else None, lambda n: -abs(n - 5), budget))

    assert tried(4) == [0, -1, 2, 4]
    assert tried(99) == [0, -1, 2, 4, 5, 7]


class TestSeasonalBaseline:
    @pytest.mark.parametrize("period", [None, 365.25])
    def test_it_repeats_the_last_year(self, sales, period):
        x, y, _ = sales
        forecast, past = SeasonalBaseline(period).fit(x[:72], y[:72]).predict(x[72:]), y[:72].to_numpy()
        assert_allclose(forecast.mean, np.tile(past[-12:], 2))
        assert_allclose(forecast.variance, np.repeat([1, 2], 12) * np.mean((past[12:] - past[:-12]) ** 2))

    def test_it_needs_a_cycle(self):
        with pytest.raises(InputError, match="more than one cycle"):
            SeasonalBaseline(12).fit(np.arange(5), np.arange(5))
        with pytest.raises(InputError, match="positive"):
            SeasonalBaseline(0)


def test_the_search_reports_the_kernels_that_it_has_tried(wave, stderr, monkeypatch):
    stream, lines, laplace = stderr(), [], HyperPosterior.laplace

    def slow(posterior):
        lines.append(stream.wait_for(f"Searching: {len(lines)} of at most 2 kernels"))
        return laplace(posterior)

    monkeypatch.setattr(HyperPosterior, "laplace", slow)
    GPRegressor("auto(2)").fit(*wave)
    assert "1 of at most 2 kernels, at most" in lines[1]
