"""The `torchmlpr` command. Each subcommand is a Hydra application over a plain function."""

import difflib
import importlib
import io
import os
import re
import secrets
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

from torchmlpr import __version__

COMMANDS = ("train", "predict", "compare", "test", "study")
INTERRUPTED = 130  # the status with which shells report Ctrl-C

_MISPLACED = {
    "model": "compare takes models=[linear,gp].",
    "target": "Use data.target=.",
    "path": "Use data.path=.",
    "kernel": "Use model.kernel=.",
    "split.column": "It goes with split=group or split=time.",
}
_USAGE = """\
usage: torchmlpr COMMAND [key=value ...]

commands:
  train     fit a model to a table, score it, and write a run folder with a report
  predict   predict each row of a table with a fitted model
  compare   say which of several models predicts a table best, if the data can tell
  test      score a run on the rows that split.test sealed
  study     run a worked study of one idea

examples:
  torchmlpr train experiment=co2
  torchmlpr train data.path=beams.csv data.target=strength
  torchmlpr train data.path=cells.csv data.label=stage model=gplvm
  torchmlpr train data.path=beams.csv data.target=strength model=occam
  torchmlpr train resume=runs/FOLDER
  torchmlpr train -m data=diabetes model.kernel=rbf,matern,linear
  torchmlpr predict run=runs/FOLDER data.path=new.csv
  torchmlpr predict run=runs/FOLDER horizon=24
  torchmlpr compare data.path=beams.csv data.target=strength models=[linear,gp]
  torchmlpr study study=linear-posterior

`torchmlpr COMMAND --help` lists a command's settings."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the console cannot show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"torchmlpr {__version__}" if command == "--version" else _USAGE)
    elif command in COMMANDS:
        run(command, arguments)
    else:
        _fail(f'There is no command "{command}".{_nearest(command, COMMANDS)}')


def config_folder() -> Path:
    """`conf` is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def run(command: str, arguments: Sequence[str]) -> None:
    """Run a command, and exit with a short message if its input is bad."""
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    resumes = command == "train" and any(re.match(r"resume=(?!null$)", argument) for argument in arguments)
    try:
        with _among_ranks(command, is_sweep) as scratch:
            succeeded = _resume(arguments, scratch) if resumes else _launch(command, arguments, is_sweep, scratch)
    except OSError as error:
        _fail(f'"{error.filename}" cannot be used: {error.strerror}.' if error.filename else str(error))
    except KeyboardInterrupt:
        _fail("Interrupted.", INTERRUPTED)
    if not succeeded:
        sys.exit(1)


def _among_ranks(command: str, is_sweep: bool) -> AbstractContextManager[Path | None]:
    if os.getenv("WORLD_SIZE", "1") == "1":
        return nullcontext()
    if command != "train" or is_sweep:
        _fail(
            f"Only a single train can be split among ranks. Run {'a sweep' if is_sweep else command} without torchrun."
        )
    from torchmlpr.app.sharing import as_a_rank

    return as_a_rank()


def _resume(arguments: Sequence[str], scratch: Path | None) -> bool:
    from torchmlpr.app import overrides, resuming

    given = {key: overrides.plain(key, value) for key, _, value in (argument.partition("=") for argument in arguments)}
    run = Path(given.pop("resume")).absolute()

    def go_on() -> None:
        settings = resuming.settings_to_resume(run, given)
        print(f"Resuming {run}")
        resuming.train_with_checkpoints(settings, scratch or run)

    return _failure(go_on) is None


