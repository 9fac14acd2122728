"""The record of one call of `Trainer.fit`, from which a later process can go on.

The code between descents is deterministic, so a resumed fit runs it again, and takes each descent's outcome from
the record instead of optimising. Only the descent that was under way needs its optimiser's state.
"""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from torchmlpr.core import checksums
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.ranks import Ranks
from torchmlpr.core.stored import is_part, own_tensors, stored_tensors, with_parts
from torchmlpr.core.text import listing
from torchmlpr.training.descent import Descent

if TYPE_CHECKING:
    from torchmlpr.training.trainer import Trainer

_KEY = "torchmlpr_checkpoint"
_TRAINER_SETTINGS = ("lr", "max_steps", "tolerance", "patience", "restarts", "validation", "seed")
_NO_SETTINGS = ("_", "training", "fit_result", "flat")  # the beginnings of attributes that do not affect a fit
_ADVICE = "Use another folder, or delete this file to start its fit afresh."
_DATA = {"_x": "x", "_y": "y", "_y_variance": "y_variance"}


class Store(Protocol):
    """Where one fit's record is kept."""

    name: str

    def read(self) -> bytes: ...

    def write(self, content: bytes) -> None: ...

    def is_due(self) -> bool: ...


class CheckpointRecord:
    """Without a store it does nothing. Among ranks the first alone reads and writes, and tells the others."""

    def __init__(
        self, store: Store | None, trainer: "Trainer", model: nn.Module, device: torch.device, ranks: Ranks
    ) -> None:
        self._store, self._model, self._device = store if ranks.rank == 0 else None, model, device
        self._done: list[dict[str, Any]] = []
        self._identity = self._store and _identity(trainer, model)
        self._content, self.seconds, self._recorded = b"", 0.0, list[dict[str, Any]]()
        ranks.each(self._open)
        if content := ranks.messages(self._content)[0]:
            record = _unpacked(content, "the first rank's checkpoint")
            self._recorded, self.seconds = record["descents"], record["seconds"]

    def _open(self) -> None:
        if self._store is None or not (content := self._store.read()):
            return
        name = self._store.name
        try:
            record = _unpacked(content, name)
            differences = _differences(record["identity"], json.loads(json.dumps(self._identity)))
        except InputError:
            raise
        except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError):
            raise InputError(f'"{name}" is damaged, or is no checkpoint. {_ADVICE}') from None
        if differences:
            raise InputError(f'The checkpoint "{name}" is of another fit, which differs in {differences}. {_ADVICE}')
        self._content = content

    def recalled(self) -> dict[str, Any] | None:
        """What is known of the next descent."""
        return self._recorded[len(self._done)] if len(self._done) < len(self._recorded) else None

    def restore_surroundings(self, memory: dict[str, Any]) -> None:
        torch.set_rng_state(memory["random"][0])
        if self._device.type == "cuda" and len(memory["random"]) > 1:
            torch.cuda.set_rng_state(memory["random"][1], self._device)
        for buffer, value in zip(self._buffers(), memory["buffers"], strict=True):
            buffer.copy_(value)

    def ended(self, descent: Descent) -> None:
        self._done.append(self._memory(descent) if self._store else {})

    def write(self, seconds: float, descent: Descent | None = None) -> None:
        """At the end of the fit, or if it is time to, after a step of this descent."""
        if self._store and (descent is None or self._store.is_due()):
            descents = self._done + ([self._memory(descent)] if descent else [])
            self._store.write(_packed({"identity": self._identity, "seconds": seconds, "descents": descents}))

    def _memory(self, descent: Descent) -> dict[str, Any]:
        random = [torch.get_rng_state()] + [torch.cuda.get_rng_state(d) for d in [self._device] if d.type == "cuda"]
        return descent.memory() | {"random": random, "buffers": [buffer.clone() for buffer in self._buffers()]}

    def _buffers(self) -> list[Tensor]:
        """Those that steps may change, such as a batch normalisation's. Our own modules' hold data."""
        foreign = [module for module in self._model.modules() if not isinstance(module, Parametrized)]
        return [buffer for module in foreign for buffer in module.buffers(recurse=False)]


