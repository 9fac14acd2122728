"""PPCA on two gloo processes against one. They run this file as a program, and meet through a file."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from torchmlpr import PPCA, Trainer
from torchmlpr.core.ranks import Ranks, splitting


def outcome(rows, ranks):
    rng, found = np.random.default_rng(0), {}
    y = rng.standard_normal((90, 2)) @ rng.standard_normal((2, 6)) + 0.3 * rng.standard_normal((90, 6)) + 1e3
    for name, table in {"complete": y, "gaps": np.where(y > 1002, np.nan, y)}.items():
        model = PPCA(init="random").fit(table[rows], trainer=Trainer(max_steps=5, distributed=ranks.size > 1))
        with splitting(model, ranks):
            loss = model.loss()
            gradient = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])
        found[name] = torch.cat([loss.detach()[None], gradient, model.latent.flatten()])
    return found


def test_two_ranks_give_what_one_does(tmp_path):
    loopback, root = "lo0" if sys.platform == "darwin" else "lo", Path(__file__).parents[3]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(root)}
    jobs = [subprocess.Popen([sys.executable, "-Wignore", __file__, rank, tmp_path], env=environment) for rank in "01"]
    try:
        assert [job.wait(300) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    with warnings.catch_warnings(action="ignore"):
        expected = outcome(slice(None), Ranks())
    for rank in "01":
        assert_close(load_file(tmp_path / rank), expected, rtol=1e-9, atol=1e-9)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.distributed.init_process_group("gloo", f"file://{folder / 'store'}", rank=rank, world_size=2)
    save_file(outcome(slice(35, None) if rank else slice(35), Ranks.world()), folder / str(rank))
    torch.distributed.destroy_process_group()
