"""The `torchmlpr` command. It imports Hydra and torch only when there is work for them, so that help is quick."""

import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from torchmlpr import __version__
from torchmlpr.app import usage
from torchmlpr.app.errors import fail, nearest
from torchmlpr.app.usage import config_folder

INTERRUPTED = 130  # the status with which shells report Ctrl-C
_HELP = ("-h", "--help")


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in _HELP or command == "--version":
        print(f"torchmlpr {__version__}" if command == "--version" else usage.overview())
    elif command in usage.COMMANDS:
        run(command, arguments)
    else:
        fail(f'There is no command "{command}".{nearest(command, list(usage.COMMANDS))}')


def run(command: str, arguments: Sequence[str]) -> None:
    """Run a command, and exit with a short message if its input is bad."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the console cannot show must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    config_file, rest = config_folder() / f"{command}.yaml", [each for each in arguments if each not in _HELP]
    wants_help = len(rest) < len(arguments)
    if "--version" in arguments:
        print(f"torchmlpr {__version__}")
    elif wants_help and (page := usage.of_command(config_file, rest)):
        print(page)
    elif not _succeeds(config_file, arguments, wants_help):
        sys.exit(1)


def _succeeds(config_file: Path, arguments: Sequence[str], wants_help: bool) -> bool:
    command, is_sweep = config_file.stem, bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    resumes = command == "train" and any(re.match(r"resume=(?!null$)", argument) for argument in arguments)
    try:
        from torchmlpr.app.launching import launch

        with _among_ranks(command, arguments, is_sweep) as scratch:
            if resumes and not wants_help:
                return _resume(arguments, scratch)
            return launch(config_file, arguments, is_sweep, scratch)
    except OSError as error:
        fail(f'"{error.filename}" cannot be used: {error.strerror}.' if error.filename else str(error))
    except KeyboardInterrupt:
        fail("Interrupted.", INTERRUPTED)


def _among_ranks(command: str, arguments: Sequence[str], is_sweep: bool) -> AbstractContextManager[Path | None]:
    if os.getenv("WORLD_SIZE", "1") == "1":
        return nullcontext()
    if command != "train" or is_sweep:
        refused = "a sweep" if is_sweep else command
        fail(f"Only a single train can be split among ranks. Run {refused} without torchrun.")
    from torchmlpr.app.sharing import as_a_rank

    devices = [each.partition("=")[2] for each in arguments if each.lstrip("+").startswith("device=")]
    return as_a_rank(["auto", *devices][-1])


def _resume(arguments: Sequence[str], scratch: Path | None) -> bool:
    from torchmlpr.app import jobs, overrides

    given = {key: overrides.plain(key, value) for key, _, value in (argument.partition("=") for argument in arguments)}
    return jobs.resume(Path(given.pop("resume")).absolute(), given, scratch)
