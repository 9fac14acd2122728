"""The commands with model=auto."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchmlpr


@pytest.fixture
def visits(command, rng):
    """Fifteen patients with four visits each, and some doses left empty."""
    table = pd.DataFrame({"patient": np.repeat(np.arange(101, 116), 4), "dose": rng.uniform(0, 3, 60).round(2)})
    f = table.dose + np.repeat(rng.standard_normal(15), 4)
    table["week"], table["level"] = np.tile(np.arange(4), 15), (f + 0.1 * rng.standard_normal(60)).round(3)
    table["better"], table["falls"] = (f > 1.5).astype(int), rng.poisson((1 + table.week) * np.exp(f / 2))
    table["grade"], table["weeks"] = np.array(["poor", "fair", "good"])[np.searchsorted([1, 2], f)], 1 + table.week
    table.loc[::11, "dose"] = np.nan
    table.to_csv("visits.csv", index=False)
    return table


def run(command, name, settings):
    return command(name, "data.path=visits.csv", "data.features=[dose,week]", "out=run", *settings.split())


def test_groups_and_empty_cells_go_through_train_predict_and_test(command, visits):
    said = run(command, "train", "model=auto data.target=level data.group=patient split.test=0.2").said
    assert 'AutoRegressor, because "level" holds numbers' in said and "whole groups of patient" in said
    assert "median" not in said and "could not be made" not in said
    assert {"effects.png", "calibration.png"} <= {each.name for each in Path("run/figures").iterdir()}
    assert sum(json.loads(Path("run/metrics.json").read_bytes())["member_weights"].values()) == pytest.approx(1)
    known = int(torchmlpr.load("run/model.safetensors").x.patient[0])
    Path("new.csv").write_text(f"patient,dose,week\n{known},1.5,1\n{known},,1\n999,1.5,1\n")
    assert "Warning" not in command("predict", "run=run", "data.path=new.csv", "out=run").said
    usual, without_dose, new_patient = pd.read_csv("run/predictions.csv").level_std
    assert without_dose > 2 * usual and new_patient > 2 * usual
    Path("new.csv").write_text("dose,week\n1.5,1\n")
    assert "one of a new unit" in command("predict", "run=run", "data.path=new.csv", "out=run").said
    assert pd.read_csv("run/predictions.csv").level_std[0] == pytest.approx(new_patient)
    assert "Test on 12 sealed rows" in command("test", "run=run").said


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("data.target=grade", 'AutoClassifier, because "grade" holds labels'),
        ("data.target=grade model.order=[poor,fair,good]", 'ordered classes "poor", "fair", "good"'),
        ("data.target=better", 'AutoClassifier, because "better" has only two values'),
        ("data.target=weeks", "If they stand for classes, set data.categories=weeks."),
        ("data.target=falls data.exposure=weeks", "negative binomial"),
        ("data.target=level model.groups=patient split=random", '"patient" has 15 units'),
        ("data.target=level data.group=patient split=none", "leave-one-out scores"),
    ],
)
def test_it_says_which_model_it_chose_and_why(settings, expected, command, visits, no_figures):
    assert expected in run(command, "train", f"model=auto trainer.max_steps=1 {settings}").said


def test_another_model_is_validated_on_whole_groups_and_says_what_it_lacks(command, visits, no_figures):
    said = run(command, "train", "data.target=level data.group=patient").said
    assert "whole groups of patient" in said and "model=auto does" in said and "from 2 columns" in said


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ("data.target=level data.group=patient models=[auto,linear]", "nlpd"),
        ("data.target=better models=[auto]", "log_loss"),
    ],
)
def test_it_takes_part_in_a_comparison(settings, metric, command, visits):
    said = run(command, "compare", f"split.folds=2 trainer.max_steps=1 {settings}").said
    found = json.loads(Path("run/metrics.json").read_bytes())
    assert found["metric"] == metric and "auto" in found["ranking"] and not found["failures"]
    assert 'not filled for "auto"' in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.target=level data.group=level", "cannot also name the groups"),
        ("data.target=level data.group=patent", 'Did you mean "patient"'),
        ("data.target=level data.group=[patient,week]", "takes one column"),
        ("data.target=[level,falls]", "predicts one target"),
    ],
)
def test_bad_settings_are_named(settings, message, command, visits):
    outcome = run(command, "train", f"model=auto {settings}")
    assert outcome.status and message in outcome.err


def test_the_help_and_the_plain_gps_hints_lead_to_it(command, visits, no_figures):
    assert "model=auto" in command("--help").said
    assert "use model=auto" in run(command, "train", "data.target=falls").said
