import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchmlpr import load


@pytest.fixture
def labelled(command, table):
    frame = table.assign(size=np.where(table.growth > 11.5, "<b>$tall$", "short")).drop(columns="growth")
    frame.loc[3, "dose"] = frame.loc[5, "size"] = None
    frame.to_csv("labelled.csv", index=False)
    return frame


def metrics(folder, name="metrics.json"):
    return json.loads(Path(folder, name).read_text(encoding="utf-8"))


def test_logistic_is_trained_tested_and_predicts(command, labelled):
    trained = command("train", "model=logistic", "data.path=labelled.csv", "split.test=0.2", "out=run")
    assert (trained.status, trained.err) == (0, "")
    assert "1 left out for lack of a target" in trained.out
    scores = metrics("run")["validation"]["size"]
    assert scores["logistic"]["log_loss"]["value"] < scores["base rate"]["log_loss"]["value"]
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "<b>$tall" not in page
    assert page.count("<img") == 4

    assert command("predict", "run=run", "data.path=labelled.csv", "out=new").status == 0
    assert command("test", "run=run", "out=look").status == 0
    sealed, tested = metrics("run", "sealed.json"), metrics("look", "test.json")["test"]["size"]["model"]
    predicted = pd.read_csv("new/predictions.csv").dropna(subset="size")
    assert set(predicted.size_predicted) == {"<b>$tall$", "short"}
    keys = set(zip(sealed["x"]["day"], sealed["x"]["dose"], strict=True))
    rows = predicted[
        [
            (day, "" if dose != dose else f"{dose:g}") in keys
            for day, dose in zip(predicted.day, predicted.dose, strict=True)
        ]
    ]
    truth, chances = rows["size"] == "short", rows.size_probability_short
    assert tested["log_loss"]["value"] == pytest.approx(log_loss(truth, chances))
    assert tested["brier"]["value"] == pytest.approx(brier_score_loss(truth, chances))
    assert tested["accuracy"]["value"] == pytest.approx(accuracy_score(truth, chances > 0.5))


def test_compare_ranks_classifiers_beside_the_base_rate(command, labelled):
    models = "models=[logistic,logistic(dims=[dose]),GaussianNB]"
    assert command("compare", "data.path=labelled.csv", models, "split.folds=2", "out=run").status == 0
    found = metrics("run")
    assert found["metric"] == "log_loss"
    assert found["ranking"].index("logistic") < found["ranking"].index("base rate")
    assert set(found["scores"]["GaussianNB"]) == {"log_loss", "brier", "accuracy"}


def test_occam_weighs_the_columns_of_a_class_target(command, labelled):
    outcome = command(
        "train", "model=occam", "data.path=labelled.csv", "data.ignore=day", "model.draws=2000", "out=run"
    )
    assert (outcome.status, outcome.err) == (0, "")
    found = metrics("run")
    assert set(found["evidence"]) == {"base rate", "dose alone", "site alone", "all columns"}
    assert found["best"] == load("run/model.safetensors").best == "all columns"
    board = EventAccumulator("run").Reload()
    running = board.Scalars("log_evidence/all columns")
    assert len(running) > 1
    assert running[-1].value == pytest.approx(found["evidence"]["all columns"]["log_evidence"])
    assert "evidence" in board.Tags()["images"]
    assert "most probable model, all columns" in command("predict", "run=run", "data.path=labelled.csv", "out=new").out
    assert pd.read_csv("new/predictions.csv").filter(like="_probability_").sum(axis=1).tolist() == pytest.approx(
        [1] * 120
    )
    assert "only weighs models" in command("test", "run=run").err


def test_occam_weighs_a_sample_of_a_numeric_target(command, monkeypatch):
    monkeypatch.setattr("torchmlpr.callbacks.tensorboard._image", lambda _: np.zeros((1, 1, 3)))
    x = np.linspace(0, 10, 90)
    pd.DataFrame({"x": x, "y": np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=90)}).to_csv("w.csv", index=False)
    settings = "model.max_rows=40", "model.method=laplace", "split.test=0.2"
    outcome = command("train", "model=occam", "data.path=w.csv", *settings, "out=run")
    assert "Sealed 18 rows" in outcome.out
    assert "a random 40 of these rows" in outcome.out
    table = metrics("run")["evidence"]
    assert table["smooth (rbf)"]["log_evidence"] > table["rough (matern12)"]["log_evidence"] + 3
    assert table["linear"]["probability"] < 1e-6


def test_the_report_has_the_kernel_search_and_the_seasonal_baseline(command, no_figures):
    days = np.arange(84)
    sales = 50 + 9 * np.sin(2 * np.pi * days / 7) + np.random.default_rng(0).normal(size=84)
    pd.DataFrame({"day": pd.date_range("2024-01-01", periods=84), "sales": sales}).to_csv("s.csv", index=False)
    assert command("train", "data.path=s.csv", "model.kernel=auto(max_fits=2)", "split=time", "out=run").status == 0
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "repeats every 7 days" in page
    assert "<td>matern(nu=2.5)</td>" in page
    assert metrics("run")["validation"]["sales"]["seasonal baseline"]["rmse"]["value"] == pytest.approx(2**0.5, rel=0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train model=logistic data.path=table.csv data.target=growth", "for a number, use a regressor"),
        ("train model=logistic data.path=labelled.csv model.prior_variance=[[1,2],[2,1]]", "not positive definite"),
        ("train model=occam data.path=labelled.csv model.method=smk", 'Did you mean "smc"?'),
        ("compare data.path=labelled.csv models=[logistic,gp]", "compare them apart"),
        ("compare data.path=labelled.csv models=[logistic] metric=rmse", "metric for classes"),
    ],
)
def test_bad_input_ends_with_one_line(command, labelled, arguments, message):
    outcome = command(*arguments.split())
    assert outcome.status == 1
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
