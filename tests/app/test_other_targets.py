"""The commands on counts, successes, times to an event and many classes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torchmlpr


@pytest.fixture
def trial(command, rng):
    dose, years = rng.uniform(0, 3, 80).round(2), rng.integers(2, 9, 80)
    days = np.exp(3 + dose + 0.3 * rng.standard_normal(80)).round()
    table = pd.DataFrame({"dose": dose, "years": years, "claims": rng.poisson(years * np.exp(dose - 1))})
    table["cured"], table["days"] = rng.binomial(years, 1 / (1 + np.exp(3 - 2 * dose))), days.clip(max=200)
    table["died"] = np.where(days <= 200, "TRUE", "FALSE")
    table["status"] = 1 + (days <= 200)
    table["grade"] = np.array(["poor", "fair", "good"])[np.searchsorted([1, 2], dose + rng.normal(0, 0.2, 80))]
    table.to_csv("trial.csv", index=False)
    return table


def train(command, settings):
    return command("train", "data.path=trial.csv", "data.features=dose", "out=run", *settings.split())


def scores(file, section, target):
    return json.loads(Path(file).read_bytes())[section][target]


def test_counts_are_trained_predicted_and_tested_with_their_exposure(command, trial):
    said = train(command, "data.target=claims data.exposure=years model.likelihood=poisson split.test=0.2").said
    assert "poisson likelihood with exposure" in said and "years (the exposure)" in said
    assert {"fit.png", "validation.png"} <= {each.name for each in Path("run/figures").iterdir()}
    assert "Warning" not in command("predict", "run=run", "data.path=trial.csv", "out=run").said
    found = pd.read_csv("run/predictions.csv")
    assert np.abs(np.log(found.claims_mean / trial.years) - trial.dose + 1).mean() < 0.15
    assert (found.claims_lower >= 0).all() and (found.claims_upper % 1 == 0).all()
    trial[["dose"]].to_csv("new.csv", index=False)
    assert "for one unit of exposure" in command("predict", "run=run", "data.path=new.csv", "out=unit").said
    assert pd.read_csv("unit/predictions.csv").claims_mean.to_numpy() == pytest.approx(found.claims_mean / trial.years)
    assert "median exposure" in command("predict", "run=run", "horizon=2", "out=later").said
    later = pd.read_csv("later/predictions.csv")
    assert (later.claims_mean / later.exposure).to_numpy() == pytest.approx(np.exp(later.dose - 1), rel=0.3)
    assert command("test", "run=run", "out=run").said
    nlpd = {name: row["nlpd"]["value"] for name, row in scores("run/test.json", "test", "claims").items()}
    assert (
        nlpd["model"] == pytest.approx(nlpd["linear baseline"], abs=0.1) and nlpd["model"] < nlpd["mean baseline"] - 1
    )


@pytest.mark.usefixtures("no_figures")
def test_successes_are_scored_by_leaving_one_out_and_have_a_logit(command, trial):
    assert train(command, "data.target=cured data.trials=years model=linear model.likelihood=binomial split=none").said
    found = scores("run/metrics.json", "leave_one_out", "cured")
    assert found["linear"]["nlpd"] == found["linear baseline"]["nlpd"] != found["mean baseline"]["nlpd"]
    assert command("predict", "run=run", "data.path=trial.csv", "out=run", "latent=true").said
    assert pd.read_csv("run/predictions.csv").logit_cured_mean.to_numpy() == pytest.approx(2 * trial.dose - 3, abs=0.7)


@pytest.mark.parametrize(("model", "choice"), [("gp", "log(days)"), ("linear", "gamma likelihood,")])
def test_times_to_an_event_are_predicted_beyond_the_end_of_the_study(command, trial, model, choice):
    said = train(command, f"data.target=days data.event=died model={model}").said
    assert f"{(trial.died == 'FALSE').sum()} censored rows" in said and choice in said
    assert torchmlpr.load("run/model.safetensors").predict([[2.8]]).median.item() == pytest.approx(np.exp(5.8), rel=0.3)


@pytest.mark.parametrize("settings", ["model=gp_classifier data.order=[poor,fair,good]", "model=logistic"])
def test_three_classes_get_a_confusion_matrix_and_a_reliability_plot(command, trial, settings):
    assert train(command, f"data.target=grade split.test=0.2 {settings}").said
    page = Path("run/report.html").read_text()
    assert "The confusion matrix" in page and "Calibration" in page
    assert command("predict", "run=run", "data.path=trial.csv", "out=run").said
    found = pd.read_csv("run/predictions.csv")
    assert (found.grade_predicted == trial.grade).mean() > 0.8
    assert found.filter(like="probability").columns[0].endswith("poor" if "order" in settings else "fair")
    assert command("test", "run=run", "out=run").said
    found = scores("run/test.json", "test", "grade")
    assert found["model"]["log_loss"]["value"] < 0.6 < 1 < found["base rate"]["log_loss"]["value"]


@pytest.mark.usefixtures("no_figures")
def test_the_plain_gp_names_the_key_and_compare_ranks_by_crps(command, trial):
    assert "Try model.likelihood=negative_binomial" in train(command, "data.target=claims").said
    settings = "data.path=trial.csv data.features=dose data.target=claims data.exposure=years split.folds=2"
    said = command("compare", *settings.split(), "models=[gp,gp(likelihood=poisson)]").said
    assert "CRPS behind best" in said and '"gp" cannot use exposure' in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.target=days model.likelihood=beta", 'row 2 of "days" is'),
        ("data.target=days data.trials=years model.likelihood=binomial", "no more successes than trials"),
        ("data.target=claims data.exposure=years", "Try model.likelihood=poisson"),
        ("data.target=claims data.exposure=cured model.likelihood=poisson", 'Column "cured", row'),
        ("data.target=claims data.exposure=claims model.likelihood=poisson", "cannot also be the exposure"),
        ("data.target=days data.event=grade", "needs 1 or true where the event was seen"),
        ("data.target=days data.event=status", "coded as in R"),
        ("data.target=days data.censored=years", 'Column "years", row 2 is'),
        ("data.target=days data.event=died data.censored=cured", "Set one of them"),
        ("data.target=grade model=gp_classifier data.order=[poor,good]", '"fair", which is not in the order'),
        ("data.target=grade model=gp_classifier data.exposure=years", "cannot be used with labels"),
        ("data.target=grade", "For classes, use model=logistic or model=gp_classifier"),
        ("data.target=days data.order=[a,b]", "Use model=gp_classifier"),
    ],
)
def test_bad_input_is_named(command, trial, settings, message):
    outcome = train(command, settings)
    assert outcome.status == 1 and message in outcome.err
