"""A fit that is cut off and run again against one that is left alone. One test runs this file as a program."""

import copy
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from torchmlpr import GPLVM, BayesLinear, FitWarning, GPRegressor, InputError, Trainer
from torchmlpr.callbacks import Callback, Checkpoint
from torchmlpr.core import checksums
from torchmlpr.kernels import Deep

pytestmark = pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")


class Crash(Exception):
    pass


def crash():
    raise Crash


class Steps(Callback):
    """Counts the steps that are really taken, and acts after one of them."""

    def __init__(self, last=None, action=crash):
        self.count, self.last, self.action = 0, last, action

    def __deepcopy__(self, memo):
        return self

    def on_step(self, state):
        self.count += 1
        if self.count == self.last:
            self.action()


def data(rows=60):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (rows, 2))
    return x, np.sin(30 * x[:, 0]) + 8 * x[:, 1] + 0.1 * rng.standard_normal(rows)


def gp(rows=60, inference="exact", **settings):
    return lambda callbacks: [
        GPRegressor(inference=inference).fit(*data(rows), trainer=Trainer(callbacks=callbacks, **settings))
    ]


def with_dropout(callbacks):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.2))
    model = GPRegressor(Deep(network))
    model.condition(*data())
    model.fit_result = Trainer(max_steps=20, callbacks=callbacks).fit(model)
    return [model]


def several(callbacks):
    (x, y), trainer, rows = data(), Trainer(callbacks=callbacks), np.r_[:60, :3]
    first = GPRegressor(inference="vecchia(5)").fit(x[:40], y[:40], trainer=trainer)
    linear = BayesLinear().fit(x, y, trainer=copy.deepcopy(trainer))
    return [first, linear, copy.deepcopy(first).fit(x[rows], y[rows], trainer=copy.copy(trainer), warm_start=True)]


PROGRAMS = {
    "newton, with a second start and a restart": gp(150, restarts=1),
    "lbfgs": gp(optimizer="lbfgs"),
    "adam": gp(optimizer="adam", max_steps=30),
    "minibatches": gp(520, "vecchia(4, prediction_neighbours=8)", optimizer="adam", max_steps=48),
    "greedy points": gp(inference="sparse(6)", restarts=1, tolerance=0.3),
    "trained points": gp(inference="sparse(6, trainable=true)", max_steps=24),
    "gplvm": lambda callbacks: [GPLVM(1).fit(data(30)[0], trainer=Trainer(max_steps=30, callbacks=callbacks))],
    "dropout": with_dropout,
    "several fits": several,
}


def results(models):
    tensors = [[t.tolist() for name, t in m.state_dict().items() if "_extra" not in name] for m in models]
    return tensors, [replace(model.fit_result, seconds=0) for model in models]


@pytest.fixture(autouse=True)
def quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_resumed_program_ends_as_if_it_had_never_stopped(name, tmp_path):
    program, whole, resumed = PROGRAMS[name], Steps(), Steps()
    expected = results(program([whole]))
    for _ in range(3):  # the step in which it crashes is lost each time
        with pytest.raises(Crash):
            program([Steps(whole.count // 4 + 1), Checkpoint(tmp_path, every=0)])
    assert results(program([resumed, Checkpoint(tmp_path, every=0)])) == expected
    assert resumed.count == whole.count - 3 * (whole.count // 4)
    assert results(program([Steps(1), Checkpoint(tmp_path)])) == expected


def test_a_process_that_is_killed_while_writing_leaves_whole_files_and_resumes(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run([sys.executable, __file__, tmp_path], env=environment).returncode == -signal.SIGKILL
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".partial", ".safetensors"]
    whole, resumed = Steps(), Steps()
    assert results(several([resumed, Checkpoint(tmp_path)])) == results(several([whole]))
    assert resumed.count == whole.count - 4
    assert {path.suffix for path in tmp_path.iterdir()} == {".safetensors"}


def test_after_ctrl_c_the_fit_can_still_be_resumed(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    several([Steps(3, interrupt), Checkpoint(tmp_path, every=0)])
    assert results(several([Checkpoint(tmp_path)])) == results(several([]))


@pytest.mark.parametrize(
    ("model", "change", "settings", "cause"),
    [
        (GPRegressor, 1e-3, {}, r"its data \(y\)"),
        (GPRegressor, 0, {"restarts": 1}, r"restarts \(0, now 1\)"),
        (lambda: GPRegressor("rbf"), 0, {}, r"kernel \(Matern, now RBF\)"),
        (lambda: GPRegressor(inference="vecchia"), 0, {}, r"inference \(auto, now Vecchia\)"),
        (lambda: GPRegressor(noise_variance=3), 0, {}, "noise_variance"),
        (lambda: GPRegressor().fix("kernel.variance"), 0, {}, "kernel.log_variance"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_by_name_and_kept(model, change, settings, cause, tmp_path):
    x, y = data()
    GPRegressor().fit(x, y, trainer=Trainer(callbacks=[Checkpoint(tmp_path)]))
    before, y[7] = (tmp_path / "fit-0001.safetensors").read_bytes(), y[7] + change
    with pytest.raises(InputError, match=cause):
        model().fit(x, y, trainer=Trainer(callbacks=[Checkpoint(tmp_path)], **settings))
    assert (tmp_path / "fit-0001.safetensors").read_bytes() == before


def test_a_damaged_foreign_or_newer_file_is_named(tmp_path, monkeypatch):
    file = tmp_path / "fit-0001.safetensors"
    with monkeypatch.context() as future:
        future.setattr(checksums, "FORMAT_VERSION", 99)
        gp()([Checkpoint(tmp_path)])
    for spoil, cause in [
        (lambda: None, "format version 99"),
        (lambda: file.write_bytes(file.read_bytes()[:-9]), "damaged"),
        (lambda: file.write_bytes(b""), "damaged"),
        (lambda: save_file({"weight": torch.ones(1)}, file), "no checkpoint"),
    ]:
        spoil()
        with pytest.raises(InputError, match=cause):
            gp()([Checkpoint(tmp_path)])


def test_a_full_disk_is_a_warning_and_loses_no_fit(tmp_path, monkeypatch):
    def full(file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(FitWarning, match="No space left"):
        assert results(gp()([Checkpoint(tmp_path, every=0)])) == results(gp()([]))


if __name__ == "__main__":

    def die_in_the_next_write():
        os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)

    several([Steps(5, die_in_the_next_write), Checkpoint(sys.argv[1], every=0)])
