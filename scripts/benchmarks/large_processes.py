"""The rows of large.py that need several processes: two ranks on this machine, and a fit that is killed."""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness import synthetic

SPAWN = multiprocessing.get_context("spawn")


def fitted(name: str, rows: int, share: slice, *, killed_at: int = 0, **settings: Any) -> dict[str, Any]:
    """The first gradient, every loss and some predictions, of a fit to a share of the rows."""
    import warnings

    import torch

    from torchmlpr import BayesLinear, GPRegressor, Trainer
    from torchmlpr.training import Callback

    class Watch(Callback):
        def on_step(self, state: Any) -> None:
            gradients = [each.grad.reshape(-1) for each in state.model.parameters() if each.grad is not None]
            found.setdefault("gradient", torch.cat(gradients).cpu().numpy())
            if state.step == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

    warnings.simplefilter("ignore")
    (x, y), found = synthetic(rows), dict[str, Any]()
    model = BayesLinear() if name == "linear" else GPRegressor(inference=name)
    model.fit(x[share], y[share], trainer=Trainer(callbacks=[Watch(), *settings.pop("callbacks", ())], **settings))
    return found | {"loss": np.array(model.fit_result.history), "prediction": model.predict(x[:100]).mean.numpy()}


def one_rank(rank: int, folder: Path, name: str, killed_at: int, options: argparse.Namespace) -> None:
    from torch import distributed

    distributed.init_process_group("gloo", f"file://{folder / 'store'}", rank=rank, world_size=2)
    share, rows = slice(None, 3000) if rank == 0 else slice(3000, None), options.rows or 8000
    try:
        found = fitted(name, rows, share, killed_at=killed_at * rank, distributed=True, device=options.device)
    except ConnectionError as error:
        raise SystemExit(f"  rank {rank}: {str(error)[:60]}") from None
    np.savez(folder / f"{rank}.npz", **found)


def finished(*jobs: Any) -> list[int]:
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    return [job.exitcode for job in jobs]


def ranks(options: argparse.Namespace) -> None:
    """The first step's gradient and loss, and the end of the fit, on two ranks against one; then one is killed."""
    for name, killed_at in (("sparse(128)", 0), ("vecchia", 0), ("linear", 0), ("vecchia", 2)):
        with tempfile.TemporaryDirectory() as folder:
            began, arguments = time.perf_counter(), (Path(folder), name, killed_at, options)
            codes = finished(*(SPAWN.Process(target=one_rank, args=(rank, *arguments)) for rank in (0, 1)))
            if killed_at:
                print(f"With rank 1 killed, exit codes {codes} after {time.perf_counter() - began:.0f} s in all.")
                continue
            one, two = (
                fitted(name, options.rows or 8000, slice(None), device=options.device),
                np.load(f"{folder}/0.npz"),
            )
            pairs = {key: (one[key], two[key]) for key in ("gradient", "prediction")} | {
                "loss": (one["loss"][0], two["loss"][0])
            }
            errors = (f"  {key} {np.linalg.norm(a - b) / np.linalg.norm(a):.1e}" for key, (a, b) in pairs.items())
            print(f"{name:<12}" + "".join(errors))


def with_checkpoints(folder: Path, killed_at: int, options: argparse.Namespace) -> dict[str, Any]:
    from torchmlpr.callbacks import Checkpoint

    settings = {"callbacks": [Checkpoint(folder, every=0)], "device": options.device}
    return fitted(options.inference, options.rows or 8000, slice(None), killed_at=killed_at, **settings)


def resume(options: argparse.Namespace) -> None:
    """A fit that is killed with SIGKILL twice, and resumed, against one that is left alone."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        codes = [finished(SPAWN.Process(target=with_checkpoints, args=(folder, step, options))) for step in (3, 11)]
        resumed, whole = with_checkpoints(folder, 0, options), with_checkpoints(folder / "whole", 0, options)
        print(f"Exit codes {codes}; files {[path.name for path in folder.iterdir() if path.is_file()]}")
        for key in ("loss", "prediction"):
            print(f"Largest difference in {key}: {np.abs(resumed[key] - whole[key]).max()}")
