"""Running a command as a Hydra application over a plain function."""

import argparse
import importlib
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchmlpr.app import overrides, sweep
from torchmlpr.app.complaints import explain, fail, failure


def launch(config_file: Path, arguments: Sequence[str], is_sweep: bool, scratch: Path | None) -> bool:
    """Run the command that a config file is named for, and say whether all its jobs succeeded."""
    command, (given, options) = config_file.stem, overrides.settings_and_options(arguments)
    settings = [overrides.protect(setting, sweep=is_sweep) for setting in given]
    outs = [Path(overrides.plain("out", a.partition("=")[2])) for a in given if a.lstrip("+").startswith("out=")]
    new_outs = [out.resolve() for out in outs if not out.exists()]
    for out in outs:
        settings = _spare_earlier_run(command, out, is_sweep) + settings
    if scratch is not None:
        settings = [a for a in settings if not a.startswith("hydra.run.dir=")]
        settings.insert(0, f"hydra.run.dir={overrides.quoted(str(scratch))}")
    if is_sweep:
        settings.insert(0, "+hydra.callbacks.sweep._target_=torchmlpr.app.sweep.Started")
    stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{{}}_{secrets.token_hex(2)}"
    OmegaConf.register_new_resolver("new_run", stamp.format, replace=True)
    failures: list[int] = []

    @hydra.main(version_base="1.3", config_path=str(config_file.parent), config_name=command)
    def application(config: Any) -> None:
        out = Path(HydraConfig.get().runtime.output_dir)
        if not _job(command, config, out, is_sweep):
            failures.append(1)  # the rest of a sweep still runs
            is_new = out.name == stamp.format(command) or out.resolve() in new_outs
            if is_new and [entry.name for entry in out.iterdir()] == [".hydra"]:  # Hydra made it before the job began
                shutil.rmtree(out)

    sys.argv = [f"torchmlpr {command}", *settings, *options]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them at length
    try:
        with _help_as_text():
            application()
    except (HydraException, OmegaConfBaseException) as error:
        fail(explain(error))
    except ValueError as error:
        if str(error).startswith(("Only one of --run", "The --resolve flag")):  # options that do not go together
            fail(f"{error}.")
        if "Config group override" not in str(error):
            raise
        fail("A group takes the name of a choice, as in split=time; its settings go as split.validation=0.2.")
    if not sweep.Started.folders:
        return not failures
    folder = sweep.Started.folders.pop()
    if command == "train":
        sweep.tabulate(folder)
    return not any((job / sweep.ERROR).exists() for job in sweep.jobs_in(folder))


@contextmanager
def _help_as_text() -> Iterator[None]:
    """Hydra 1.3 gives argparse an object as one option's help, and from Python 3.14 on argparse takes only text."""
    inherited = argparse.ArgumentParser.add_argument

    def add_with_text(parser: argparse.ArgumentParser, *names: str, **options: Any) -> argparse.Action:
        if options.get("help") is not None:
            options["help"] = str(options["help"])
        return inherited(parser, *names, **options)

    argparse.ArgumentParser.add_argument = add_with_text  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        del argparse.ArgumentParser.add_argument


def _spare_earlier_run(command: str, out: Path, is_sweep: bool) -> list[str]:
    """Hydra writes into `out` before the job starts, so an earlier run there must be noticed before Hydra."""
    if command == "train" and not is_sweep and any(out.glob("checkpoints/fit-*")):
        fail(f'"{out}" holds an unfinished run. Go on with resume={out}, or choose another out=.')
    if not any(out.glob("*/model.safetensors" if is_sweep else "model.safetensors")):
        return []
    if command not in ("predict", "test"):  # these add a file of their own, and replace none
        fail(f'"{out}" already holds a fitted model. Choose another out=, or leave it out for a new folder.')
    return [f"hydra.output_subdir=.hydra/{command}"]


def _job(command: str, config: Any, out: Path, is_sweep: bool) -> bool:
    """A launcher may run this in another process, so in a sweep a failure is left in the job's folder."""
    module, name = ("resuming", "train_with_checkpoints") if command == "train" else (command, command)
    function = getattr(importlib.import_module(f"torchmlpr.app.{module}"), name)
    problem = failure(lambda: function(OmegaConf.to_container(config, resolve=True), out))
    if is_sweep:
        (out / sweep.ERROR).unlink(missing_ok=True)
        if problem:
            (out / sweep.ERROR).write_text(f"{problem}\n", encoding="utf-8")
    return problem is None
