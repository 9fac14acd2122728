"""The checkpoints of a run of `train`, and going on with one that was cut off. See docs/large-data.md."""

import shutil
from pathlib import Path
from typing import Any

from torchmlpr.app import run_folder
from torchmlpr.app.inputs import Settings
from torchmlpr.app.train import train
from torchmlpr.callbacks import Checkpoint
from torchmlpr.core.errors import InputError
from torchmlpr.core.ranks import Ranks

_FOLDER, _SETTINGS = "checkpoints", "settings.json"
_SPLIT = ("gp", "linear", "ppca")
_MAY_CHANGE = ("device", "checkpoint_every")


def train_with_checkpoints(config: Settings, out: Path) -> None:
    """`train`, with checkpoints until it has finished. The same settings in the same folder go on from them."""
    folder, every = out / _FOLDER, config["checkpoint_every"]
    if isinstance(every, bool) or not (every is None or (isinstance(every, int | float) and every >= 0)):
        raise InputError(f"checkpoint_every must be a number of seconds, or null for no checkpoints, not {every!r}.")
    if config["resume"] is not None:
        raise InputError("Give resume=RUN on the command line, without other settings.")
    if Ranks.world().size > 1 and (name := config["model"]["name"]) not in _SPLIT:
        raise InputError(
            f"model={name} cannot be split among ranks, as {', '.join(_SPLIT)} can. Run it without torchrun."
        )
    settings, earlier = _anchored(config), any(folder.glob("fit-*"))
    if earlier:  # as when a cluster's scheduler starts a job again
        if _essential(_stored(out)) != _essential(settings):
            raise InputError(f'"{out}" holds an unfinished run with other settings. Choose another out=.')
        if (out / run_folder.MODEL).exists():  # the best so far, from Ctrl-C
            (out / run_folder.MODEL).replace(folder / "interrupted.safetensors")
    if every is not None and not (out / run_folder.MODEL).exists():
        run_folder.write_json(folder / _SETTINGS, {"settings": settings})
    checkpoint = Checkpoint(folder, every=float("inf") if every is None else every)
    try:
        train({**config, "callbacks": [checkpoint] * (earlier or every is not None)}, out)
    except InputError:
        if not earlier:  # the same settings would only fail again
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def settings_to_resume(run: Path, changes: dict[str, str]) -> Settings:
    """The settings that the run began with, from the first rank's copy of its folder."""
    if others := sorted(set(changes) - set(_MAY_CHANGE)):
        raise InputError(
            f"A resumed run keeps its settings, so leave out {others[0]}. Only {' and '.join(_MAY_CHANGE)} may change."
        )
    ranks = Ranks.world()
    settings = ranks.each(lambda: _stored(run) if ranks.rank == 0 else None)[0] | changes
    if (every := changes.get("checkpoint_every")) is not None:
        settings["checkpoint_every"] = (
            None if every == "null" else float(every) if every.replace(".", "", 1).isdecimal() else every
        )
    return settings


def _stored(run: Path) -> dict[str, Any]:
    """They are read as JSON, so nothing in a run folder is ever interpolated or instantiated."""
    if not (run / _FOLDER / _SETTINGS).is_file():
        if (run / run_folder.METRICS).is_file():
            raise InputError(f'The run "{run}" has finished, so there is nothing to resume.')
        raise InputError(f'"{run}" has no checkpoints to resume from.' if run.is_dir() else f'There is no run "{run}".')

    def parse(stored: dict[str, Any]) -> dict[str, Any]:
        groups = {name: dict(stored["settings"][name]) for name in ("data", "model", "split", "trainer")}
        return {name: stored["settings"][name] for name in ("out", "ledger", "seed", "resume", *_MAY_CHANGE)} | groups

    return run_folder.read_json(run / _FOLDER / _SETTINGS, parse)


def _anchored(config: Settings) -> Settings:
    """With absolute paths, so that it can be resumed from any folder."""

    def absolute(path: Any) -> str | None:
        return None if path is None else str(Path(str(path)).expanduser().absolute())

    data = {**config["data"], "path": absolute(config["data"]["path"])}
    return {**config, "data": data, "out": absolute(config["out"]), "ledger": absolute(config["ledger"])}


def _essential(config: Settings) -> list[Any]:
    return [config[name] for name in ("data", "model", "split", "trainer", "seed")]
