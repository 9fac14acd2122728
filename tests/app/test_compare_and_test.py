import json
from pathlib import Path

import numpy as np
import pytest

from torchmlpr import load

TABLE = "data.path=table.csv"


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_compare_ranks_variants_and_rivals_and_outlives_a_failure(command):
    models = (
        "models=[linear, gp(kernel=rbf+linear), Ridge(alpha=2), linear(basis=polynomial(3)), gp(kernel=rbf(dims=[9]))]"
    )
    outcome = command("compare", TABLE, models, "split.folds=3", "metric=rmse", "out=run")
    assert (outcome.status, outcome.err) == (0, "")
    result, page = read("run/metrics.json"), Path("run/report.html").read_text(encoding="utf-8")
    assert result["ranking"][:2] == ["gp(kernel=rbf+linear)", "linear(basis=polynomial(3))"]
    assert list(result["failures"]) == ["gp(kernel=rbf(dims=[9]))"]
    assert result["verdict"] in outcome.out
    assert result["verdict"] in page
    assert Path("run/figures/paired_differences.png").is_file()


def test_a_linear_run_has_its_weights_and_figures(command):
    assert command("train", TABLE, "model=linear", "model.basis=polynomial(2)", "out=run").err == ""
    assert [weight["name"] for weight in read("run/metrics.json")["weights"]][2:6] == [
        "dose^2",
        "dose*day",
        "day^2",
        "site=north",
    ]
    assert len(list(Path("run/figures").iterdir())) == 5
    assert command("predict", "run=run", TABLE).status == 0


@pytest.mark.usefixtures("no_figures")
class TestQuickly:
    def test_train_warns_when_a_baseline_wins(self, command):
        assert "loses to the linear baseline" in command("train", TABLE, "model.kernel=rbf(dims=[dose])").out
        assert "loses to" not in command("train", TABLE).said

    @pytest.mark.parametrize("split", [["split=random"], ["split=time"], ["split=group", "split.column=day"]])
    def test_the_sealed_rows_are_unseen_and_scored_by_test(self, command, table, split):
        command("train", TABLE, *split, "split.test=0.25", "out=run")
        model = load("run/model.safetensors")
        sealed = table[~table.growth.isin(model.y.tolist())]
        assert len(sealed) == pytest.approx(30, abs=2)
        assert "first look" in command("test", "run=run", "out=run").out
        scores = read("run/test.json")["test"]["growth"]
        assert scores["model"]["mae"]["value"] == pytest.approx(
            np.abs(model.predict(sealed).mean.numpy() - sealed.growth).mean()
        )
        assert scores["mean baseline"]["mae"]["value"] == pytest.approx(
            (model.y.mean().item() - sealed.growth).abs().mean()
        )
        assert ("last-value baseline" in scores) == (split == ["split=time"])

    def test_looks_are_counted_by_content_across_models_seeds_files_and_sweeps(self, command, table):
        table[::-1].iloc[:, ::-1].to_csv("resaved.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
        sealing = ("data.target=growth", "split.test=0.2", "model=linear")
        command("train", TABLE, *sealing, "out=runs/a")
        command("train", "-m", "data.path=resaved.csv", *sealing, "seed=1,2", "data.ignore=site", "out=runs/sweep")
        command("train", TABLE, *sealing, "split.test_seed=1", "out=runs/other")
        said = [command("test", f"run=runs/{run}").out for run in ("a", "sweep/0", "other", "sweep/1")]
        assert ["first look" in text for text in said] == [True, False, True, False]
        assert "looked at 3 times" in said[-1]
        assert "flatters" in said[-1]

    def test_a_run_without_a_sealed_set_says_how_to_make_one(self, command):
        assert command("train", TABLE, "split.test=0.2", "model.kernel=rbf(dims=[nope])", "out=run").status == 1
        command("train", TABLE, "model=linear", "out=run")
        assert "split.test=0.2" in command("test", "run=run").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", TABLE, "metric=rsme"], 'no metric "rsme"'),
        (["compare", TABLE, "models=[gp,liner]"], 'Did you mean "linear"'),
        (["compare", TABLE, "models=[gp(kernal=rbf)]"], 'Did you mean "kernel"'),
        (["compare", TABLE, "split=group", "split.column=site"], "5 folds need at least 5 groups"),
        (["compare", TABLE, "split=none"], "split=none"),
        (["train", TABLE, "split.test=0.001"], "too few"),
        (["test", "run=absent"], "not a folder that train wrote"),
    ],
)
def test_bad_input_ends_in_one_plain_line(command, arguments, cause):
    outcome = command(*arguments)
    assert (outcome.status, len(outcome.err.splitlines())) == (1, 1)
    assert cause in outcome.err


def test_the_test_has_a_page_of_its_own(command, no_figures):
    command("train", "data.path=table.csv", "model=linear", "split.test=0.2", "out=run")
    report = Path("run/report.html").read_bytes()
    assert "BayesLinear" in command("test", "run=run", "out=run").out
    assert "first look" in Path("run/test.html").read_text(encoding="utf-8")
    assert Path("run/figures/test_calibration.png").is_file()
    assert Path("run/report.html").read_bytes() == report
