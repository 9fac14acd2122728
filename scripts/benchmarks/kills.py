"""Each command, writing among a user's files, as it succeeds, fails and is killed: python scripts/benchmarks/kills.py

It needs a system that can fork, so that the imports are made once and every kill falls within the command's own work.
"""

import argparse
import io
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.image import imread
from safetensors.torch import load_file

from torchmlpr import load
from torchmlpr.app import cli, compare, jobs, launching, predict, study, sweep, test  # noqa: F401

ROWS = 120
COMMANDS = {
    "train": ("train data.path=table.csv split.test=0.2 checkpoint_every=0", "model.kernel=rbf(dims=[nope])"),
    "train, latent": ("train data.path=table.csv model=gplvm checkpoint_every=0", "model.n_components=99"),
    "sweep": ("train -m data.path=table.csv model=linear seed=0,1", "data.target=nope"),
    "predict": ("predict run=trained data.path=table.csv", "data.y_variance=nope"),
    "compare": ("compare data.path=table.csv", "models=[nope]"),
    "test": ("test run=trained", "ledger=table.csv"),
    "study": ("study study=normal", "seed=-1"),
}
BESIDE = (  # the command can work around these
    *("checkpoints/my_net.pt", "checkpoints/fit.safetensors", "figures/calibration.png", "figures/residuals.png"),
    *(".hydra/config.yaml", "projector_config.pbtxt", "events.out.tfevents.1", "0/notes.txt", "model.partial"),
)
IN_THE_WAY = (
    *("model.safetensors", "metrics.json", "reading.json", "sealed.json", "report.html", "checkpoints/settings.json"),
    *("checkpoints/fit-0001.safetensors", "predictions.csv", "extrapolated.csv", "latent.csv", "imputed.csv"),
    *("test.json", "test.html", "results.json", "sweep.csv", "multirun.yaml", "0/metrics.json", ".torchmlpr.lock"),
)


def _command(line: str) -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.argv = ["torchmlpr", *line.split()]
    cli.main()


def run(line: str, seconds: float | None = None) -> int | None:
    """The command's status. After so many seconds it is killed."""
    process = multiprocessing.get_context("fork").Process(target=_command, args=(line,))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode


def plant(names: tuple[str, ...]) -> dict[Path, bytes]:
    shutil.rmtree("mine", ignore_errors=True)
    files = {Path("mine", name): random.randbytes(100) for name in names}
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return files


def harmed(files: dict[Path, bytes]) -> int:
    return sum(not file.is_file() or file.read_bytes() != content for file, content in files.items())


def is_whole(file: Path) -> bool:
    content = file.read_bytes()
    checks = {
        ".json": lambda: json.loads(content),
        ".html": lambda: content.rstrip().endswith(b"</html>"),
        ".png": lambda: imread(file).size,
        ".csv": lambda: len(pd.read_csv(io.BytesIO(content))) in (2, ROWS),
        ".safetensors": lambda: load(file).summary() if file.stem == "model" else load_file(file),
    }
    try:
        return bool(checks.get(file.suffix, lambda: True)())
    except Exception:
        return False


def trial(name: str, kills: int) -> None:
    line, fault = f"{COMMANDS[name][0]} out=mine", COMMANDS[name][1]
    files, began = plant(BESIDE), time.perf_counter()
    statuses, seconds, lost = [run(line)], time.perf_counter() - began, harmed(files)
    for names, extra in ((BESIDE, fault), (BESIDE + IN_THE_WAY, "")):
        files = plant(names)
        statuses.append(run(f"{line} {extra}"))
        lost += harmed(files)
    killed = broken = finished = 0
    while killed < kills:
        files = plant(BESIDE)
        if run(line, random.uniform(0, seconds)) == 0:
            continue
        killed += 1
        broken += sum(not is_whole(file) for file in Path("mine").rglob("*") if file.is_file() and file not in files)
        resumes = name.startswith("train") and Path("mine/checkpoints/settings.json").exists()
        finished += run("train resume=mine" if resumes else line) == 0
        lost += harmed(files)
    print(
        f"{name}: status {statuses[0]} beside the user's files, {statuses[1]} on a fault, {statuses[2]} with files in "
        f"the way. {killed} kills, of which {finished} were then finished. {lost} files of the user's harmed, and "
        f"{broken} of ours incomplete.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=f"any of {'; '.join(COMMANDS)}; by default all")
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        x = np.random.default_rng(0).standard_normal((ROWS, 4))
        table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": np.sin(x[:, 0]) + 0.1 * x[:, 3]})
        table.to_csv("table.csv", index=False)
        run("train data.path=table.csv model=linear split.test=0.2 out=trained")
        for name in arguments.commands or COMMANDS:
            trial(name, arguments.kills)


if __name__ == "__main__":
    main()
