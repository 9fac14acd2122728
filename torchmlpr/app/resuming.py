"""The checkpoints of a run of `train`, and going on with one that was cut off. See docs/large-data.md."""

import math
from pathlib import Path
from typing import Any

from torchmlpr.app import run_folder
from torchmlpr.app.inputs import Settings
from torchmlpr.app.output import Output
from torchmlpr.app.train import train
from torchmlpr.callbacks import Checkpoint
from torchmlpr.core import checksums
from torchmlpr.core.errors import InputError, WriteError
from torchmlpr.core.ranks import Ranks
from torchmlpr.core.text import as_argument

_FOLDER = "checkpoints"
_FITS, _SETTINGS = f"{_FOLDER}/fit-*.safetensors", f"{_FOLDER}/settings.json"
_INTERRUPTED = f"{_FOLDER}/interrupted.safetensors"
_GROUPS = ("data", "model", "split", "trainer")
_SPLITTABLE = ("gp", "linear", "ppca")
_MAY_CHANGE = ("device", "checkpoint_every")


class _RunCheckpoint(Checkpoint):
    def __init__(self, out: Output, every: float) -> None:
        super().__init__(out.path / _FOLDER, every=every)
        self._out = out

    def _write(self, path: Path, content: bytes) -> None:
        self._out.write_aside(f"{_FOLDER}/{path.name}", content)


def is_unfinished(out: Output) -> bool:
    """Whether the folder has the work of a run that was cut off."""
    return bool(out.recorded(_FITS) or out.recorded(_INTERRUPTED))


def train_with_checkpoints(config: Settings, out: Output, *, resuming: bool = False) -> None:
    """`train`, with checkpoints until it has finished. The same settings in the same folder go on from them."""
    every = config["checkpoint_every"]
    if isinstance(every, bool) or not (every is None or (isinstance(every, int | float) and every >= 0)):
        raise InputError(f"checkpoint_every must be a number of seconds, or null for no checkpoints, not {every!r}.")
    if config["resume"] is not None:
        raise InputError("Give resume=RUN on the command line, without other settings.")
    if Ranks.world().size > 1 and (name := config["model"]["name"]) not in _SPLITTABLE:
        raise InputError(
            f"model={name} cannot be split among ranks, as {', '.join(_SPLITTABLE)} can. Run it without torchrun."
        )
    settings, earlier = _anchored(config), resuming or is_unfinished(out)
    if earlier:  # also when a cluster's scheduler starts a job again
        _take_over(out, settings)
    callbacks = []
    if earlier or every is not None:
        there = {f"{_FOLDER}/{file.name}" for file in out.path.glob(_FITS)}
        out.reserve(_SETTINGS, *sorted(there - set(out.recorded(_FITS))))
        out.write_later(_SETTINGS, run_folder.stored({"settings": settings}))
        callbacks.append(_RunCheckpoint(out, math.inf if every is None else every))
    try:
        train({**config, "callbacks": callbacks}, out)
    except WriteError as error:
        resume = f" The run's checkpoints are kept. Finish it with: torchmlpr train {as_argument('resume', out.path)}"
        saved = f" The model is saved in {out.path / run_folder.MODEL}." * out.owns(run_folder.MODEL)
        raise WriteError(f"{error}{resume if out.recorded(_SETTINGS) else saved}") from None
    except InputError:
        if not earlier:  # the same settings would only fail again
            _remove_checkpoints(out)
        raise
    _remove_checkpoints(out)


def _take_over(out: Output, settings: Settings) -> None:
    if _essential(_stored(out.path)) != _essential(settings):
        raise InputError(f'"{out.path}" holds an unfinished run with other settings. Choose another out=.')
    out.keep(f"{_FOLDER}/*", "*.yaml")
    if settings["model"]["name"] == "logistic" and checksums.read_json(out.path / _SETTINGS, _is_version_1, ""):
        print("The fit starts again, since the run began under a release that did not stratify its splits by class.")
        out.remove(*out.recorded(_FITS))
    if out.owns(run_folder.MODEL):  # the best so far, from Ctrl-C, which must not be paired with other sealed rows
        out.write_aside(_INTERRUPTED, (out.path / run_folder.MODEL).read_bytes())
        out.remove(run_folder.MODEL)


def _is_version_1(stored: dict[str, Any]) -> bool:
    return bool(stored["format_version"] == 1)


def _remove_checkpoints(out: Output) -> None:
    out.remove(*out.recorded(_FITS), _INTERRUPTED, _SETTINGS)  # until the last is gone, the run can be resumed


def settings_to_resume(run: Path, changes: dict[str, str]) -> Settings:
    """The settings that the run began with, from the first rank's copy of its folder."""
    if others := sorted(set(changes) - set(_MAY_CHANGE)):
        raise InputError(
            f"A resumed run keeps its settings, so leave out {others[0]}. Only {' and '.join(_MAY_CHANGE)} may change."
        )
    ranks = Ranks.world()
    settings = ranks.each(lambda: _stored(run) if ranks.rank == 0 else None)[0] | changes
    if (every := changes.get("checkpoint_every", "")) == "null":
        settings["checkpoint_every"] = None
    elif every.replace(".", "", 1).isdecimal():
        settings["checkpoint_every"] = float(every)
    return settings


def _stored(run: Path) -> dict[str, Any]:
    """They are read as JSON, so nothing in a run folder is ever interpolated or instantiated."""
    if not (run / _SETTINGS).is_file():
        if (run / run_folder.METRICS).is_file() and (run / run_folder.READING).is_file():
            raise InputError(f'The run "{run}" has finished, so there is nothing to resume.')
        raise InputError(f'"{run}" has no checkpoints to resume from.' if run.is_dir() else f'There is no run "{run}".')

    def parse(stored: dict[str, Any]) -> dict[str, Any]:
        groups = {name: dict(stored["settings"][name]) for name in _GROUPS}
        return {name: stored["settings"][name] for name in ("out", "ledger", "seed", "resume", *_MAY_CHANGE)} | groups

    return checksums.read_json(run / _SETTINGS, parse, run_folder.RESTORE)


def _anchored(config: Settings) -> Settings:
    """With absolute paths, so that it can be resumed from any folder."""

    def absolute(path: Any) -> str | None:
        return None if path is None else str(Path(str(path)).expanduser().absolute())

    data = {**config["data"], "path": absolute(config["data"]["path"])}
    return {**config, "data": data, "out": absolute(config["out"]), "ledger": absolute(config["ledger"])}


def _essential(config: Settings) -> list[Any]:
    """Keys that are not set are left out, since an earlier release may not have had them."""
    groups = (config[name].items() for name in _GROUPS)
    return [config["seed"], *({key: value for key, value in group if value not in (None, [])} for group in groups)]
