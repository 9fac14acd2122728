import json
import subprocess
import sys
from pathlib import Path

import markupsafe
import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchmlpr import FitWarning, load
from torchmlpr.app.cli import config_folder
from torchmlpr.callbacks import TensorBoard

TABLE = "data.path=table.csv"


def metrics(run="run"):
    return json.loads(Path(run, "metrics.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("option", sorted(config_folder().glob("*/*.yaml")), ids=lambda path: path.stem)
def test_every_config_composes(option):
    group = option.parent.name
    with initialize_config_dir(str(config_folder()), version_base="1.3"):
        config = compose("study" if group == "study" else "train", [f"{group}={option.stem}"], return_hydra_config=True)
    assert config.hydra.runtime.choices[group] == option.stem


def test_the_co2_experiment_finds_the_year_and_forecasts(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "train.py"
    subprocess.run([sys.executable, script, "experiment=co2"], cwd=tmp_path, check=True, capture_output=True)
    (run,) = (tmp_path / "runs").iterdir()
    scores = metrics(run)["validation"]["co2"]
    assert scores["gp"]["rmse"]["value"] < scores["mean baseline"]["rmse"]["value"] / 5
    assert load(run / "model.safetensors").kernel[1][1].period.item() == pytest.approx(365.25, abs=0.5)
    assert {path.stem for path in run.glob("figures/*")} == {
        "validation",
        "fit",
        "components",
        "residuals",
        "calibration",
    }
    assert (run / ".hydra" / "config.yaml").is_file()


def test_train_then_predict_on_a_table_with_gaps(command, table):
    table.loc[[3, 4], "dose"], table.loc[5, "growth"], table.loc[6, "site"], table.loc[7, "day"] = (
        np.nan,
        np.nan,
        None,
        pd.NaT,
    )
    table.insert(0, "plot", [f"P{row}" for row in range(120)])
    table.to_csv("table.csv")
    trained = command("train", TABLE, "out=run")
    assert (trained.status, trained.err) == (0, "")
    for said in (
        "119 rows used, 1 left out",
        "2 in dose, 1 in day",
        "plot (an identifier)",
        "column1 (row numbers)",
        "mean baseline",
    ):
        assert said in trained.out
    assert metrics()["rows"] == 119
    assert Path("run/report.html").read_text(encoding="utf-8").count("data:image/png") == 5
    assert "_hparams_/session_start_info" in EventAccumulator("run").Reload().summary_metadata

    table[::-1].iloc[:, ::-1].to_csv("new.csv", index=False)
    assert "2 in dose" in command("predict", "run=run", "data.path=new.csv", "out=new").out
    written = pd.read_csv("new/predictions.csv")
    assert list(written.columns) == [*table.columns[::-1], "growth_mean", "growth_std", "growth_lower", "growth_upper"]
    assert written["plot"].tolist() == table["plot"][::-1].tolist()
    expected = load("run/model.safetensors").predict(table[::-1][:100])
    np.testing.assert_allclose(written.iloc[:100, -4:].T, [expected.mean, expected.stddev, *expected.interval()])
    assert written.growth_mean.notna().all()


@pytest.mark.usefixtures("no_figures")
class TestQuickly:
    def test_a_time_split_scores_the_latest_rows_against_the_earlier_mean(self, command, table):
        table["day"] = pd.date_range("2020-01-01", periods=120)[::-1]
        table.to_csv("table.csv", index=False)
        command("train", TABLE, "split=time", "out=run")
        expected = np.sqrt(np.mean((table.growth[:24] - table.growth[24:].mean()) ** 2))
        assert metrics()["validation"]["growth"]["mean baseline"]["rmse"]["value"] == pytest.approx(expected)

    @pytest.mark.parametrize(
        ("arguments", "said"),
        [
            (["split=group", "split.column=site"], "whole groups of site"),
            (["split=none"], "leave-one-out"),
            (["data.target=[growth,dose]"], "output_scale[dose]"),
            (["model.target_transform=log", "model.mean=linear"], "log(growth)"),
            (["data.y_variance=dose", "data.ignore=day"], "dose (it holds known variances), day (ignored)"),
            (
                ["model.kernel=(rbf+linear)*matern(nu=1.5, dims=[dose])", "model.noise_variance=fixed(0.01)"],
                "0.01  (held)",
            ),
            (["trainer=lbfgs", "trainer.restarts=1"], "LBFGS"),
        ],
    )
    def test_options(self, command, arguments, said):
        outcome = command("train", TABLE, *arguments)
        assert (outcome.status, outcome.err) == (0, "")
        assert said in outcome.out

    @pytest.mark.parametrize("name", ["CO2 (ppm)", "Größe", "2020", "a,b", "${oc.env:HOME}", "it's \\", "<b>=x"])
    def test_any_name_needs_only_the_shells_quoting(self, command, table, name):
        table.rename(columns={"growth": name}).to_csv(f"{name}.csv", index=False)
        assert command("train", f"data.path={name}.csv", f"data.target={name}", "out=run").status == 0
        assert list(metrics()["validation"]) == [name]
        assert "<b>=x" not in Path("run/report.html").read_text(encoding="utf-8")

    def test_a_sweep_goes_on_past_a_bad_job(self, command):
        outcome = command("train", "-m", TABLE, "model.kernel=rbf(ard=False, variance=1),nope,linear", "out=sweep")
        assert outcome.status == 1
        assert [metrics(f"sweep/{job}")["kernel"].split("(")[0] for job in (0, 2)] == ["rbf", "linear"]

    def test_ctrl_c_saves_the_best_model_so_far(self, command, monkeypatch):
        def interrupt(self, state):
            if state.step == 2:
                raise KeyboardInterrupt

        monkeypatch.setattr(TensorBoard, "on_step", interrupt)
        assert command("train", TABLE, "out=run").status == 130
        model = load("run/model.safetensors")
        assert (model.fit_result.interrupted, model.fit_result.steps, len(model.y)) == (True, 2, 120)

    def test_nothing_is_overwritten(self, command):
        command("train", TABLE, "out=run")
        before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
        assert "already holds" in command("train", TABLE, "out=run", "seed=1").err
        assert command("predict", "run=run", TABLE, "out=run").status == 0
        assert "overwritten" in command("predict", "run=run", "data.path=run/predictions.csv", "out=run").err
        assert all(path.read_bytes() == content for path, content in before.items())

    def test_predict_reads_dates_as_train_did_and_writes_no_formulas(self, command, table):
        table.to_csv("table.csv", index=False, date_format="%d/%m/%Y")
        command("train", TABLE, "out=run")
        Path("new.csv").write_text("dose,day,site,=remark\n-1.5,01/04/2021,east,=1+1\n")
        assert '"east"' in command("predict", "run=run", "data.path=new.csv", "out=new").out
        written = pd.read_csv("new/predictions.csv")
        with pytest.warns(FitWarning):
            expected = load("run/model.safetensors").predict(written.assign(day="2021-04-01"))
        assert written.growth_mean[0] == pytest.approx(expected.mean.item(), rel=1e-12)
        assert written.iloc[0, :4].to_dict() == {"dose": -1.5, "day": "01/04/2021", "site": "east", "'=remark": "'=1+1"}

    def test_known_variances_are_no_target_and_follow_to_predict(self, command, table):
        table.assign(variance=0.5).to_csv("known.csv", index=False)
        assert "Target: growth" in command("train", "data.path=known.csv", "data.y_variance=variance", "out=run").out
        command("predict", "run=run", "data.path=known.csv", "out=with")
        assert "these intervals have none" in command("predict", "run=run", TABLE, "out=without").out
        known, plain = (pd.read_csv(f"{out}/predictions.csv").growth_std for out in ("with", "without"))
        np.testing.assert_allclose(known**2 - plain**2, 0.5)

    def test_leave_one_out_scores_the_baseline_fairly_too(self, command, table):
        command("train", TABLE, "split=none", "out=run")
        errors = table.growth - (table.growth.sum() - table.growth) / 119
        assert metrics()["leave_one_out"]["growth"]["mean baseline"]["mae"]["value"] == pytest.approx(
            errors.abs().mean()
        )

    def test_a_failed_report_keeps_the_model(self, command, monkeypatch):
        monkeypatch.setattr("torchmlpr.app.report._figures", lambda *_: 1 / 0)
        assert "report could not be made" in command("train", TABLE, "out=run").err
        assert len(load("run/model.safetensors").y) == 120


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trian"], 'Did you mean "train"'),
        (["train"], "data.path="),
        (["train", "data.path=absent.csv"], "No such file"),
        (["train", TABLE, "data.target=groth"], 'Did you mean "growth"'),
        (["train", TABLE, "data.targt=growth"], 'Did you mean "target"'),
        (["train", TABLE, "data.target=site"], "holds text"),
        (["train", TABLE, "model=gpp"], 'Did you mean "gp"'),
        (["train", TABLE, "model.kernel=rbf+"], "cannot be read"),
        (["train", TABLE, "split=group"], "split.column"),
        (["train", TABLE, "split.validation=20"], "between 0 and 1"),
        (["train", TABLE, "device=tpu"], "device"),
        (["train", TABLE, "out=table.csv/run"], "cannot be used"),
        (["train", TABLE, "split=0.2"], "split.validation"),
        (["train", TABLE, "target=growth"], "data.target"),
        (["train", TABLE, "model=gp,linear"], "add -m"),
        (["compare", TABLE, "model=linear"], "models=["),
        (["compare", TABLE, "models=linear,gp"], "brackets"),
        (["train", "table.csv"], "key=value"),
        (["predict", "run=absent", TABLE], "no file"),
    ],
)
def test_bad_input_ends_in_one_plain_line(command, arguments, cause):
    outcome = command(*arguments)
    assert outcome.status == 1
    assert cause in outcome.err
    assert len(outcome.err.splitlines()) == 1


NAMES = ["CO2 (ppm)", "Größe", "2020", "a,b", "${oc.env:HOME}", "$x^$ <script>", "=cmd()", "it's", "[mm]", "a*"]


@pytest.mark.parametrize("name", NAMES)
def test_any_column_name_is_plain_text_everywhere(name, command, table, no_figures):
    table.rename(columns={"growth": name}).assign(site="@" + table.site).to_csv("a, b (1).csv", index=False)
    outcome = command("train", "data.path=a, b (1).csv", f"data.target={name}", "model=linear", "out=my run")
    assert (outcome.status, outcome.err) == (0, "")
    assert f"A model of {markupsafe.escape(name)}" in Path("my run/report.html").read_text(encoding="utf-8")
    assert command("predict", "run=my run", "data.path=a, b (1).csv", "out=new").status == 0
    written = pd.read_csv("new/predictions.csv")
    assert written.columns[-4] == "'" * name.startswith("=") + f"{name}_mean"
    assert written.site.str.startswith("'@").all()


def test_predict_flags_what_training_did_not_cover_and_reads_dates_as_train_did(command, table, no_figures):
    table.assign(day=table.day.dt.strftime("%d/%m/%Y")).to_excel("table.xlsx", index=False)
    assert command("train", "data.path=table.xlsx", "model=linear", "out=run").status == 0
    Path("new.csv").write_text("DOSE;Day;site\n1,5;03/04/2021;NORTH\n2500;04/04/2021;moon\n")
    outcome = command("predict", "run=run", "data.path=new.csv", "out=new")
    assert '"dose" is far outside its training range' in outcome.out
    assert "2500 in row 3" in outcome.out
    assert 'has not seen: "moon".' in outcome.out
    expected = load("run/model.safetensors").predict(
        pd.DataFrame({"dose": [1.5], "day": [pd.Timestamp("2021-04-03")], "site": ["north"]})
    )
    assert pd.read_csv("new/predictions.csv").growth_mean[0] == pytest.approx(expected.mean.item())


def test_a_file_without_a_header_trains_and_predicts(command, table, no_figures):
    table.to_csv("bare.txt.gz", sep=" ", header=False, index=False)
    outcome = command("train", "data.path=bare.txt.gz", "model=linear", "out=run")
    assert "Target: column4" in outcome.out
    assert "data.header=true" in outcome.out
    table.iloc[:1, :3].to_csv("one.csv", header=False, index=False)
    assert command("predict", "run=run", "data.path=one.csv", "out=new").status == 0
    assert pd.read_csv("new/predictions.csv").column4_mean[0] == pytest.approx(table.growth[0], abs=1.5)


def test_patterns_pick_columns(command, table, no_figures):
    outcome = command("train", "data.path=table.csv", "data.features=D*", "data.ignore=*y", "model=linear")
    assert "Inputs: dose (number)\n" in outcome.out
    assert 'No column matches "z*"' in command("train", "data.path=table.csv", "data.features=z*").err


def test_predict_trusts_trainings_decimal_comma_only_in_a_like_file_and_knows_its_levels(command, table, no_figures):
    table["site"] = table.site.map({"north": "NA", "south": "EU", "west": "AS"})
    table[["dose", "site", "growth"]].sample(frac=1, random_state=0).to_csv("de.csv", sep=";", decimal=",")
    assert "column1 (row numbers)" in command("train", "data.path=de.csv", "model=linear", "out=run").out
    Path("new.csv").write_text("dose,site\n1.125,NA\n")
    assert "data.decimal" in command("predict", "run=run", "data.path=new.csv").err
    assert "Warning" not in command("predict", "run=run", "data.path=new.csv", "data.decimal=point", "out=new").said
    expected = load("run/model.safetensors").predict(pd.DataFrame({"dose": [1.125], "site": pd.Categorical(["NA"])}))
    assert pd.read_csv("new/predictions.csv").growth_mean[0] == pytest.approx(expected.mean.item())
