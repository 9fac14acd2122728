"""The `train` command: each task has its own steps from a table to a run folder."""

from collections.abc import Callable
from typing import Any

from torchmlpr.app import choices, latent, occam, run_folder, supervised
from torchmlpr.app.inputs import Settings
from torchmlpr.app.output import Output
from torchmlpr.app.pages import reserve_page

_TASKS: dict[str, Callable[[Any, Settings, Output], None]] = {
    "regression": supervised.train,
    "classification": supervised.train,
    "either": supervised.train,
    "latent": latent.train,
}


def train(config: Settings, out: Output) -> None:
    reserve_page(out, run_folder.MODEL, run_folder.METRICS, run_folder.READING, run_folder.SEALED)
    out.remove(run_folder.SEALED)  # left by an attempt that failed; this fit may see its rows
    if out.was_written(run_folder.MODEL):
        out.outdate("test")  # its scores are those of a model that has since been deleted
    if config["model"]["name"] == "occam":  # its models depend on the target
        occam.train(config, out)
    else:
        model = choices.model_from(config["model"])
        _TASKS[getattr(model, "task", "either")](model, config, out)
