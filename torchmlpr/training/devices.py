"""Which device a model runs on.

"auto" follows the user's own choice where there is one: a model, a network or inputs that are on a GPU. Otherwise it
takes a GPU only for large work. A small fit makes thousands of short calls, each of which costs a GPU more to start
than it costs a processor to finish.

The work is the number of floating-point operations in one step of a fit, which a model estimates in
`_work(rows, columns)`.
"""

import math
import re
from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.memory import with_memory_advice
from torchmlpr.core.parameters import free_weights
from torchmlpr.core.text import counted

_LEAST_GPU_WORK = 2e9  # as in a step of exact inference on about 1,200 rows
_WORK_PER_WEIGHT = 6  # for each row: a product and a sum going forward, and twice that going back
_CPU = torch.device("cpu")


@with_memory_advice
def place(
    model: nn.Module, device: str | torch.device, *, inputs: Any = None, shape: tuple[int, ...] | None = None
) -> tuple[torch.device, tuple[Note, ...]]:
    """Move a model to the device that a setting stands for. Returns that, and a note if a GPU could not be used.

    `inputs` are as the user passed them, and `shape` is their (rows, columns). By default the model has its data.
    """
    chosen, notes = _automatic(model, inputs, work_of(model, shape)) if device == "auto" else (_named(device), ())
    if any(each.device != chosen for each in (*model.parameters(), *model.buffers())):
        model.to(chosen)
    return chosen, notes


def follow_parts(model: nn.Module) -> None:
    """Move a model to the GPU that a part of it is on, such as a kernel or a network that the user put there."""
    if torch.cuda.is_initialized() and (card := _card_of(model, None)):
        model.to(card)


def resolve_device(device: str | torch.device, model: nn.Module | None = None, *, work: float = 0.0) -> torch.device:
    """The device that a setting stands for, for a model that has its data, or for so much other work."""
    if device != "auto":
        return _named(device)
    return _automatic(model, None, work if model is None else max(work, work_of(model)))[0]


def work_of(model: nn.Module, shape: tuple[int, ...] | None = None) -> float:
    """For data of this shape. By default the data are the model's largest buffer."""
    if shape is None:
        shape = max((buffer.shape for buffer in model.buffers() if buffer.ndim), key=math.prod, default=(1,))
    rows, columns = shape[0], math.prod(shape[1:])
    own = getattr(model, "_work", lambda rows, columns: rows * columns)(rows, columns)
    return own + _WORK_PER_WEIGHT * rows * sum(weight.numel() for weight in free_weights(model))


def _card_of(model: nn.Module | None, inputs: Any) -> torch.device | None:
    placed = [inputs] if model is None else [*model.parameters(), *model.buffers(), inputs]
    return next((each.device for each in placed if isinstance(each, Tensor) and each.is_cuda), None)


def _automatic(model: nn.Module | None, inputs: Any, work: float) -> tuple[torch.device, tuple[Note, ...]]:
    if card := _card_of(model, inputs):
        return card, ()
    if work < _LEAST_GPU_WORK or not torch.cuda.is_available():
        return _CPU, ()
    if fault := _fault_of(None):
        return _CPU, (Note("device", f"The CPU was used, because the GPU cannot be: {fault}"),)
    return _card(None), ()


def _named(device: Any) -> torch.device:
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    if chosen.type == "cpu":
        return chosen
    if (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f'device is "{device}", but PyTorch finds {counted(torch.cuda.device_count(), "GPU")}.')
    if fault := _fault_of(chosen.index):
        raise InputError(f'device is "{device}", but that GPU cannot be used: {fault} Set device=cpu to do without it.')
    return _card(chosen.index)


def _card(index: int | None) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def _fault_of(index: int | None) -> str:
    """Why PyTorch cannot compute on a GPU that it finds, or "" if it can.

    `torch.cuda.is_available()` is true for a card that the build has no kernels for, and for one that is taken.
    """
    try:
        card, built = _card(index), torch.cuda.get_arch_list()
        major, minor = torch.cuda.get_device_capability(card)
        if not _has_kernels(built, 10 * major + minor):
            return (
                f"it has compute capability {major}.{minor}, and this build of PyTorch has kernels only for "
                f"{', '.join(built)}. https://pytorch.org/get-started/locally/ lists other builds."
            )
        torch.ones(1, device=card).add(1).item()
    except (RuntimeError, AssertionError) as error:  # the second, from a build without CUDA
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        return f'a first calculation on it failed with "{reason}".'
    return ""


def _has_kernels(built: list[str], capability: int) -> bool:
    """Code for sm_XY runs on X.Y and later minor versions; compute_XY is compiled on demand for any later card."""
    targets = [(found[1], int(found[2])) for name in built if (found := re.match(r"(sm|compute)_(\d+)", name))]
    return not targets or any(
        version <= capability and (kind == "compute" or version // 10 == capability // 10) for kind, version in targets
    )
