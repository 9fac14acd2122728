"""Resuming, sweeps and ranks on the command line."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from torchmlpr import load
from torchmlpr.callbacks import TensorBoard

ROOT = Path(__file__).parents[2]
TABLE = "data.path=table.csv"

pytestmark = pytest.mark.usefixtures("no_figures")


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


@pytest.fixture
def cut_off(command, monkeypatch):
    """Runs `train` until its refit's first step."""

    def cut_off(ending, *arguments):
        def on_step(self, state):
            if self.prefix:
                raise ending

        with monkeypatch.context() as patch:
            patch.setattr(TensorBoard, "on_step", on_step)
            return command("train", TABLE, "checkpoint_every=0", *arguments)

    return cut_off


@pytest.mark.parametrize("ending", [SystemExit(137), KeyboardInterrupt()], ids=["killed", "ctrl-c"])
def test_a_run_that_was_cut_off_resumes_from_anywhere(ending, command, cut_off, tmp_path, monkeypatch):
    command("train", TABLE, "model.inference=vecchia(neighbours=8)", "out=whole")
    assert cut_off(ending, "model.inference=vecchia(neighbours=8)", "out=run").status in (137, 130)
    assert "resume=run" in command("train", TABLE, "out=run").err
    assert "leave out seed" in command("train", "resume=run", "seed=1").err
    monkeypatch.chdir(tmp_path / "whole")
    assert command("train", "resume=../run", "device=cpu", "checkpoint_every=0.5").status == 0
    for key in ("hyperparameters", "validation"):
        assert metrics("../run")[key] == metrics(".")[key]
    assert not Path("../run/checkpoints").exists()
    assert "has finished" in command("train", "resume=../run").err


def test_resuming_refuses_a_changed_table_and_keeps_the_checkpoints(command, cut_off, table):
    cut_off(SystemExit(137), "out=run")
    table.assign(growth=table.growth + 1).to_csv("table.csv", index=False)
    assert "differs in its data (y)" in command("train", "resume=run").err
    table.to_csv("table.csv", index=False)
    assert command("train", "resume=run").status == 0
    assert 'There is no run "' in command("train", "resume=nowhere").err


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_sweep_has_a_folder_and_a_row_for_each_job(launcher, command, monkeypatch):
    if launcher != "basic":
        pytest.importorskip(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    settings = ["model=linear", "data.features=dose", "model.basis=polynomial(3),nope", f"hydra/launcher={launcher}"]
    outcome = command("train", "-m", TABLE, *settings, *["hydra.launcher.n_jobs=2"] * (launcher == "joblib"))
    (folder,) = Path("runs").iterdir()
    table = pd.read_csv(folder / "sweep.csv")
    assert (outcome.status, table["job"].tolist()) == (1, [0, 1])
    assert list(table.columns[:2]) == ["job", "model.basis"]
    assert table["model.basis"].tolist() == ["polynomial(3)", "nope"]
    scores = metrics(folder / "0")["validation"]["growth"]["linear"]
    assert table["validation/rmse"][0] == pytest.approx(scores["rmse"]["value"])
    assert 'no basis "nope"' in table["error"][1]
    assert "sweep.csv" in outcome.out


@pytest.mark.parametrize("model", ["model.inference=sparse(20) split.test=0.1", "model=ppca model.n_components=1"])
def test_two_ranks_under_torchrun_write_the_one_run_that_one_process_would(model, command, table):
    Path("parts").mkdir()
    for number, rows in enumerate([slice(50), slice(50, 70), slice(70, None)]):
        table.sort_values("site")[rows].to_parquet(f"parts/{number}.parquet", index=False)
    settings = ["data.path=parts", *model.split()]
    assert command("train", *settings, "out=alone").status == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    job = subprocess.run(
        [*torchrun, ROOT / "scripts/train.py", *settings], env=environment, capture_output=True, text=True, timeout=300
    )
    assert (job.returncode, job.stdout.count("Run folder")) == (0, 1), job.stderr
    (run,) = Path("runs").iterdir()
    assert metrics(run)["rows"] == metrics("alone")["rows"] == (120 if "ppca" in model else 108)
    for key in ("hyperparameters", "scores", "log_marginal_likelihood"):
        assert metrics(run)[key] == pytest.approx(metrics("alone")[key], rel=1e-3)
    assert load(run / "model.safetensors").columns == load("alone/model.safetensors").columns


def test_only_train_runs_on_several_ranks(command, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in command("compare", TABLE).err


def test_of_many_held_out_rows_some_are_scored_and_that_is_said(command, monkeypatch):
    monkeypatch.setattr("torchmlpr.app.supervised._MOST_SCORED", 15)
    assert "15 of 24 held-out rows" in command("train", TABLE, "model.inference=vecchia(5)").out
    assert "scores of 15 rows" in command("train", TABLE, "model.inference=vecchia(5)", "split=none").out
