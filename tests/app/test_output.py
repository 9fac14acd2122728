"""No command deletes or replaces a file that it did not write, and none leaves old results among new ones."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from torchmlpr import load
from torchmlpr.app import output, supervised
from torchmlpr.app.output import Output

ROOT = Path(__file__).parents[2]
TABLE, LINEAR = "data.path=table.csv", "model=linear"
BESIDE = [
    "checkpoints/my_net.pt",
    "checkpoints/.download.partial",
    "checkpoints/interrupted.safetensors",
    ".hydra/config.yaml",
    "figures/paired_differences.png",
    "figures/test_calibration.png",
    "projector_config.pbtxt",
    "0/notes.txt",
]

pytestmark = pytest.mark.usefixtures("no_figures")


def plant(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(f"my own {name}")


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def first_training(tmp_path_factory):
    return tmp_path_factory.mktemp("first_training")


@pytest.fixture
def trained(command, first_training):
    """A finished run in "trained". It is made once, and then copied."""
    if not any(first_training.iterdir()):
        assert command("train", TABLE, LINEAR, "split.test=0.2", "out=trained").status == 0
        shutil.copytree(".", first_training, dirs_exist_ok=True)
    shutil.copytree(first_training, ".", dirs_exist_ok=True)


@pytest.fixture
def full_disk(monkeypatch):
    """Lets no file of the given name be written, until it is called with None."""
    write, refused = output.write_atomically, []

    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def write_unless_refused(path, content):
        with monkeypatch.context() as patch:
            if path.name == refused[-1]:
                patch.setattr(os, "fsync", fsync)
            write(path, content)

    monkeypatch.setattr(output, "write_atomically", write_unless_refused)
    return refused.append


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (f"train {TABLE} {LINEAR}", 0),
        (f"train {TABLE} model=ppca model.n_components=1", 0),
        (f"train -m {TABLE} {LINEAR} seed=0,1", 0),
        ("train data.path=typo.csv", 1),
        (f"train {TABLE} model.kernel=rbf(dims=[nope])", 1),
        (f"compare {TABLE} models=[linear]", 0),
        (f"predict run=trained {TABLE}", 0),
        ("test run=trained", 0),
        ("study study=normal", 0),
    ],
)
def test_the_users_files_stay_as_they_are(arguments, status, command, trained):
    plant("mine", *BESIDE)
    before = contents("mine")
    outcome = command(*arguments.split(), "out=mine")
    assert outcome.status == status, outcome.err
    assert before.items() <= contents("mine").items()


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (f"train {TABLE}", ".torchmlpr-train.json"),
        (f"train {TABLE}", "model.safetensors metrics.json reading.json sealed.json report.html figures .hydra"),
        (f"train {TABLE}", "checkpoints checkpoints/settings.json checkpoints/fit-0002.safetensors"),
        (f"train {TABLE} model=ppca", "latent.csv imputed_std.csv"),
        (f"train -m {TABLE} seed=0,1", "multirun.yaml sweep.csv"),
        (f"compare {TABLE}", "metrics.json report.html"),
        (f"predict run=trained {TABLE}", "predictions.csv extrapolated.csv"),
        ("test run=trained", "test.json test.html"),
        ("study study=normal", "results.json report.html"),
    ],
)
def test_a_file_that_is_in_the_way_is_named_before_any_work(arguments, names, command, trained):
    for number, name in enumerate(names.split()):
        plant(folder := f"mine{number}", name)
        before, outcome = contents(folder), command(*arguments.split(), f"out={folder}")
        assert (outcome.status, len(outcome.err.splitlines())) == (1, 1)
        assert str(Path(folder, name)) in outcome.err
        assert contents(folder) == before
    assert not Path("test-ledger").exists()


def test_a_link_and_a_result_that_the_user_edited_count_as_theirs(command, trained):
    command("predict", "run=trained", TABLE, "out=new")
    edited = Path("new/predictions.csv").read_bytes() + b"checked by me\n"
    Path("new/predictions.csv").write_bytes(edited)
    assert "has changed since" in command("predict", "run=trained", TABLE, "out=new").err
    assert Path("new/predictions.csv").read_bytes() == edited
    Path("linked").mkdir()
    Path("linked/predictions.csv").symlink_to("elsewhere.csv")
    assert "was not written by" in command("predict", "run=trained", TABLE, "out=linked").err


@pytest.mark.parametrize("out", ["out=", "out= ", "out=null"])
def test_an_empty_out_is_refused(out, command):
    assert "out= names no folder" in command("train", TABLE, out).err
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


def test_a_second_predict_says_what_it_replaces_and_leaves_nothing_stale(command, table):
    command("train", TABLE, "model=ppca", "model.n_components=1", "out=run")
    table.assign(dose=table.dose.mask(table.index < 5)).to_csv("gaps.csv", index=False)
    assert "Replaced" not in command("predict", "run=run", "data.path=gaps.csv", "out=new").said
    before = contents("new")
    assert command("predict", "run=run", "data.path=typo.csv", "out=new").status == 1
    assert contents("new") == before
    said = command("predict", "run=run", TABLE, "out=new").out
    assert "imputed.csv, imputed_std.csv, latent.csv" in said.partition("Replaced")[2]
    assert sorted(file.name for file in Path("new").glob("*.csv")) == ["latent.csv", "latent_std.csv"]
    assert "table.csv" in Path("new/.hydra/config.yaml").read_text()


def test_a_shorter_sweep_leaves_no_job_of_the_earlier_one(command, trained):
    assert command("predict", "-m", "run=trained", TABLE, "level=0.5,0.8,0.9", "out=new").status == 0
    plant("new", "2/notes.txt")
    assert "Replaced" in command("predict", "-m", "run=trained", TABLE, "level=0.6,0.7", "out=new").said
    assert sorted(file.parent.name for file in Path("new").glob("*/predictions.csv")) == ["0", "1"]
    assert Path("new/2/notes.txt").is_file()


def test_a_run_that_was_copied_without_its_hidden_files_can_be_resumed(command, full_disk):
    full_disk("metrics.json")
    assert command("train", TABLE, "split.test=0.2", "out=run").status == 1
    full_disk(None)
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".*"))
    assert command("train", "resume=copy").status == 0
    assert not Path("copy/checkpoints").exists()


def test_an_earlier_result_that_is_the_input_is_kept(command, table, trained):
    table.assign(dose=table.dose.mask(table.index < 5)).to_csv("gaps.csv", index=False)
    command("train", TABLE, "model=ppca", "model.n_components=1", "out=run")
    command("predict", "run=run", "data.path=gaps.csv", "out=new")
    assert command("predict", "run=trained", "data.path=new/imputed.csv", "out=new").status == 0
    assert sorted(file.name for file in Path("new").glob("*.csv")) == ["imputed.csv", "predictions.csv"]


def test_a_folder_takes_one_command_at_a_time_and_a_killed_one_frees_it(command):
    program = (
        "from pathlib import Path; from torchmlpr.core.files import locked\n"
        "with locked(Path('run'), wait=False): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as first:
        first.stdout.readline()
        for arguments in (["train", TABLE], ["train", "-m", TABLE, "seed=0,1"], ["compare", TABLE]):
            assert "Another command is writing" in command(*arguments, "out=run").err
        first.send_signal(signal.SIGKILL)
    assert command("train", TABLE, LINEAR, "out=run").status == 0


@pytest.mark.parametrize("name", ["model.safetensors", "metrics.json", "report.html"])
@pytest.mark.parametrize("model", ["gp", "ppca"])
def test_a_full_disk_is_one_message_and_the_run_can_be_finished(name, model, command, full_disk):
    full_disk(name)
    outcome = command("train", TABLE, f"model={model}", "data.features=[dose,day]", "out=run")
    assert (outcome.status, len(outcome.err.splitlines())) == (1, 1)
    assert f'{Path("run", name)}" cannot be written: No space left' in outcome.err
    assert "report.html there" not in outcome.out
    assert model != "gp" or Path("run/checkpoints/fit-0002.safetensors").is_file()
    full_disk(None)
    assert command("train", outcome.err.split()[-1]).status == 0
    assert load("run/model.safetensors").fit_result.converged
    assert Path("run/report.html").is_file()
    assert not Path("run/checkpoints").exists()
    assert Path("run/.hydra/config.yaml").is_file()
    assert not list(Path("run").glob("figures/*-2.png"))


def test_the_record_is_right_wherever_a_write_is_cut_off(tmp_path, monkeypatch):
    """A replacement is three writes: the record with both checksums, the file, and the record with the new one."""
    write = output.write_atomically
    for survived in range(3):
        with Output.open(folder := tmp_path / str(survived), "predict") as out:
            out.write("result.csv", b"old")
        allowed = iter(range(survived))
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(output, "write_atomically", lambda *given, allowed=allowed: (next(allowed), write(*given)))
            Output(folder, "predict").write("result.csv", b"new")
        assert (folder / "result.csv").read_bytes() == (b"new" if survived == 2 else b"old")
        assert Output(folder, "predict").owns("result.csv")


@pytest.mark.parametrize(
    ("name", "key", "arguments"),
    [
        ("sealed.json", "y", "test"),
        ("sealed.json", "fingerprints", "test"),
        ("reading.json", "missing", f"predict {TABLE}"),
    ],
)
def test_an_edited_file_is_named(name, key, arguments, command, trained):
    stored = json.loads(Path("trained", name).read_bytes())
    Path("trained", name).write_text(json.dumps(stored | {key: stored[key][::-1] or ["0"]}))
    assert f'{name}" is damaged or was edited' in command(*arguments.split(), "run=trained").err


@pytest.mark.parametrize("name", ["model.safetensors", "sealed.json"])
def test_a_file_from_another_run_is_not_called_honest(name, command, trained):
    command("train", TABLE, LINEAR, "split.test=0.3", "out=other")
    shutil.copy(Path("other", name), "trained")
    said = command("test", "run=trained").out
    assert "may have seen the test rows" in said
    assert "honest" not in said


def test_a_ledger_on_another_drive_is_found_by_its_whole_path(command, monkeypatch):
    def no_relative_path(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr("torchmlpr.app.sealing.os.path.relpath", no_relative_path)
        assert command("train", TABLE, LINEAR, "split.test=0.2", "ledger=looks", "out=run").status == 0
    assert "first look" in command("test", "run=run").out
    assert [file.name for file in Path("looks").iterdir()] == ["000001.json"]


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError("CUDA out of memory")])
def test_a_sweep_goes_on_past_a_job_that_runs_out_of_memory(error, command, monkeypatch):
    fit = supervised._fit

    def fit_unless_first(model, rows, trainer, **options):
        if trainer.seed == 0:
            raise error
        return fit(model, rows, trainer, **options)

    monkeypatch.setattr(supervised, "_fit", fit_unless_first)
    outcome = command("train", "-m", TABLE, LINEAR, "seed=0,1", "out=sweep")
    assert (outcome.status, len(outcome.err.splitlines())) == (1, 1)
    assert ("too little memory" if isinstance(error, MemoryError) else "device=cpu") in outcome.err
    assert np.isfinite(load("sweep/1/model.safetensors").fit_result.loss)


def test_a_damaged_record_does_not_use_up_a_look(command, trained):
    Path("trained/.torchmlpr-train.json").write_text("{")
    assert ".torchmlpr-train.json" in command("test", "run=trained", "out=scores").err
    Path("trained/.torchmlpr-train.json").unlink()
    assert "first look" in command("test", "run=trained", "out=scores").out


def test_a_file_of_the_users_in_the_ledger_is_no_look(command, trained):
    plant("looks", "2024.json")
    assert "first look" in command("test", "run=trained", "ledger=looks").out
    assert sorted(file.name for file in Path("looks").iterdir()) == ["000001.json", "2024.json"]


def test_predict_says_when_the_way_of_reading_is_lost(command, trained):
    assert "reading.json" not in command("predict", "run=trained", TABLE).said
    Path("trained/reading.json").unlink()
    assert 'reading.json" has been replaced or deleted' in command("predict", "run=trained", TABLE).said


def test_the_test_scores_of_a_deleted_model_go_when_another_is_trained(command, trained):
    command("test", "run=trained", "out=trained")
    Path("trained/model.safetensors").unlink()
    assert "test.json" in command("train", TABLE, LINEAR, "out=trained").out
    assert not Path("trained/test.json").exists()


def test_without_a_record_files_that_only_resemble_ours_are_the_users(command, trained):
    command("predict", "run=trained", TABLE, "out=trained")
    for record in Path("trained").glob(".torchmlpr-*.json"):
        record.unlink()
    plant("trained", "figures/forecast_for_paper.png")
    Path("trained/figures/forecast_for_paper.png").write_text("PNG Matplotlib")
    Path("trained/latent.csv").write_text("z1,z2\n1,2\n")
    ours = output.read_record(Path("trained")).keys()
    assert "predictions.csv" in ours
    assert not ours & {"latent.csv", "figures/forecast_for_paper.png"}
    Path("trained/predictions.csv").write_text("price_lower,price_upper\n1,2\n")
    assert "predictions.csv" not in output.read_record(Path("trained"))


def test_a_full_disk_without_checkpoints_says_that_the_model_is_saved(command, full_disk):
    full_disk("metrics.json")
    assert "The model is saved" in command("train", TABLE, LINEAR, "checkpoint_every=null", "out=run").err
    assert load("run/model.safetensors").targets
