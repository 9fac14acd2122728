"""How long help and imports take, each in a new process: python scripts/benchmarks/startup.py [REPEATS]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import print_machine

COMMANDS = ("--help", "--version", "train --help", "study study=clt --help", "train --cfg job")
IMPORTS = ("import torchmlpr", "from torchmlpr import GPRegressor")
_MAIN = "from torchmlpr.app.cli import main; main()"
_TIMED = "import time; {before}; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"


def python(program: str, *arguments: str) -> str:
    root = Path(__file__).resolve().parents[2]
    return subprocess.check_output([sys.executable, "-c", program, *arguments], cwd=root, text=True)


def whole_process(program: str, *arguments: str) -> float:
    began = time.perf_counter()
    python(program, *arguments)
    return time.perf_counter() - began


def statement_alone(statement: str, before: str = "pass") -> float:
    return float(python(_TIMED.format(before=before, statement=statement)))


def main(repeats: int = 5) -> None:
    print_machine()
    jobs = {"python, doing nothing": partial(whole_process, "pass")}
    jobs |= {f"torchmlpr {line}": partial(whole_process, _MAIN, *line.split()) for line in COMMANDS}
    jobs |= {"import torch": partial(statement_alone, "import torch")}
    jobs |= {f"{statement}, after torch": partial(statement_alone, statement, "import torch") for statement in IMPORTS}
    # An installed package has its bytecode, which the first, uncounted call writes here.
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for name, job in jobs.items():
            seconds = [job() for _ in range(repeats + 1)][1:]
            print(
                f"{name:48} {statistics.median(seconds):6.3f} s  ({min(seconds):.3f} to {max(seconds):.3f})", flush=True
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
