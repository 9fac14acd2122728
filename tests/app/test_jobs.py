"""Forecasts, maps, spectra and skewed targets, each in one command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from torchmlpr import load
from torchmlpr.data.steps import following


def notes(run="run"):
    return {note["kind"] for note in json.loads(Path(run, "metrics.json").read_text(encoding="utf-8"))["notes"]}


@pytest.mark.parametrize("step", ["MS", "ME", "QS", "YE", "B", "D", "W", "28D", "15min"])
def test_a_series_goes_on_as_it_went(step):
    times = pd.Series(pd.date_range("2019-12-01", periods=45, freq=step))
    assert following(times[:30].drop(7).sample(frac=1, random_state=0), 15).tolist() == times[30:].tolist()


def test_years_written_with_few_digits_go_on_in_twelfths():
    years = pd.Series(1990 + np.arange(72) / 12)
    assert following(years[:48].round(2), 24).to_numpy() == pytest.approx(years[48:].to_numpy(), abs=0.01)


def test_a_lone_date_is_forecast_with_its_season(command, rng, no_figures):
    months = pd.date_range("2015-01-01", periods=72, freq="MS")
    sales = 50 + np.arange(72) / 3 + 10 * np.sin(np.arange(72) * np.pi / 6)
    pd.DataFrame({"month": months, "sales": sales + rng.standard_normal(72)})[:60].to_csv("sales.csv", index=False)
    outcome = command("train", "data.path=sales.csv", "out=run")
    assert all(text in outcome.out for text in ("the latest by month", "seasonal baseline", "repeats every 365"))
    assert command("predict", "run=run", "horizon=12", "out=next").err == ""
    found = pd.read_csv("next/predictions.csv", parse_dates=["month"])
    assert found.month.tolist() == months[60:].tolist()
    assert found.sales_mean.to_numpy() == pytest.approx(sales[60:], abs=2)
    assert Path("next/figures/forecast.png").is_file()


def test_what_is_set_is_not_overruled_and_numbers_can_be_the_time(command, rng, no_figures):
    pd.DataFrame({"y": rng.standard_normal(40).cumsum(), "index": np.arange(40)}).to_csv("walk.csv", index=False)
    outcome = command("train", "data.path=walk.csv", "data.time=index", "model.kernel=matern12", "out=run")
    assert "the latest by index" in outcome.out
    assert load("run/model.safetensors").search is None
    command("predict", "run=run", "horizon=3", "out=next")
    assert pd.read_csv("next/predictions.csv")["index"].tolist() == [40, 41, 42]
    assert "at random" in command("train", "data.path=walk.csv", "data.time=index", "model=linear", "split=random").out


def test_a_map_flags_the_hole_inside_its_range(command, rng):
    x = rng.uniform(0, 10, (300, 2))
    x = x[np.hypot(*(x - 5).T) > 3]
    zinc = np.sin(x[:, 0]) + np.cos(x[:, 1]) + 0.05 * rng.standard_normal(len(x))
    pd.DataFrame({"east": x[:, 0], "north": x[:, 1], "zinc": zinc}).to_csv("soil.csv", index=False)
    outcome = command("train", "data.path=soil.csv", "split=blocks", "out=run")
    assert (outcome.err, "whole blocks of east and north" in outcome.out) == ("", True)
    assert Path("run/figures/maps.png").is_file()
    assert "far from all training rows" in command("predict", "run=run", "grid=21", "out=grid").out
    grid, far = pd.read_csv("grid/predictions.csv"), pd.read_csv("grid/extrapolated.csv")
    assert (len(grid), grid.east.min(), grid.north.max()) == (
        441,
        pytest.approx(x[:, 0].min()),
        pytest.approx(x[:, 1].max()),
    )
    assert np.hypot(far.east - 5, far.north - 5).min() < 0.3
    assert len(far) < 0.3 * len(grid)
    inside = command("predict", "run=run", "data.path=soil.csv", "out=inside")
    assert (inside.status, "far" in inside.out) == (0, False)
    assert len(pd.read_csv("inside/predictions.csv")) == len(x)


def test_a_log_is_suggested_and_then_gives_a_median(command, rng, no_figures):
    x = rng.uniform(0, 4, 300)
    pd.DataFrame({"x": x, "cost": np.exp(x + 0.3 * rng.standard_normal(300))}).to_csv("cost.csv", index=False)
    assert "model.target_transform=log" in command("train", "data.path=cost.csv").out
    assert "Try" not in command("train", "data.path=cost.csv", "model.target_transform=log", "out=run").said
    command("predict", "run=run", "grid=5", "out=new")
    found = pd.read_csv("new/predictions.csv")
    assert found.cost_median.to_numpy() == pytest.approx(np.sqrt(found.cost_lower * found.cost_upper))
    assert (found.cost_median < found.cost_mean).all()


def test_a_projection_is_suggested_for_collinear_columns_and_a_leak_is_named(command, rng, table, no_figures):
    z = rng.standard_normal((60, 2))
    frame = pd.DataFrame(z @ rng.standard_normal((2, 16)) + 0.01 * rng.standard_normal((60, 16))).add_prefix("x_")
    frame.assign(fat=np.tanh(z[:, 0]) + z[:, 1] ** 2).to_csv("meat.csv", index=False)
    command("train", "data.path=meat.csv", "out=run")
    assert "collinear" in notes()
    assert "as 2 principal components" in command("train", "data.path=meat.csv", "model.projection=2", "out=pca").out
    assert not {"collinear", "leak"} & notes("pca")
    table.assign(inches=table.growth / 2.54).to_csv("leak.csv", index=False)
    assert '"inches" all but equals' in command("train", "data.path=leak.csv", "data.target=growth", "model=linear").out
    command("train", "data.path=table.csv", "out=plain")
    assert not {"collinear", "leak", "try_log"} & notes("plain")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("predict run=run horizon=3", "needs a regression on one input"),
        ("predict run=run grid=0", "grid must be a whole number"),
        ("predict run=run grid=3 horizon=3", "one of"),
        ("train data.path=table.csv data.time=site", "dates or numbers"),
        ("train data.path=table.csv split=blocks split.columns=[site]", 'number in every row of column "site"'),
        ("train data.path=table.csv model.projection=pca(9)", "span only 2"),
        ("train data.path=table.csv model.projection=pls", "no projection"),
    ],
)
def test_what_cannot_be_done_is_explained(arguments, cause, command, no_figures):
    if "run=" in arguments:
        command("train", "data.path=table.csv", "model=linear", "out=run")
    outcome = command(*arguments.split())
    assert (outcome.status, cause in outcome.err) == (1, True)


def test_fractional_years_are_a_time_and_growing_swings_suggest_a_log(command, rng, no_figures):
    years = 1990 + np.arange(72) / 12
    sales = np.exp((years - 1990) / 2 + 0.3 * np.sin(2 * np.pi * years) + 0.03 * rng.standard_normal(72))
    pd.DataFrame({"time": years, "sales": sales}).to_csv("s.csv", index=False)
    assert "the latest by time" in command("train", "data.path=s.csv", "model.kernel=matern", "out=run").out
    assert "try_log" in notes()
    command("predict", "run=run", "horizon=2", "out=next")
    assert pd.read_csv("next/predictions.csv").time.tolist() == [1996, 1996.083333]


def test_names_that_hardly_repeat_are_no_input_and_formulas_are_said_to_be_disarmed(command, table, no_figures):
    table.insert(0, "name", [f"=plant {min(row, 110)}" for row in range(120)])
    table.to_csv("named.csv", index=False)
    assert "name (nearly an identifier)" in command("train", "data.path=named.csv", "model=linear", "out=run").out
    assert "has an apostrophe before it" in command("predict", "run=run", "data.path=named.csv").out
