"""A sweep's folder and its table of results, which is made from the jobs' folders so that any launcher will do."""

import json
import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

from torchmlpr.app import sheets
from torchmlpr.app.errors import fail, failure
from torchmlpr.app.output import RECORD, Output, read_record
from torchmlpr.app.overrides import plain
from torchmlpr.app.run_folder import METRICS, MODEL
from torchmlpr.core.errors import InputError
from torchmlpr.core.text import aligned

TABLE, ERROR = "sweep.csv", "error.txt"

_SETTINGS = "multirun.yaml"


class Started(Callback):
    """Hydra tells only its callbacks where a sweep's folder is, just before it writes there."""

    take_folder: ClassVar[Callable[[Any], None]]

    def on_multirun_start(self, config: Any, **kwargs: Any) -> None:
        try:
            Started.take_folder(config)
        except (InputError, OSError) as error:
            fail(str(error))  # Hydra would only warn of an error, and go on


def run(start: Callable[[], None], command: str) -> bool:
    """Hold the sweep's folder while `start` runs the jobs, and say whether all succeeded."""
    taken: list[Output] = []
    failed: list[Path] = []

    def take_folder(config: Any) -> None:
        out = held.enter_context(Output.open(Path(config.hydra.sweep.dir), "sweep"))
        if command not in ("predict", "test") and (model := min(out.path.glob(f"*/{MODEL}"), default=None)):
            raise InputError(
                f'"{out.path}" already holds a fitted model, {model.relative_to(out.path).as_posix()}. Choose another '
                "out=, or leave it out for a new folder."
            )
        out.reserve(_SETTINGS, *[TABLE] * (command == "train"))
        out.write_aside(_SETTINGS, OmegaConf.to_yaml(config).replace("\n", os.linesep).encode())  # as Hydra will
        taken.append(out)

    def whole_sweep() -> None:
        start()
        for out in taken:
            jobs = _jobs_in(out.path, command)
            failed.extend(job for job in jobs if (job / ERROR).exists())
            if command == "train":
                _tabulate(out, jobs)
            elif not failed:
                _clear_earlier_jobs(out.path, command, jobs)

    Started.take_folder = take_folder
    with ExitStack() as held:
        return failure(whole_sweep, command) is None and not failed


def _jobs_in(folder: Path, command: str) -> dict[Path, Path]:
    """The folders of the latest sweep's jobs, in order, each with the file of its settings."""
    began = (folder / _SETTINGS).stat().st_mtime
    recent = [file.parent for file in folder.rglob(RECORD.format(command)) if file.stat().st_mtime >= began]
    return {
        job: job / name
        for job in sorted(recent, key=lambda job: (len(job.name), job))
        for name, entry in read_record(job).items()
        if entry.command == command and name.endswith("/overrides.yaml")
    }


def _clear_earlier_jobs(folder: Path, command: str, latest: Collection[Path]) -> None:
    """Remove the results of a longer sweep that ran in this folder before."""
    for job in (record.parent for record in sorted(folder.glob(f"*/{RECORD.format(command)}"))):
        if job.name.isdecimal() and job not in latest:
            with Output.open(job, command) as out:
                out.clear()


def _tabulate(out: Output, jobs: dict[Path, Path]) -> None:
    """Write and print a row for each job: the settings that differ, its scores, and any error."""
    settings, results = pd.DataFrame(list(map(_settings, jobs.values()))), pd.DataFrame(list(map(_results, jobs)))
    names = pd.DataFrame({"job": [job.relative_to(out.path).as_posix() for job in jobs]})
    table = pd.concat([names, settings.loc[:, settings.nunique(dropna=False) > 1], results], axis=1)
    table = table[sorted(table.columns, key=lambda name: name == "error")]
    sheets.write_csv(out, TABLE, table)
    shown = table.map(
        lambda cell: "" if pd.isna(cell) else f"{cell:.5g}" if isinstance(cell, float) else str(cell)[:60]
    )
    print(f"\n{aligned([list(shown.columns), *shown.to_numpy().tolist()])}\n\nThis table: {out.path / TABLE}")
    print("The best of many scores is partly luck. `torchmlpr compare` says whether two models really differ.")


def _settings(file: Path) -> dict[str, str]:
    given = OmegaConf.to_container(OmegaConf.load(file), resolve=False) or ()
    return {key.lstrip("+"): plain("", value) for key, _, value in (str(each).partition("=") for each in given)}


def _results(job: Path) -> dict[str, Any]:
    if (job / ERROR).is_file():
        return {"error": (job / ERROR).read_text(encoding="utf-8").strip()}
    if not (job / METRICS).is_file():
        return {"error": "It did not finish."}
    metrics = json.loads((job / METRICS).read_bytes())
    likelihood = {name: metrics.get(name) for name in ("log_marginal_likelihood", "likelihood_kind")}
    return metrics.get("scores", {}) | likelihood | {"seconds": metrics.get("fit", {}).get("seconds")}
