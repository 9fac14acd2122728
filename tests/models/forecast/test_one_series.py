"""Series whose true mean and noise are known."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import Callback, FitWarning, Forecaster, InputError, Trainer, compare, load, plots


def days(count, start="2022-01-03"):
    return pd.DataFrame({"date": pd.date_range(start, periods=count)})


def seeded():
    return torch.Generator().manual_seed(0)


def test_it_finds_the_season_and_the_size_of_the_noise(months, error):
    x, mean, noise = months
    model = Forecaster().fit(x[:120], (mean + noise)[:120])
    prediction = model.predict(later := model.future(12))
    assert later.date.tolist() == x.date[120:].tolist() and model.seasons == {"yearly season": 12}
    assert error(prediction, mean[120:]) < 0.7 and prediction.stddev.numpy() == pytest.approx(1.1, abs=0.25)
    assert (model.predict(later, latent=True).stddev < prediction.stddev).all()
    assert error(model.loo(), model.y) == pytest.approx(1, abs=0.15)
    parts = model.components(later)
    assert (
        list(parts) == ["trend", "yearly season", "short-term"]
        and error(parts["yearly season"], mean[120:] - 100) < 0.6
    )
    assert_close(sum(each.mean for each in parts.values()), prediction.mean)
    assert_close(model.predict(later[[True, False] * 6][::-1]).mean, prediction.mean[::2].flip(0))
    assert len(plots.components(model).axes) == 3 and len(plots.fit(model).axes) == len(
        plots.forecast(model, later).axes
    )


def test_the_band_of_a_random_walk_and_of_its_total_grow_as_they_should(rng):
    model = Forecaster().fit(np.arange(400), rng.standard_normal(400).cumsum() - 100)
    prediction, paths = model.predict(later := model.future(16)), model.sample_paths(later, 4000, generator=seeded())
    assert prediction.stddev[[0, 15]].tolist() == pytest.approx([1, 4], rel=0.2)
    assert paths.sum(1).std() == pytest.approx(np.sqrt(np.sum(np.arange(17) ** 2)), rel=0.2)
    assert_close(paths.std(0), prediction.stddev, rtol=0.05, atol=0)
    assert_close(paths, model.sample_paths(later, 4000, generator=seeded()))


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (3, -1e6)])
def test_the_forecast_follows_the_targets_units(months, scale, shift):
    x, y = months[0][:48], (months[1] + months[2])[:48] - 100 * bool(shift)
    plain, moved = (Forecaster().fit(x, each).predict(months[0][48:54]) for each in (y, scale * y + shift))
    assert_close((moved.mean - shift) / scale, plain.mean, rtol=1e-4, atol=1e-3)
    assert_close(moved.stddev / scale, plain.stddev, rtol=1e-3, atol=0)


def test_a_growing_season_multiplies(months, error):
    x, mean, noise = months
    truth = mean**3 * 1.01 ** np.arange(132)
    model = Forecaster().fit(x[:120], (truth * np.exp(0.02 * noise))[:120])
    assert (
        model.hyperparameters()["power"] < 0.2
        and error(model.predict(x[120:]), truth[120:]) < 0.03 * truth[120:].mean()
    )


@pytest.mark.parametrize(
    "written", ["shuffled", "with gaps", "empty cells", "text", "digits", "years", "numbered", "zoned"]
)
def test_times_as_people_write_them(months, error, written):
    x, mean, noise = months
    when = {
        "text": x.date.dt.strftime("%b %Y"),
        "digits": x.date.dt.strftime("%Y%m").astype(int),
        "years": (2010 + pd.Series(range(132)) / 12).round(2),
        "numbered": pd.Series(range(132)),
        "zoned": x.date.dt.tz_localize("Europe/Berlin"),
    }.get(written, x.date)
    table = pd.DataFrame({"when": when, "y": mean + noise})[:120]
    table = table.sample(frac=1, random_state=0) if written == "shuffled" else table
    table = table.drop(range(50, 75)) if written == "with gaps" else table
    model = Forecaster().fit(table[["when"]], table.y.mask((table.index % 9 == 4) & (written == "empty cells")))
    assert error(model.predict(later := model.future(12)), mean[120:]) < 0.8
    assert later.when.tolist() == (
        pytest.approx(when[120:], abs=0.01)
        if written == "years"
        else (x.date if written == "text" else when)[120:].tolist()
    )


def test_uneven_times(rng, error):
    t = np.sort(rng.uniform(0, 1500, 130))
    x, truth = pd.DataFrame({"t": pd.Timestamp("2020") + pd.to_timedelta(t, "D")}), np.sin(t * 2 * np.pi / 365.25)
    assert error(Forecaster().fit(x[:110], truth[:110] + rng.normal(0, 0.1, 110)).predict(x[110:]), truth[110:]) < 0.1


@pytest.mark.parametrize("period", [5, 11.3, None])
def test_a_cycle_that_no_calendar_has_is_found_and_none_in_noise(rng, period):
    t = np.arange(160)
    model = Forecaster().fit(t, (np.sin(2 * np.pi * t / period) if period else 0) + rng.normal(0, 0.2, 160))
    assert list(model.seasons.values()) == pytest.approx([period] * bool(period), abs=0.05)


def test_a_payday_goes_by_the_day_of_the_month(rng, error):
    x = days(330)
    truth = 100 + 20 * (x.date.dt.day == 25) + 5 * (x.date.dt.day_of_week == 4)
    model = Forecaster(seasons=["weekly", "month"]).fit(x[:270], truth[:270] + rng.standard_normal(270))
    assert list(model.seasons) == ["weekly season", "monthly season"] and error(model.predict(x[270:]), truth[270:]) < 1


@pytest.mark.parametrize("value", [1e9, 0, -9999])
def test_an_outlier_is_named_and_changes_nothing(months, error, value):
    x, mean, noise = months
    model = Forecaster().fit(x[:120], np.where(np.arange(132) == 112, value, mean + noise)[:120])
    prediction = model.predict(x[120:])
    assert (
        "1, at 2019-05-01" in model.summary() and error(prediction, mean[120:]) < 0.7 and prediction.stddev.max() < 1.6
    )


def test_a_shift_is_followed_and_a_late_one_is_doubted(months, error):
    x, mean, noise = months
    model = Forecaster().fit(x[:120], (mean + noise + 40 * (np.arange(132) >= 108))[:120])
    assert "Shifts in level that it allows for: 1, at 2019-01-01" in model.summary()
    assert error(model.predict(x[120:]), mean[120:] + 40) < 1.5
    with pytest.warns(FitWarning, match="may be a slip or a lasting shift"):
        model.fit(x[:120], (mean + noise + 40 * (np.arange(132) >= 118))[:120])
    lower, upper = model.predict(x[120:121]).interval()
    assert lower < mean[120] and mean[120] + 40 < upper


def test_outliers_that_keep_coming_are_in_the_band_and_the_paths(rng):
    model = Forecaster(seasons=None).fit(np.arange(500), rng.standard_normal(500) + 20 * (rng.random(500) < 0.04))
    prediction, paths = model.predict([500]), model.sample_paths([500], 8000, generator=seeded())
    assert 1 - prediction.cdf(10).item() == pytest.approx(0.04, abs=0.02) == (paths > 10).double().mean().item()
    assert prediction.interval(0.5).upper < 1.2


@pytest.mark.parametrize("holidays", ["US", "us-CA", "own"])
def test_holidays(rng, error, holidays):
    x = days(365)
    own = ["2022-01-17", "2022-02-21", "2022-05-30", "2022-06-20", "2022-07-04", "2022-09-05", "2022-11-24"]
    truth = 100 - 30 * x.date.isin(pd.to_datetime(own))
    model = Forecaster(seasons=None, holidays=own if holidays == "own" else holidays)
    model.fit(x[:230], truth[:230] + rng.standard_normal(230))
    labor_day = model.components(x[245:246])["holidays"]
    assert labor_day.mean < -15 and error(model.predict(x[231:243]), truth[231:243]) < 1


def test_covariates_have_their_true_effects(rng, error):
    x = days(240).assign(
        price=rng.normal(10, 1, 240), heat=rng.normal(0, 5, 240), ad=rng.choice(["none", "none", "tv"], 240)
    )
    truth = 100 - 3 * x.price + 0.3 * x.heat**2 + 8 * (x.ad == "tv")
    model = Forecaster("date").fit(
        x[:200].assign(heat=x.heat.mask(x.index == 5), region="north"), truth[:200] + rng.standard_normal(200)
    )
    effects = model.effects(0.99).set_index("column")
    assert model.covariates == ["price", "heat", "ad"] and effects.change.tolist() == [
        "+1",
        "+1",
        "+1 where it is low",
        "+1 where it is high",
        "none to tv",
    ]
    assert (
        effects.lower["price"] < -3 < effects.upper["price"] < -2.5
        and effects.lower["ad"] < 8 < effects.upper["ad"] < 9
    )
    assert error(model.predict(x[200:]), truth[200:]) < 2
    with pytest.raises(InputError, match='depends on "price", "heat", "ad", whose future values'):
        model.predict(model.future(3))
    with pytest.raises(InputError, match='"price", row 201 is empty'):
        model.predict(x[200:].assign(price=x.price.mask(x.index == 201)))


@pytest.mark.parametrize("unit", [1, 0.37])
def test_demand_that_is_mostly_zero(rng, unit):
    y = unit * (rng.random(300) < 0.2) * (1 + rng.poisson(3, 300))
    model = Forecaster().fit(days(300), y)
    prediction, paths = model.predict(later := model.future(28)), model.sample_paths(later, 4000, generator=seeded())
    lower, upper = prediction.interval()
    assert lower.eq(0).all() and prediction.median.eq(0).all() and (upper / unit).numpy() == pytest.approx(6, abs=2)
    assert prediction.cdf(0).mean() == pytest.approx(0.8, abs=0.06) == (paths == 0).double().mean()
    assert prediction.mean.mean() == pytest.approx(0.8 * unit, rel=0.25) and paths.mean() == pytest.approx(
        prediction.mean.mean().item(), rel=0.05
    )
    assert paths.sum(1).std() == pytest.approx(unit * np.sqrt(28 * (0.2 * 19 - 0.64)), rel=0.25)
    assert prediction.support.check(paths).all() and prediction.support.is_discrete == (unit == 1)


@pytest.mark.parametrize(("is_open", "band"), [(np.arange(200) > 100, (36, 64)), (np.arange(200) < 140, (0, 0))])
def test_a_product_that_is_launched_or_withdrawn(rng, is_open, band):
    model = Forecaster().fit(days(200), rng.poisson(50 * is_open))
    assert list(map(float, model.predict(model.future(1)).interval())) == pytest.approx(band, abs=8)


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
@pytest.mark.parametrize("y", [[7.5] * 20, [0] * 20, [-3] * 20, [4, 5], list(range(20))])
def test_degenerate_series_get_a_sensible_answer(y):
    prediction = Forecaster().fit(np.arange(len(y)), y).predict([len(y)])
    assert prediction.median.item() == pytest.approx(2 * y[-1] - y[-2], abs=1.1) and prediction.stddev.item() < 3


def test_saving_copying_and_updating(months, tmp_path):
    x, mean, noise = months
    model = Forecaster("date", holidays={"fair": ["2012-03-04", "2021-03-01"]}).fit(x[:60], (mean + noise)[:60])
    expected, before = model.predict(x[60:]), model.hyperparameters()
    model.save(tmp_path / "model")
    for same in (load(tmp_path / "model"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(same.predict(x[60:]).stddev, expected.stddev, rtol=0, atol=0)
    same.condition(x[:120], (mean + noise)[:120]), model.update(x[60:120], (mean + noise)[60:120])
    assert model.hyperparameters() == before and (model.predict(x[120:]).stddev < expected.stddev[60:]).all()
    assert_close(model.predict(x[120:]).mean, same.predict(x[120:]).mean)
    with pytest.warns(FitWarning, match="The last value"):
        assert model.update(x[120:121], [-50]).predict(x[121:122]).support is torch.distributions.constraints.real


def test_an_optimiser_of_ones_own_lowers_the_loss(months):
    model = Forecaster().fit(months[0][:40], (months[1] + months[2])[:40], trainer=Trainer(max_steps=0))
    optimizer, before = torch.optim.SGD(model.parameters(), lr=0.01), model.loss()
    before.backward(), optimizer.step()
    assert model.loss() < before and model.fit_result.stop_reason == "max_steps"


def test_a_failed_fit_leaves_the_model_as_it_was(months):
    class Interrupt(Callback):
        def on_step(self, state):
            raise KeyboardInterrupt

    x, mean, noise = months
    model = Forecaster().fit(x[:30], (mean + noise)[:30])
    before = model.predict(x[30:33]).mean
    with pytest.raises(KeyboardInterrupt):
        model.fit(days(40), noise[:40], trainer=Trainer(callbacks=[Interrupt()]))
    assert_close(model.predict(x[30:33]).mean, before)


def test_it_is_compared_with_naive_forecasts(months):
    x, mean, noise = months
    found = compare({"ours": Forecaster()}, x, mean + noise, time="date", cv=0.2, metric="rmse")
    assert found.ranking()[:2] == ["ours", "seasonal baseline"]
    repeated = np.resize((mean + noise)[94:106], 26)
    assert found.scores("seasonal baseline")["rmse"].value == pytest.approx(
        np.sqrt(np.mean((repeated - (mean + noise)[106:]) ** 2))
    )


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x, y: Forecaster("dat").fit(x, y), 'no column "dat". Did you mean "date"'),
        (lambda x, y: Forecaster().fit(x.assign(due=x.date), y), "Say which column is the time"),
        (lambda x, y: Forecaster().fit(x.assign(date="soon"), y), "must hold dates or numbers"),
        (lambda x, y: Forecaster().fit(x.assign(date=x.date[0]), y), "only one value"),
        (lambda x, y: Forecaster().fit(x.mask(x.index.to_series() == 3), y), '"date", row 3 is empty'),
        (lambda x, y: Forecaster().fit(x, np.c_[y, y]), "takes one target"),
        (lambda x, y: Forecaster().fit(x, y[1:]), "x has 20 rows, but y has 19"),
        (lambda x, y: Forecaster().fit(x, np.r_[y[1:], np.inf]), "row 19"),
        (lambda x, y: Forecaster().fit(x, y, exposure=2), "takes no exposure"),
        (lambda x, y: Forecaster(series=x.date), "series must be the name of a column"),
        (lambda x, y: Forecaster(seasons="fortnight"), "fortnight"),
        (lambda x, y: Forecaster(seasons=[0]), "numbers from 2"),
        (lambda x, y: Forecaster(seasons="day").fit(x, y), "at least two rows in a day"),
        (lambda x, y: Forecaster(holidays="Atlantis"), "no calendar of holidays"),
        (lambda x, y: Forecaster(holidays=[3]), "dates like"),
        (lambda x, y: Forecaster(holidays="US").fit(y, y), "holidays needs dates"),
        (lambda x, y: Forecaster().future(1), "no data yet"),
        (lambda x, y: Forecaster().fit(x, y).future(0), "steps"),
        (lambda x, y: Forecaster().fit(x, y).sample_paths(x[5:], 10), "position 0 lies before"),
        (lambda x, y: Forecaster().fit(x, y).float(), "computes in float64"),
    ],
)
@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
def test_bad_input_is_named(act, message, rng):
    with pytest.raises(InputError, match=message):
        act(days(20), rng.standard_normal(20))


def test_a_shop_that_closes_on_sundays_keeps_a_narrow_band_on_other_days(rng):
    model = Forecaster().fit(x := days(140), rng.poisson(10_000, 140) * (x.date.dt.day_of_week != 6))
    prediction = model.predict(model.future(7))
    assert prediction.stddev[:6].numpy() == pytest.approx(125, abs=40) and prediction.median[6] == 0


def test_an_update_fills_a_covariate_from_the_rows_before_and_doubts_what_is_odd(rng):
    x = days(40).assign(price=rng.uniform(8, 12, 40))
    model = Forecaster().fit(x, 100 - 5 * x.price + rng.standard_normal(40))
    model.update(model.future(1).assign(price=np.nan), [100 - 5 * x.price[39]])
    assert model.x.price[40] == x.price[39]
    with pytest.warns(FitWarning, match="already had a row at the time of 2 of these"):
        model.update(x[:2], model.y[:2])
    with pytest.warns(FitWarning, match='"price" is 950 in some row'):
        model.predict(model.future(1).assign(price=950))
