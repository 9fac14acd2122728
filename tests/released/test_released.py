"""Programs written against a release keep working, and its files keep opening. Never rewrite those files."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import signatures
import stored

from torchmlpr import load
from torchmlpr.app import cli
from torchmlpr.callbacks import Callback, Checkpoint
from torchmlpr.models import saving

HERE = Path(__file__).parent
MODELS, FOLDERS = sorted(HERE.glob("format-*/*.safetensors")), sorted(HERE.glob("format-*"))


def test_no_released_name_argument_default_or_config_key_has_changed():
    assert signatures.broken(signatures.pinned(), signatures.current()) == []


def test_all_that_is_public_is_pinned():
    assert signatures.current() == signatures.pinned(), "Run python tests/released/record.py"


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        ("(x, y=None, *, level=0.95, more=1)", False),
        ("(x, y=None, level=0.95)", False),
        ("(y, x=None, *, level=0.95)", True),
        ("(x, *, y=None, level=0.95)", True),
        ("(x, y=None, *, level=0.9)", True),
        ("(x, y=None, *, level=0.95, more)", True),
        ("(x, y=None)", True),
        ("", True),
    ],
)
def test_what_counts_as_a_break(now, breaks):
    assert signatures.broken({"f": "(x, y=None, *, level=0.95)"}, {"f": now}) == ["f"] * breaks


def test_the_manual_lists_every_public_name():
    page = (HERE.parents[1] / "docs/api.md").read_text(encoding="utf-8")
    names = {name.split(".")[-1] for name in signatures.current() if name.startswith("torchmlpr")}
    assert {name for name in names if not any(f"{before}{name}" in page for before in "`.")} == set()


def test_the_manual_lists_every_config_key_of_the_commands():
    page, keys = (HERE.parents[1] / "docs/configuration.md").read_text(encoding="utf-8"), set()
    for file, _, key in (name.partition(":") for name in signatures.current()):
        group = Path(file).parent.name
        if key and group not in ("study", "experiment"):
            keys.add(key if group == "conf" else f"{group}.{key}")
    assert len(keys) > 50
    assert {key for key in keys if f"| `{key}` |" not in page} == set()


@pytest.mark.parametrize("file", MODELS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_stored_model_says_what_it_said(file, tmp_path):
    expected = json.loads(file.with_suffix(".json").read_bytes())
    (model := load(file, modules=stored.own_modules())).save(tmp_path / "again")
    for each in (model, load(tmp_path / "again", modules=stored.own_modules())):
        found = stored.answers(each)
        assert {key: found[key] for key in expected} == {k: pytest.approx(v, rel=1e-6) for k, v in expected.items()}
        assert each.summary().startswith(type(each).__name__)


def test_every_class_that_can_be_saved_is_stored_in_the_current_format():
    files = HERE.glob(f"format-{saving.FORMAT_VERSION}/*.safetensors")
    held = {type(module) for file in files for module in load(file, modules=stored.own_modules()).modules()}
    assert set(saving.CLASSES.values()) - held == set()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_run_predicts_and_its_ledger_counts_on(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    for command in ("predict run=run data.path=table.csv out=new", "test run=run out=new"):
        monkeypatch.setattr(sys, "argv", ["torchmlpr", *command.split()])
        cli.main()
    pd.testing.assert_frame_equal(pd.read_csv("new/predictions.csv"), pd.read_csv("run/predictions.csv"))
    then, now = (json.loads(Path(name, "test.json").read_bytes()) for name in ("run", "new"))
    assert (then["looks"], now["looks"]) == (1, 2)
    for name, scores in then["test"]["growth"].items():
        assert now["test"]["growth"][name]["nlpd"] == pytest.approx(scores["nlpd"])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_checkpoint_is_gone_on_from(folder, tmp_path):
    steps = []

    class Count(Callback):
        def on_step(self, state):
            steps.append(state.step)

    model = stored.checkpointed_fit([Checkpoint(shutil.copytree(folder / "checkpoint", tmp_path / "copy")), Count()])
    assert steps[0] == 6
    assert model.fit_result.loss == pytest.approx(stored.checkpointed_fit([]).fit_result.loss, abs=0.01)


@pytest.fixture
def version_1(tmp_path, monkeypatch):
    """Runs commands in a copy of the folder of format version 1. Its unfinished run was killed during the refit."""
    monkeypatch.chdir(folder := shutil.copytree(HERE / "format-1", tmp_path / "copy"))
    settings = Path("unfinished/checkpoints/settings.json")
    settings.write_text(settings.read_text().replace("FOLDER", folder.as_posix()))

    def command(line):
        monkeypatch.setattr(sys, "argv", ["torchmlpr", *line.split()])
        cli.main()

    return command


def test_an_unfinished_run_of_version_1_is_finished_around_the_users_files(version_1):
    Path("unfinished/checkpoints/my_net.pt").write_text("mine")
    version_1("train resume=unfinished")
    assert [file.name for file in Path("unfinished/checkpoints").iterdir()] == ["my_net.pt"]
    whole, resumed = (json.loads(Path(run, "metrics.json").read_bytes()) for run in ("run", "unfinished"))
    assert resumed["scores"] == pytest.approx(whole["scores"], rel=1e-4)


def test_an_unfinished_classifier_of_version_1_is_fitted_again_on_a_stratified_split(version_1, capsys):
    file = Path("unfinished/checkpoints/settings.json")
    stored, table = json.loads(file.read_bytes()), pd.read_csv("table.csv", sep=";", decimal=",")
    table.assign(growth=table.growth > table.growth.median()).to_csv("table.csv", index=False)
    stored["settings"]["model"] = {"name": "logistic"}
    file.write_text(json.dumps(stored))
    version_1("train resume=unfinished")
    assert "The fit starts again" in capsys.readouterr().out
    assert load("unfinished/model.safetensors").fit_result.converged


def test_in_a_folder_of_version_1_our_files_are_told_from_the_users(version_1, capsys):
    version_1("predict run=run data.path=table.csv out=run")
    assert capsys.readouterr().out.endswith("run: predictions.csv\n")
    Path("unfinished/predictions.csv").write_text("plot,guess\n1,2\n")
    with pytest.raises(SystemExit):
        version_1("predict run=run data.path=table.csv out=unfinished")
    assert "was not written by torchmlpr" in capsys.readouterr().err
    assert Path("unfinished/predictions.csv").read_text() == "plot,guess\n1,2\n"
