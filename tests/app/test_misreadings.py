"""Columns that may not mean what they seem to: the command line reads them rightly, or says what it assumed."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def train(command):
    """Fits a straight line to these columns, of which the last is the target."""

    def train(*settings, **columns):
        pd.DataFrame(columns).to_csv("own.csv", index=False)
        return command("train", "data.path=own.csv", "model=linear", *settings)

    return train


@pytest.fixture
def line(rng):
    x = rng.uniform(0, 10, 60).round(3)
    return x, (2 * x + rng.normal(0, 0.1, 60)).round(3)


def scores(run):
    return json.loads(Path(run, "metrics.json").read_text())["scores"]


@pytest.mark.parametrize(("column", "code"), [("x", -999), ("y", 9999), ("x", 99.9), ("y", 9.96921e36)])
def test_a_far_value_that_repeats_is_named_with_the_setting_for_it(column, code, train, line):
    columns = dict(zip("xy", line, strict=True))
    assert "data.missing" not in train(**columns).said
    columns[column][[3, 17, 40]] = code
    warning = next(each for each in train(**columns).said.splitlines() if "data.missing" in each)
    assert warning.startswith(f'Warning: Column "{column}" has {code} in 3 rows')
    assert "data.missing" not in train(shlex.split(warning)[-1], "out=run", **columns).said
    assert scores("run")["validation/rmse"] < 0.2


def test_a_code_is_found_among_few_values_and_marked_only_where_it_is_no_real_value(train, line, rng):
    answer, age = np.where(np.arange(60) % 9, rng.integers(0, 2, 60), 99), rng.integers(90, 101, 60)
    assert "data.missing='[answer=99]'" in train(answer=answer, age=age, y=line[1]).said
    assert ": 7 in answer\n" in train("data.missing=[answer=99]", answer=answer, age=age, y=line[1]).said


def test_a_long_tail_is_not_taken_for_a_code(train, line, rng):
    fare = np.append(np.exp(rng.normal(3, 0.8, 57)).round(2), [250, 250, 250])
    assert "data.missing" not in train(fare=fare, y=line[1]).said


def test_an_ingredient_that_is_often_left_out_is_not_taken_for_a_code(train, line, rng):
    ash = np.concatenate([np.zeros(33), np.full(3, 24.5), rng.uniform(80, 200, 24).round(1)])
    assert "data.missing" not in train(ash=ash, y=line[1]).said


def test_dates_in_an_unknown_format_are_not_called_identifiers(train, line):
    days = pd.date_range("2023-01-01", periods=60).strftime("%Y:%m:%d")
    assert "data.date_format=%Y:%m:%d" in train(day=days, x=line[0], y=line[1]).said


@pytest.mark.parametrize("order", [slice(None, None, -1), np.random.default_rng(1).permutation(40)])
def test_the_order_of_the_rows_of_a_series_changes_nothing(order, train, rng):
    week, level = np.arange(40), rng.normal(size=40).cumsum().round(3)
    train("out=ordered", week=week, level=level)
    assert "the latest by week" in train("out=other", week=week[order], level=level[order]).said
    assert scores("other") == pytest.approx(scores("ordered"))


def test_whole_numbers_that_may_be_labels_are_pointed_out(train, line, rng):
    x, y = line
    assert "data.ignore=trial" in train(trial=np.arange(101, 161), x=x, y=y).said
    assert "data.ignore=case" in train(x=x, case=rng.choice(10**6, 60, replace=False), y=y).said
    assert "data.categories=Rat" in train(Rat=np.repeat([7, 3, 12, 5, 9, 1], 10), x=x, y=y).said
    assert "whole numbers" not in train(rooms=rng.integers(1, 6, 60), x=x, y=y).said


def test_numbers_with_a_multiplier_are_not_called_identifiers(train, line):
    x, y = line
    said = train(views=[f"{value:.3f}M" for value in x], x=x, y=y).said
    assert "could not be read as numbers" in said
    assert "identifier" not in said


def test_longitudes_across_the_date_line_are_pointed_out_before_a_grid_is_used(train, command, rng):
    east, north = rng.uniform(172, 186, 40), rng.uniform(50, 60, 40)
    assert "cross 180°" not in train(lon=east, lat=north, y=north + east).said
    assert "cross 180°" in train("out=run", lon=(east + 180) % 360 - 180, lat=north, y=north + east).said
    assert "cross 180°" in command("predict", "run=run", "grid=3").said


def test_a_huge_cell_is_named_by_its_row_in_the_file(train, line):
    x, y = line
    y[10] = 3e170
    assert 'Column "y", row 12 is 3e+170' in train(x=x, y=y).err


@pytest.mark.parametrize(
    ("zone", "settings", "new", "warns"),
    [
        ("-05:00", [], "2023-01-10 12:00-05:00", False),
        ("-05:00", [], "2023-01-10 17:00Z", False),
        ("-05:00", [], "2023-01-10 12:00", True),
        ("", ["data.timezone=America/New_York"], "2023-01-10 12:00", False),
        ("", ["data.timezone=America/New_York"], "2023-01-10 18:00+01:00", False),
    ],
)
def test_new_times_are_on_the_clock_of_the_training_file(zone, settings, new, warns, train, command, rng):
    """The target is the hour on the file's own clock, so noon must give 12."""
    times, hours = [f"2023-01-10 {hour:02}:00{zone}" for hour in range(24)], np.arange(24) + rng.normal(0, 0.01, 24)
    assert train("out=run", *settings, time=times, hour=hours).status == 0
    Path("new.csv").write_text(f"time\n{new}\n")
    assert ("Warning" in command("predict", "run=run", "data.path=new.csv", "out=new").said) == warns
    assert pd.read_csv("new/predictions.csv").hour_mean[0] == pytest.approx(12, abs=0.05)


def test_advice_works_as_typed_and_holds_for_new_rows(command):
    rows = "".join(f"28/02/2024;{hour}.30.00;{hour}{'*' * (hour == 14)}\n" for hour in range(10, 22))
    Path("own.csv").write_text(f"Date;Time;level\n{rows}\nSource: own gauge\n")
    settings = ["data.path=own.csv", "model=linear", "out=run"]
    while (outcome := command("train", *settings)).status and len(settings) < 10:
        settings += shlex.split(outcome.err.rpartition("set ")[2].partition(" (")[0])
    assert "12 rows used" in outcome.said
    Path("new.csv").write_text("Date;Time\n28/02/2024;15.00.00\n")
    assert command("predict", "run=run", "data.path=new.csv", "out=new").status == 0
    assert pd.read_csv("new/predictions.csv").level_mean[0] == pytest.approx(14.5, abs=0.01)


def test_progress_goes_to_the_log_of_the_output_and_not_among_the_errors(command, progress_shown):
    outcome = command("train", "data.path=table.csv")
    assert " left" in outcome.said
    assert outcome.err == ""
