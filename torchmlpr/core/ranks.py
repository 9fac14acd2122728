"""The processes that share a fit, on torch.distributed.

The convention, for every model that can split its rows:

- A process group alone changes nothing. Only `fit(..., trainer=Trainer(distributed=True))` is collective: every
  rank makes that call, and passes its own share of the rows. The data are the shares in the order of the ranks.
  A model that can do so has the class attribute `_ranks = ALONE`; the Trainer refuses any other by name.
- `fit` takes its `Ranks` from `ranks_of(trainer)`, and agrees on columns and starting values through them.
  `Trainer.fit` sets `model._ranks` while it runs, for the loss to use; at any other time they are `ALONE`.
- Afterwards every rank holds the same whole model. `predict`, `summary` and `save` are local, so one rank can
  call them without the others, and the file loads in one process.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn

from torchmlpr.core.derivatives import call_with
from torchmlpr.core.errors import InputError, NumericalError

_SHARED_ERRORS = {error.__name__: error for error in (InputError, NumericalError)}
_GLOO_AND_NCCL = "cpu:gloo,cuda:nccl"


@dataclass(frozen=True)
class Ranks:
    """This process's `rank` among `size`. Every rank must call the same methods in the same order.

    With one rank they pass their arguments through. If another rank has died they raise `ConnectionError`.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def world(cls, device: str | torch.device = "auto") -> "Ranks":
        """All ranks of the default process group.

        Under torchrun it is started here if there is none yet, with the backend that suits the `device` setting.
        """
        if distributed.is_available() and not distributed.is_initialized() and int(os.getenv("WORLD_SIZE", 1)) > 1:
            spreads = str(device) in ("auto", "cuda") and torch.cuda.is_available()  # "cuda:N" is one card for all
            if spreads:
                torch.cuda.set_device(int(os.getenv("LOCAL_RANK", 0)) % torch.cuda.device_count())
            try:
                distributed.init_process_group(_GLOO_AND_NCCL if spreads and _suits_nccl() else "gloo")
            except (ValueError, RuntimeError) as error:
                raise ConnectionError(f"WORLD_SIZE is set, but the other ranks cannot be joined: {error}") from error
        if not (distributed.is_available() and distributed.is_initialized()):
            return ALONE
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share(self, count: int) -> slice:
        """This rank's part of `count` things that all ranks have."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of every rank's tensor. Its gradient reaches this rank's term alone; see `sum_over`."""
        return tensor if self.size == 1 else _Sum.apply(tensor)

    def sum_over(self, module: nn.Module, term: Callable[[], Tensor]) -> Tensor:
        """The sum of every rank's `term()`, whose gradient for the module's parameters is whole on each rank."""
        if self.size == 1:
            return term()
        free = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        common = _Common.apply(*free.values()) if free else ()
        own = call_with(module, dict(zip(free, common, strict=True)), term)
        return _Sum.apply(own, *common)  # so that a rank whose term is constant still joins the backward pass

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in the order of the ranks. They may differ in number. No gradient passes."""
        return rows if self.size == 1 else torch.cat(self._parts(rows.detach()))

    def each(self, function: Callable[[], Any]) -> list[Any]:
        """What `function` returns on each rank, as JSON values.

        An `InputError` or `NumericalError` on any rank is raised on all, so that none is left waiting.
        """
        if self.size == 1:
            return [function()]
        try:
            outcome = {"value": function()}
        except (InputError, NumericalError) as error:
            outcome = {"error": "InputError" if isinstance(error, InputError) else "NumericalError", "text": str(error)}
        outcomes = [json.loads(message) for message in self.messages(json.dumps(outcome).encode())]
        for rank, found in enumerate(outcomes):
            if "error" in found:
                raise _SHARED_ERRORS[found["error"]](f"Rank {rank}: {found['text']}")
        return [found["value"] for found in outcomes]

    def messages(self, content: bytes) -> list[bytes]:
        """Every rank's bytes."""
        if self.size == 1:
            return [content]
        own = torch.frombuffer(bytearray(b" " + content), dtype=torch.uint8)  # a buffer may not be empty
        return [part.numpy().tobytes()[1:] for part in self._parts(own)]

    def _parts(self, rows: Tensor) -> list[Tensor]:
        counts = torch.zeros(self.size, dtype=torch.int64)
        counts[self.rank] = len(rows)
        sizes = _all_reduced(counts).tolist()
        padded = _sendable(torch.cat([rows, rows.new_zeros(max(sizes) - len(rows), *rows.shape[1:])]))
        parts = [torch.empty_like(padded) for _ in sizes]
        with _connected():
            distributed.all_gather(parts, padded)
        return [part[:count].to(rows.device) for part, count in zip(parts, sizes, strict=True)]


ALONE = Ranks()


@contextmanager
def splitting(model: nn.Module, ranks: Ranks) -> Iterator[None]:
    """Let a model's loss be shared among these ranks for a while."""
    before = vars(model).get("_ranks", ALONE)
    vars(model)["_ranks"] = ranks
    try:
        yield
    finally:
        vars(model)["_ranks"] = before


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(f"Another rank has stopped or cannot be reached, so this one stops: {error}") from error


def _suits_nccl() -> bool:
    """NCCL refuses two ranks on one card. Without torchrun's count for this machine, all ranks may be on it."""
    here = int(os.getenv("LOCAL_WORLD_SIZE") or os.environ["WORLD_SIZE"])
    return distributed.is_nccl_available() and "LOCAL_RANK" in os.environ and here <= torch.cuda.device_count()


def _sendable(tensor: Tensor) -> Tensor:
    """A copy on a device that the process group's backend takes. Without NCCL, everything goes by way of the CPU."""
    backends = distributed.get_backend_config()
    if "nccl" not in backends:
        device = torch.device("cpu")
    elif "cpu" in backends and not tensor.is_cuda:
        device = tensor.device
    else:
        # In a group of NCCL alone, which the user started, the tensor's card is the only sign of the rank's own.
        device = tensor.device if tensor.is_cuda and "cpu" not in backends else torch.device("cuda")
    return tensor.detach().to(device, copy=True, memory_format=torch.contiguous_format)


def _all_reduced(tensor: Tensor) -> Tensor:
    total = _sendable(tensor)
    with _connected():
        distributed.all_reduce(total)
    return total.to(tensor.device)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, *awaited: Tensor) -> Tensor:
        ctx.awaited = awaited
        return _all_reduced(tensor)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return gradients[0], *map(torch.zeros_like, ctx.awaited)


class _Common(torch.autograd.Function):
    """Passes on tensors that are equal on all ranks, for use in a term of `sum`. Their gradients are summed."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("Second derivatives do not pass between ranks.")
        total = _all_reduced(torch.cat([gradient.reshape(-1).double() for gradient in gradients]))
        pieces = total.split([gradient.numel() for gradient in gradients])
        return tuple(piece.view(like.shape).to(like.dtype) for piece, like in zip(pieces, gradients, strict=True))