def _launch(command: str, arguments: Sequence[str], is_sweep: bool, scratch: Path | None) -> bool:
    """Run the command as a Hydra application."""
    import hydra
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from torchmlpr.app import overrides, sweep

    protected = [overrides.protect(argument, sweep=is_sweep) for argument in arguments]
    for out in (
        Path(overrides.plain("out", a.partition("=")[2])) for a in arguments if a.lstrip("+").startswith("out=")
    ):
        protected = _spare_earlier_run(command, out, is_sweep) + protected
    if scratch is not None:
        protected = [a for a in protected if not a.startswith("hydra.run.dir=")]
        protected.insert(_first_setting(protected), f"hydra.run.dir={overrides._quoted(str(scratch))}")
    if is_sweep:
        protected.insert(_first_setting(protected), "+hydra.callbacks.sweep._target_=torchmlpr.app.sweep.Started")
    stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{{}}_{secrets.token_hex(2)}"
    OmegaConf.register_new_resolver("new_run", stamp.format, replace=True)
    failures: list[int] = []

    @hydra.main(version_base="1.3", config_path=str(config_folder()), config_name=command)
    def application(config: Any) -> None:
        if not _job(command, config, is_sweep):
            failures.append(1)  # the rest of a sweep still runs

    sys.argv = [f"torchmlpr {command}", *protected]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them at length
    try:
        application()
    except (HydraException, OmegaConfBaseException) as error:
        _fail(_explain(error))
    except ValueError as error:
        if "Config group override" not in str(error):
            raise
        _fail("A group takes the name of a choice, as in split=time; its settings go as split.validation=0.2.")
    if not sweep.Started.folders:
        return not failures
    folder = sweep.Started.folders.pop()
    if command == "train":
        sweep.tabulate(folder)
    return not any((job / sweep.ERROR).exists() for job in sweep.jobs_in(folder))


def _first_setting(arguments: Sequence[str]) -> int:
    """Hydra wants all settings together, with no option between them."""
    return next((place for place, each in enumerate(arguments) if "=" in each and each[0] != "-"), len(arguments))


def _spare_earlier_run(command: str, out: Path, sweep: bool) -> list[str]:
    """Hydra writes into `out` before the job starts, so an earlier run there must be noticed before Hydra."""
    if command == "train" and not sweep and any(out.glob("checkpoints/fit-*")):
        _fail(f'"{out}" holds an unfinished run. Go on with resume={out}, or choose another out=.')
    if not any(out.glob("*/model.safetensors" if sweep else "model.safetensors")):
        return []
    if command not in ("predict", "test"):  # these add a file of their own, and replace none
        _fail(f'"{out}" already holds a fitted model. Choose another out=, or leave it out for a new folder.')
    return [f"hydra.output_subdir=.hydra/{command}"]


def _job(command: str, config: Any, is_sweep: bool) -> bool:
    """A launcher may run this in another process, so in a sweep a failure is left in the job's folder."""
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    from torchmlpr.app.sweep import ERROR

    module, name = ("resuming", "train_with_checkpoints") if command == "train" else (command, command)
    function = getattr(importlib.import_module(f"torchmlpr.app.{module}"), name)
    out = Path(HydraConfig.get().runtime.output_dir)
    failure = _failure(lambda: function(OmegaConf.to_container(config, resolve=True), out))
    if is_sweep:
        (out / ERROR).unlink(missing_ok=True)
        if failure:
            (out / ERROR).write_text(f"{failure}\n", encoding="utf-8")
    return failure is None


def _failure(job: Callable[[], object]) -> str | None:
    """Do the job, and print and return what went wrong, if that was no fault of the program's."""
    from torchmlpr.app.sharing import ShareDone
    from torchmlpr.core.errors import InputError, NumericalError

    try:
        with suppress(ShareDone):
            job()
    except (InputError, NumericalError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return str(error)
    return None


def _explain(error: Exception) -> str:
    """Hydra's complaint in a line, with the nearest known name."""
    cause: Any = error.__cause__ or error
    if missing := getattr(error, "missing_cfg_file", None):
        group, _, name = missing.rpartition("/")
        advice = _nearest(name, getattr(error, "options", None) or []) + " For a file, use data.path=." * (
            group == "data"
        )
        advice += ' The others come with: pip install "torchmlpr[sweeps]".' * (group == "hydra/launcher")
        return f'There is no {group or "config"} "{name}".{advice}'
    if "To sweep over it" in str(error):
        return "Commas ask for a sweep: add -m. For a list, use brackets, as in [a,b]."
    if (found := re.match(r"Could not override '(.*?)'", str(error))) and found[1] in _MISPLACED:
        return f'There is no setting "{found[1]}" here. {_MISPLACED[found[1]]}'
    if getattr(cause, "full_key", None) and "is not in struct" in str(cause):
        return f'There is no setting "{cause.full_key}".{_nearest(str(cause.key), list(cause.parent_node))}'
    if override := getattr(error, "override", None):
        return f'"{override}" cannot be read. Settings are written key=value, with no spaces around the sign.'
    return " ".join(str(error).splitlines()[:2])


def _nearest(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f' Did you mean "{close[0]}"?' if close else f" Choose from {', '.join(known)}." if known else ""


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"Error: {message}" if status == 1 else message, file=sys.stderr)
    sys.exit(status)
