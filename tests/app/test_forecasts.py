"""Forecasts on the command line, and the times that `horizon` gives for every model that it serves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchmlpr

MONTHS = pd.date_range("2018-01-01", periods=54, freq="MS")
SEASON = 10 * np.sin(np.arange(54) * np.pi / 6)


@pytest.fixture
def sales(command, rng):
    table = pd.DataFrame(
        {"month": MONTHS.repeat(2), "shop": ["=north", "south"] * 54, "price": rng.uniform(1, 3, 108).round(2)}
    )
    table["sales"] = 50 + 50 * (table.shop == "south") + SEASON.repeat(2) - 4 * table.price + rng.normal(0, 0.5, 108)
    table[:96].to_csv("sales.csv", index=False)
    table[96:].to_csv("later.csv", index=False)
    return table


def run(command, text):
    return command(*text.split())


def test_many_series_with_a_covariate(command, sales):
    said = run(command, "train model=auto data.path=sales.csv data.series=shop out=run").said
    assert "Forecaster, because data.series is given" in said and "beats the seasonal baseline in 2 of 2 series" in said
    assert pd.read_csv("run/effects.csv").effect.tolist() == pytest.approx([-4, -4], abs=0.5)
    page, figures = (
        Path("run/report.html").read_text(encoding="utf-8"),
        {each.stem for each in Path("run/figures").iterdir()},
    )
    assert "Backtest from 4 origins" in page and figures == {"validation", "backtest", "components", "calibration"}

    backtest = pd.read_csv("run/backtest.csv", parse_dates=["month"]).query("shop == 'south'")
    past = sales.query("shop == 'south'").set_index("month").sales
    assert backtest.baseline.tolist() == pytest.approx(past[backtest.month - pd.DateOffset(years=1)].tolist())
    assert backtest.scale.tolist() == pytest.approx([past[:38].diff(12).abs().mean()] * 20)
    scores = {
        each["series"]: each for each in json.loads(Path("run/metrics.json").read_bytes())["backtest"]["by_series"]
    }
    assert scores["south"]["scaled_error"] == pytest.approx(
        ((backtest["mean"] - backtest.observed).abs() / backtest.scale).mean()
    )

    refused = run(command, "predict run=run horizon=6 out=none")
    assert refused.status and 'depends on "price"' in refused.err and "data.ignore=price" in refused.err
    assert "Total of all rows" in run(command, "predict run=run data.path=later.csv totals=true out=next").said
    found, totals = pd.read_csv("next/predictions.csv"), pd.read_csv("next/totals.csv", keep_default_na=False)
    assert (found.sales - found.sales_mean).abs().max() < 2.5 and totals.shop.tolist() == ["'=north", "south", ""]
    assert totals.sales_lower.iloc[-1] < found.sales.sum() < totals.sales_upper.iloc[-1]


def test_a_broken_series_is_named_and_sealed_rows_are_scored(command, sales, no_figures):
    pd.concat([sales[:96], sales[:3].assign(shop="broken", sales=np.inf)]).to_csv("sales.csv", index=False)
    settings = "data.path=sales.csv model.series=shop data.ignore=price model.seasons=[year] split.test=0.1"
    assert 'the series "broken"' in run(command, f"train model=forecast {settings} out=run").said
    assert "seasonal baseline" in run(command, "test run=run out=run").said
    assert "Predicted 6 rows" in run(command, "predict run=run horizon=3 out=next").said
    assert pd.read_csv("next/predictions.csv").month.tolist() == ["2021-08-01", "2021-09-01", "2021-10-01"] * 2


def test_compare_sets_a_forecast_against_other_models(command, sales):
    run(command, "compare data.path=sales.csv data.series=shop models=[forecast,linear] split.folds=1 out=run")
    assert json.loads(Path("run/metrics.json").read_bytes())["ranking"][0] == "forecast"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model=auto model.holidays=US", "Name the times with data.time"),
        ("model=auto data.series=sales", "is the target, so it cannot also name the series"),
        ("model=auto data.series=shop data.group=shop", "can have no other role"),
        ("model=auto data.series=[shop,price]", "data.series takes one column"),
        ("model=auto data.series=shop data.exposure=price", "takes no data.exposure"),
        ("model=forecast data.ignore=month", "data.time=NAME"),
    ],
)
def test_bad_settings_are_named(command, sales, settings, message):
    outcome = run(command, f"train data.path=sales.csv data.target=sales {settings}")
    assert outcome.status and message in outcome.err


HOURS = pd.date_range("2023-05-01", periods=24 * 8, freq="h")
CALENDARS = {
    "digits": MONTHS[:51].strftime("%Y%m"),
    "opening hours": HOURS[(HOURS.hour > 14) | (HOURS.hour == 0)][:73].astype(str),
    "offsets": MONTHS[:27].tz_localize("Europe/Berlin").astype(str),
}


@pytest.mark.parametrize("model", ["auto", "linear"])
@pytest.mark.parametrize("name", CALENDARS)
def test_horizon_gives_the_times_that_the_user_would_have_written(command, no_figures, monkeypatch, rng, model, name):
    monkeypatch.setattr("torchmlpr.app.predict.save_figure", lambda *_: "?")
    times = CALENDARS[name]
    y = 100 + np.resize(SEASON, len(times)) * (name == "digits") + rng.normal(0, 0.3, len(times))
    pd.DataFrame({"when": times, "y": y})[:-3].to_csv("past.csv", index=False)
    assert not run(command, f"train model={model} data.path=past.csv split=none out=run").status
    assert not run(command, "predict run=run horizon=3 out=next").status
    found = pd.read_csv("next/predictions.csv", dtype={"when": str})
    assert found.when.tolist() == times[-3:].tolist()
    assert model == "linear" or found.y_mean.tolist() == pytest.approx(y[-3:], abs=1.5)
    if name == "digits":
        loaded = torchmlpr.load("run/model.safetensors").predict(pd.DataFrame({"when": found.when.astype(int)}))
        assert not run(command, "predict run=run data.path=next/predictions.csv out=again").status
        assert (
            loaded.mean.tolist() == pytest.approx(found.y_mean) == pd.read_csv("again/predictions.csv").y_mean.tolist()
        )


def test_gaps_new_series_and_closed_ones_among_the_held_out_rows(command, sales, no_figures, monkeypatch):
    monkeypatch.setattr("torchmlpr.app.supervised._MOST_SCORED", 8)
    late, closed = sales[-12::2].assign(shop="late"), sales[:60:2].assign(shop="closed")
    pd.concat([sales.assign(price=sales.price.mask(sales.index == 100)), late, closed]).to_csv("sales.csv", index=False)
    assert (
        'not the new series "late"'
        in run(command, "train model=auto data.path=sales.csv data.series=shop out=run").said
    )
    first = pd.read_csv("run/backtest.csv", parse_dates=["month"]).query("origin == 1 and shop == 'south'")
    assert first.steps_ahead.tolist() == [1, 2, 3, 4, 5, 6] and first.month.tolist() == MONTHS[-11:-5].tolist()
    assert not run(
        command, "train model=auto data.path=sales.csv data.series=shop data.ignore=price split=none out=plain"
    ).status
    assert '"closed" ended before the others' in run(command, "predict run=plain horizon=2 out=next").said


def test_a_forecast_with_a_covariate_is_validated_on_its_latest_rows(command, sales, no_figures):
    sales[::2].drop(columns="shop").to_csv("one.csv", index=False)
    assert "the latest by month" in run(command, "train model=forecast data.path=one.csv out=run").said
