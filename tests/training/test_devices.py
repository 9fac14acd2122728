"""The choice of a device and of a backend, on a machine whose GPUs are mocks. Nothing is computed on them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import distributed

from torchmlpr import GPLVM, PPCA, BayesLinear, BayesLogistic, GPRegressor, InputError, Trainer
from torchmlpr.core import memory
from torchmlpr.core.ranks import Ranks
from torchmlpr.inference import tiles
from torchmlpr.inference.exact import solver as exact
from torchmlpr.kernels import Deep
from torchmlpr.training import Callback, devices
from torchmlpr.training.trainer import ranks_of

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def machine(monkeypatch):
    """One card of compute capability 8.6, which works. A test may change that."""
    card, ones = SimpleNamespace(count=1, capability=(8, 6), built=["sm_80", "sm_90"], fault=None), torch.ones

    def probe(*sizes, device=None, **options):
        if card.fault and device is not None and torch.device(device).type == "cuda":
            raise card.fault
        return ones(*sizes, **options)

    monkeypatch.setattr(torch, "ones", probe)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: card.count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card.capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: card.built)
    return card


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 1000), torch.nn.Tanh(), torch.nn.Linear(1000, 1000))


@pytest.mark.parametrize(
    ("make", "small", "large"),
    [
        (GPRegressor, (1000, 10), (2000, 10)),
        (GPRegressor, (300, 100), (300, 20_000)),
        (lambda: GPRegressor(inference="sparse(256)"), (3000, 5), (100_000, 5)),
        (lambda: GPRegressor(inference="vecchia"), (3000, 5), (100_000, 5)),
        (lambda: GPRegressor(Deep(network())), (100, 8), (500, 8)),
        (BayesLinear, (100_000, 20), (1_000_000, 100)),
        (PPCA, (2000, 64), (60_000, 784)),
        (GPLVM, (500, 12), (2000, 12)),
        (lambda: GPLVM(inference="variational"), (2000, 12), (100_000, 12)),
    ],
)
def test_auto_takes_a_gpu_only_for_large_work(make, small, large, machine):
    chosen = [devices.resolve_device("auto", work=devices.work_of(make(), shape)) for shape in (small, large)]
    assert chosen == [CPU, GPU]


def test_a_model_that_has_its_data_is_sized_by_them(machine, rng):
    x = rng.standard_normal((1500, 2))
    few, many = (GPRegressor().condition(x[:rows], x[:rows, 0]) for rows in (400, 1500))
    assert [devices.resolve_device("auto", each) for each in (few, many, None)] == [CPU, GPU, CPU]
    assert [devices.resolve_device("cpu", many), devices.resolve_device("cuda", few)] == [CPU, GPU]


@pytest.mark.parametrize("make", [GPRegressor, BayesLinear, BayesLogistic, PPCA, GPLVM])
@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
class TestEveryModel:
    @staticmethod
    def fit(make, surface, **settings):
        x, y = surface
        data = [x] if make in (PPCA, GPLVM) else [x, y > 0 if make is BayesLogistic else y]
        return make().fit(*data, trainer=Trainer(max_steps=2, **settings)).fit_result

    def test_a_small_fit_never_asks_about_the_gpu(self, make, surface, machine):
        machine.fault = AssertionError("asked")
        result = self.fit(make, surface)
        assert result.device == "cpu" and "device" not in [note.kind for note in result.notes]

    def test_a_large_fit_does_without_an_unusable_card_and_says_so(self, make, surface, machine, monkeypatch):
        monkeypatch.setattr(devices, "_LEAST_GPU_WORK", 1)
        machine.capability = (6, 1)
        result = self.fit(make, surface)
        (note,) = (note for note in result.notes if note.kind == "device")
        assert result.device == "cpu" and "capability 6.1" in note.message and "sm_80, sm_90" in note.message

    def test_running_out_of_memory_names_the_cpu_once(self, make, surface):
        class Greedy(Callback):
            def on_fit_start(self, state):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

        with pytest.raises(torch.OutOfMemoryError, match=r"(?s)device=cpu.*allocate 2.00 GiB") as caught:
            self.fit(make, surface, device="cpu", callbacks=[Greedy()])
        assert str(caught.value).count("device=cpu") == 1


@pytest.mark.parametrize(
    ("built", "capability", "usable"),
    [
        (["sm_80", "sm_90"], (8, 9), True),
        (["sm_86", "sm_90"], (8, 0), False),
        (["sm_75", "sm_90a"], (12, 0), False),
        (["sm_90", "compute_90"], (12, 0), True),
        (["sm_75", "compute_75"], (7, 0), False),
        (["gfx90a"], (9, 0), True),
    ],
)
def test_a_card_needs_kernels_of_its_own_generation_or_ones_to_compile(built, capability, usable, machine):
    machine.built, machine.capability = built, capability
    assert devices.resolve_device("auto", work=1e12) == (GPU if usable else CPU)


def test_naming_an_unusable_card_is_an_error(machine):
    machine.fault = RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")
    with pytest.raises(InputError, match=r'cannot be used.*no kernel image.*device"\. Set device=cpu'):
        Trainer(device="cuda")
    with pytest.raises(InputError, match="finds 1 GPU"):
        Trainer(device="cuda:1")


@pytest.mark.parametrize(
    ("cards", "ranks_here", "has_nccl", "device", "backend", "card"),
    [
        (2, 2, True, "auto", "cpu:gloo,cuda:nccl", 1),
        (2, 2, True, "cuda", "cpu:gloo,cuda:nccl", 1),
        (1, 2, True, "auto", "gloo", 0),
        (2, None, True, "auto", "gloo", 1),
        (2, 2, False, "auto", "gloo", 1),
        (2, 2, True, "cpu", "gloo", None),
        (2, 2, True, "cuda:0", "gloo", None),
    ],
)
def test_nccl_is_used_only_where_each_rank_has_a_card(
    cards, ranks_here, has_nccl, device, backend, card, machine, monkeypatch
):
    asked, machine.count = {}, cards
    for name, value in {"WORLD_SIZE": 4, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": ranks_here or ""}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(distributed, "init_process_group", lambda backend: asked.update(backend=backend))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: asked.update(card=index))
    assert ranks_of(Trainer(device=device, distributed=True)) == Ranks()
    assert (asked["backend"], asked.get("card")) == (backend, card)


@pytest.mark.parametrize("free", [2**26, 2**30, 2**36])
@pytest.mark.parametrize("leaves", [0, 5])
def test_a_gpus_tiles_cover_the_matrix_within_the_free_memory_and_are_counted(free, leaves, monkeypatch):
    class OnGPU:
        is_cuda, device, element_size, __len__ = True, GPU, lambda _: 8, lambda _: 1500

    monkeypatch.setattr(memory, "free_memory", lambda device: free)
    visits, held = np.zeros((1500, 1500), dtype=int), 0
    for tile in tiles.upper_tiles(OnGPU(), leaves=leaves):
        visits[tile.rows, tile.columns] += 1
        held = max(held, 8 * visits[tile.rows, tile.columns].size * tiles.copies_for(leaves))
    assert (visits[np.triu_indices(1500)] == 1).all()
    assert held <= min(free / 4, exact.bytes_needed(1500, 1, OnGPU()) - 2 * 8 * 1500**2)
    rows = next(tiles.row_tiles(10**9, 512, OnGPU(), leaves=leaves))
    assert min(free, 2**33) / 16 < 8 * rows.stop * 512 * tiles.copies_for(leaves) <= free / 4
