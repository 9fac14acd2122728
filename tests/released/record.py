"""Record what is new, and never change what was released: python tests/released/record.py"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import signatures
import stored

from torchmlpr.callbacks import Callback, Checkpoint
from torchmlpr.evaluation.ledger import record_look
from torchmlpr.models.saving import FORMAT_VERSION

FOLDER = Path(__file__).parent / f"format-{FORMAT_VERSION}"
COMMANDS = "train data.path=table.csv split.test=0.2", "predict run=run data.path=table.csv", "test run=run"


def names():
    """A signature is replaced only by one that takes all the calls that it took."""
    old, new = signatures.pinned() if signatures.PINNED.exists() else {}, signatures.current()
    if broken := signatures.broken(old, new):
        sys.exit(f"Released programs would break on {broken}.")
    signatures.PINNED.write_text("".join(f"{name}{signature}\n" for name, signature in new.items()), encoding="utf-8")


def models():
    for name, make in stored.recipes().items():
        if not (file := FOLDER / f"{name}.safetensors").exists():
            (model := make()).save(file)
            file.with_suffix(".json").write_text(json.dumps(stored.answers(model)) + "\n", encoding="utf-8")


def run_folder():
    """A sealed run from a table with decimal commas, its predictions, and a ledger with one look."""
    x, y, _ = stored.rows()
    with tempfile.TemporaryDirectory() as scratch:
        x.assign(growth=y).to_csv(Path(scratch, "table.csv"), sep=";", decimal=",", index=False)
        for command in COMMANDS:
            program = [sys.executable, "-c", "from torchmlpr.app.cli import main; main()"]
            subprocess.run([*program, *command.split(), "out=run"], cwd=scratch, check=True)
        shutil.copy(Path(scratch, "table.csv"), FOLDER)
        unread = shutil.ignore_patterns(".hydra", "events.*", "figures", "*.html", "*.log")
        shutil.copytree(Path(scratch, "run"), FOLDER / "run", ignore=unread)
    record_look(FOLDER / "test-ledger", json.loads((FOLDER / "run/sealed.json").read_bytes())["fingerprints"], "run")


def checkpoint():
    class Crash(Callback):
        def on_step(self, state):
            if state.step == 6:
                raise ConnectionAbortedError

    with contextlib.suppress(ConnectionAbortedError):
        stored.checkpointed_fit([Checkpoint(FOLDER / "checkpoint", every=0), Crash()])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    names()
    models()
    for name, write in {"run": run_folder, "checkpoint": checkpoint}.items():
        if not (FOLDER / name).exists():
            write()
