import sys
from dataclasses import dataclass

import numpy as np
import pytest
from hydra._internal.hydra import Hydra

from torchmlpr.app import cli


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def said(self):
        """The output of a command that must have succeeded, for a test of what is not in it."""
        assert self.status == 0, self.err
        return self.out


def _mode_if_given(hydra, config_name, overrides, get_mode=Hydra.get_mode):
    return get_mode(hydra, config_name, overrides) if any("hydra.mode" in each for each in overrides) else None


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, table):
    """Runs `torchmlpr ...` in a folder that holds table.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    # Hydra composes all settings twice, the first time only to read hydra.mode. That is a fifth of a small run's time.
    monkeypatch.setattr(Hydra, "get_mode", _mode_if_given)
    table.to_csv("table.csv", index=False)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["torchmlpr", *arguments])
        try:
            cli.main()
        except SystemExit as exit_:
            return Outcome(exit_.code or 0, *capsys.readouterr())
        return Outcome(0, *capsys.readouterr())

    return command


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small run's time."""
    for figures in ("report._figures", "report._class_figures", "report._series_figures", "latent._pictures"):
        monkeypatch.setattr(f"torchmlpr.app.{figures}", lambda *_: [])
    monkeypatch.setattr("torchmlpr.callbacks.tensorboard._picture", lambda _: np.zeros((1, 1, 3)))