def _identity(trainer: "Trainer", model: nn.Module) -> dict[str, dict[str, Any]]:
    choice = trainer.optimizer
    settings = {name: getattr(trainer, name) for name in _TRAINER_SETTINGS}
    settings["optimizer"] = choice.lower() if isinstance(choice, str) else getattr(choice, "__name__", "a function")
    tensors = {}
    for path, module in model.named_modules():
        if is_part(module):
            continue
        settings[path or "model"] = type(module).__name__
        attributes = {name: value for _, owner in with_parts(module) for name, value in vars(owner).items()}
        stored = {row.name: tensor for _, tensor, row in stored_tensors(module)}
        # Older checkpoints know nothing of these, and where sites last settled only affects the speed.
        unused = {row.name for _, tensor, row in stored_tensors(module) if row.optional and not tensor.numel()}
        for name, value in (attributes | own_tensors(module) | stored).items():
            if name in unused or name == "_settled":
                continue
            label = f"{path}.{name}".lstrip(".")
            if isinstance(value, Tensor):
                tensors[label] = _fingerprint(value)
            elif isinstance(value, int | float | str | None) and not name.startswith(_NO_SETTINGS):
                settings[label] = value
    settings["too large for exact inference"] = settings.pop("too_large", None)  # it depends on the machine
    return {"settings": settings, "tensors": tensors}


def _fingerprint(tensor: Tensor) -> list[Any]:
    """The shape and some sums of each column. A hash would take another machine's rounding for other data."""
    table = torch.atleast_1d(tensor.detach()).cpu().double().nan_to_num(0.0, 0.0, 0.0)
    table = (
        table.reshape(len(table), -1)
        if table.ndim == 2 and 0 < table.shape[1] <= 256 and len(table)
        else table.reshape(-1, 1)
    )
    probe = torch.randn(len(table), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    # A parameter has no units, and may be 0 but for rounding.
    sizes = table.norm(dim=0) + isinstance(tensor, nn.Parameter)
    return [[*tensor.shape, tensor.requires_grad], (probe @ table).tolist(), sizes.tolist()]


def _alike(old: Sequence[Any] | None, new: Sequence[Any] | None) -> bool:
    if old is None or new is None or old[0] != new[0]:
        return False
    return all(math.isclose(a, b, abs_tol=1e-9 * size) for a, b, size in zip(old[1], new[1], new[2], strict=True))


def _differences(old: dict[str, dict[str, Any]], new: dict[str, dict[str, Any]]) -> str:
    was, now = old["settings"], new["settings"]
    changed = [
        name
        for name in old["tensors"] | new["tensors"]
        if not _alike(*(each["tensors"].get(name) for each in (old, new)))
    ]
    if data := [_DATA[name] for name in changed if name in _DATA]:
        return f"its data ({', '.join(data)})"
    if settings := [
        f"{name} ({was.get(name)}, now {now.get(name)})" for name in was | now if was.get(name) != now.get(name)
    ]:
        return ", ".join(settings[:4])
    return f"its data, or where it starts or what it holds: {listing(changed, most=4)}" if changed else ""


def _packed(record: dict[str, Any]) -> bytes:
    tensors: dict[str, Tensor] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[str(len(tensors))] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": len(tensors) - 1}
        if isinstance(value, dict):  # an optimiser's keys are numbers, which JSON would turn into text
            return {"items": [[key, encoded(item)] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            return {type(value).__name__ if type(value) is tuple else "list": [encoded(item) for item in value]}
        if not isinstance(value, int | float | str | None):
            raise InputError(
                f"A checkpoint holds tensors and plain values, but the optimiser keeps a {type(value).__name__}."
            )
        return value

    description = {"record": encoded(record)}
    return safetensors.torch.save(tensors, {_KEY: json.dumps(checksums.stamped(description, tensors))})


def _unpacked(content: bytes, name: str) -> dict[str, Any]:
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    description = json.loads(header["__metadata__"][_KEY])
    checksums.verify(description, tensors, name, _ADVICE)

    def decoded(node: Any) -> Any:
        match node:
            case {"tensor": number}:
                return tensors[str(number)]
            case {"items": pairs}:
                return {key: decoded(item) for key, item in pairs}
            case {"list": items} | {"tuple": items}:
                return (list if "list" in node else tuple)(map(decoded, items))
        return node

    return decoded(description["record"])
