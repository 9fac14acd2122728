"""Shops that share a season, of which some are short, new, sparse or broken."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import FitWarning, Forecaster, load, plots
from torchmlpr.models.forecast import posterior

MONTHS = pd.date_range("2018-01-01", periods=72, freq="MS")
SEASON = np.exp(0.3 * np.sin(np.arange(72) * np.pi / 6))


def shop(name, mean, y, rows=slice(60)):
    return pd.DataFrame({"month": MONTHS, "shop": name, "mean": mean, "y": y})[rows]


@pytest.fixture(scope="module")
def shops():
    """Half of the noise is common to all."""
    rng = np.random.default_rng(0)
    common, means = rng.normal(0, 0.03, 72), {k: 100 * 1.5**k * SEASON for k in range(10)} | {10: 700 * SEASON}
    parts = [shop(k, mean, mean * np.exp(common + rng.normal(0, 0.03, 72))) for k, mean in means.items()]
    parts[10], parts[3] = parts[10][-3:], parts[3][:-6]
    table = pd.concat([*parts, shop(11, 0.4, rng.poisson(0.4, 72))], ignore_index=True).sample(frac=1, random_state=0)
    return table, Forecaster("month", series="shop").fit(table[["month", "shop"]], table.y)


def test_each_series_goes_on_from_its_own_end(shops):
    later = shops[1].future(2)
    assert len(later) == 24 and later[later.shop == 3].month.tolist() == MONTHS[54:56].tolist()
    assert later[later.shop == 10].month.tolist() == MONTHS[60:62].tolist()


def test_a_series_of_three_rows_borrows_the_season_and_the_noise(shops, error):
    prediction = shops[1].predict(pd.DataFrame({"month": MONTHS[60:], "shop": 10}))
    assert error(prediction, 700 * SEASON[60:]) < 0.1 * 700
    assert (prediction.stddev / prediction.mean).numpy() == pytest.approx(0.08, abs=0.045)


def test_a_new_series_has_the_season_and_any_level(shops):
    with pytest.warns(FitWarning, match='"new" had no training rows'):
        prediction = shops[1].predict(pd.DataFrame({"month": MONTHS[60:], "shop": "new"}))
    lower, upper = prediction.interval()
    assert np.corrcoef(prediction.median, SEASON[60:])[0, 1] > 0.98 and lower.min() > 0
    assert lower[0] < 150 and upper[0] > 3000
    model = copy.deepcopy(shops[1]).update(pd.DataFrame({"month": MONTHS[58:60], "shop": "new"}), 50 * SEASON[58:60])
    assert model.predict(pd.DataFrame({"month": MONTHS[63:64], "shop": "new"})).mean == pytest.approx(
        50 * SEASON[63], rel=0.1
    )
    assert_close(model.predict(later := shops[1].future(1)).mean, shops[1].predict(later).mean, rtol=0.01, atol=0.02)


def test_a_row_is_predicted_alike_alone_and_among_others_and_after_saving(shops, tmp_path):
    model, later = shops[1], shops[1].future(3).sample(frac=1, random_state=0)
    model.save(tmp_path / "model")
    alone = torch.cat([load(tmp_path / "model").predict(later[k : k + 1]).stddev for k in range(4)])
    assert_close(alone, model.predict(later).stddev[:4])
    assert len(plots.forecast(model, later).axes) == 6 and model.predict(later[:0]).mean.shape == (0,)


def test_paths_share_the_common_shocks(shops):
    later = pd.DataFrame({"month": MONTHS[60], "shop": [0, 1, 11]})
    paths = shops[1].sample_paths(later, 4000, generator=torch.Generator().manual_seed(0))
    assert np.corrcoef(paths.T)[0, 1] == pytest.approx(0.45, abs=0.15)
    assert_close(paths.mean(0), shops[1].predict(later).mean, rtol=0.01, atol=0.04)


@pytest.mark.parametrize("value", [np.inf, np.nan, "no likelihood"])
def test_a_series_that_fails_is_named_and_the_others_go_on(shops, value, monkeypatch):
    table = shops[0].query("shop < 3")
    if value == "no likelihood":

        def scoring(batch, *rest, usual=posterior._scoring):
            height, *others = usual(batch, *rest)
            return height.masked_fill(batch.series == 1, torch.nan), *others

        monkeypatch.setattr(posterior, "_scoring", scoring)
    y = table.y if isinstance(value, str) else table.y.mask(table.shop == 1, value)
    with pytest.warns(FitWarning, match='Not fitted.*the series "1"'):
        model = Forecaster(series="shop").fit(table[["month", "shop"]], y)
    assert (later := model.future(1)).shop.tolist() == [0, 2]
    assert model.predict(later).mean.tolist() == pytest.approx([100, 225], rel=0.06)


def test_series_that_were_not_told_apart_are_pointed_out(shops):
    table = shops[0].query("shop < 2")
    with pytest.warns(FitWarning, match='set series="shop"'):
        Forecaster("month").fit(table[["month", "shop"]], table.y)


def test_an_update_without_a_value_for_one_series_leaves_it_fitted(shops):
    model = copy.deepcopy(shops[1]).update(pd.DataFrame({"month": MONTHS[60], "shop": [0, 1]}), [100, np.nan])
    assert model.future(1).set_index("shop").month[[0, 1]].tolist() == [MONTHS[61], MONTHS[60]]


def test_staggered_numbers_go_on_by_each_series_own_step(rng):
    x = pd.DataFrame({"t": np.r_[0:140:7, 2:140:7], "unit": ["a"] * 20 + ["b"] * 20})
    assert Forecaster(series="unit").fit(x, rng.standard_normal(40)).future(2).t.tolist() == [140, 147, 142, 149]
