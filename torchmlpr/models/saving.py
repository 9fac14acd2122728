"""The model file: safetensors, with the structure as JSON in its metadata. See docs/files.md."""

import copy
import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from torchmlpr.core import checksums
from torchmlpr.core.errors import InputError
from torchmlpr.core.files import write_atomically
from torchmlpr.core.parameters import Parametrized, slots
from torchmlpr.core.stored import is_part, json_to_tensor, stored_tensors, tensor_to_json
from torchmlpr.models.registry import CLASSES

FORMAT_VERSION = checksums.FORMAT_VERSION
_KEY = "torchmlpr"
_EXTRA = "_extra_state"
_DTYPES = {"float64": torch.float64, "float32": torch.float32}


def save(model: Parametrized, path: str | os.PathLike[str]) -> None:
    if (file := Path(path).expanduser().resolve()).is_dir():  # a link is followed, and not replaced
        raise InputError(f'"{file}" is a folder. Give the name of a file, such as "model.safetensors".')
    write_atomically(file, as_bytes(model))


def as_bytes(model: Parametrized) -> bytes:
    tensors = model.state_dict()
    modules = model.named_modules(remove_duplicate=False)
    own = [name for name, module in modules if isinstance(module, Parametrized) and not is_part(module)]
    state = {name: tensor_to_json(tensors.pop(_joined(name, _EXTRA))) for name in own}
    description = {
        "dtype": str(next(itertools.chain(model.parameters(), model.buffers())).dtype).removeprefix("torch."),
        "structure": _describe(model, "", {}),
        "state": state,
    }
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies, {_KEY: json.dumps(checksums.stamped(description, copies))})


def _joined(path: str, name: object) -> str:
    return f"{path}.{name}".lstrip(".")


def _layers(module: nn.Module) -> list[str]:
    """The weights alone would fit a network with other activations, which would then predict nonsense.

    Only PyTorch's own layers are listed, so that users may rename theirs.
    """
    return [type(layer).__name__ for layer in module.modules() if type(layer).__module__.startswith("torch.nn.")]


def _describe(value: Any, path: str, seen: dict[int, str]) -> Any:
    if isinstance(value, list):
        return [_describe(item, _joined(path, index), seen) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"named": {key: _describe(item, _joined(path, key), seen) for key, item in value.items()}}
    if not isinstance(value, nn.Module):
        return value
    if seen.setdefault(id(value), path) != path:
        return {"same_as": seen[id(value)]}
    name = type(value).__name__
    if not isinstance(value, Parametrized) or CLASSES.get(name) is not type(value):
        return {"own_class": name, "layers": _layers(value)}
    arguments = {key: _describe(item, _joined(path, key), seen) for key, item in value._arguments().items()}
    return {"class": name, "arguments": arguments}


def load(path: str | os.PathLike[str], *, modules: Mapping[str, nn.Module] | None = None) -> Any:
    """Read a model that `save` wrote, onto the CPU. Nothing in the file is unpickled or run.

    `modules` supplies an instance of each kernel or network of your own, by its path in the model (such as
    "kernel.network") or its class name. The saved weights are loaded into it.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        advice = " Name the model.safetensors inside it." if (file / "model.safetensors").is_file() else ""
        raise InputError(f'"{file}" is a folder.{advice}' if file.is_dir() else f'There is no file "{file}".')
    try:
        with safe_open(file, framework="pt") as opened:
            metadata, names = opened.metadata() or {}, opened.keys()
            tensors = {name: opened.get_tensor(name) for name in names}
    except (SafetensorError, OSError, RuntimeError) as error:
        raise InputError(f'"{file}" is cut short, damaged or not a safetensors file ({error}).') from None
    if _KEY not in metadata:
        raise InputError(f'"{file}" holds no torchmlpr model: another program wrote it, or it is damaged.')
    try:
        description = json.loads(metadata[_KEY])
        checksums.verify(description, tensors, file, "Restore it from a copy, or fit the model again.")
        model = _build(description["structure"], "", modules or {}, {})
        for module in model.modules():
            if isinstance(module, Parametrized):  # a user's network keeps its own dtype
                module._apply(lambda tensor: tensor.to(_DTYPES[description["dtype"]]), recurse=False)
        tensors |= {_joined(name, _EXTRA): json_to_tensor(state) for name, state in description["state"].items()}
        model.load_state_dict(tensors)
        if "sha256" not in description:
            _require_matching_shapes(model)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = "does not fit the modules given" if modules else "is damaged"
        raise InputError(f'The model in "{file}" {cause}: {" ".join(str(error).split())}') from None
    return model


def _require_matching_shapes(model: nn.Module) -> None:
    """Loading takes tensors of any shape, and a file of format version 1 has no checksum to show that one was cut."""
    for module in model.modules():
        sizes = {
            row.name: len(each) for _, each, row in stored_tensors(module) if row.name in ("_x", "_y", "_y_variance")
        }
        if len(set(sizes.values())) > 1:
            raise ValueError(f"its training data differ in their numbers of rows: {sizes}.")
    for slot in slots(model):
        if slot.typical.ndim and (shape := slot.parameter.shape) != slot.typical.shape:
            raise ValueError(f"{slot.path} has the shape {tuple(shape)}, not {tuple(slot.typical.shape)}.")


def _build(node: Any, path: str, modules: Mapping[str, nn.Module], built: dict[str, nn.Module]) -> Any:
    if isinstance(node, list):
        return [_build(item, _joined(path, index), modules, built) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if "named" in node:
        return {key: _build(item, _joined(path, key), modules, built) for key, item in node["named"].items()}
    if "same_as" in node:
        return built[node["same_as"]]
    if "own_class" in node:
        supplied = modules.get(path, modules.get(node["own_class"]))
        if supplied is None:
            raise InputError(
                f"This model holds a {node['own_class']} of your own, whose code is not in the file. "
                f'Pass an instance for it: load(path, modules={{"{path}": {node["own_class"]}(...)}}).'
            )
        if (layers := _layers(supplied)) != node["layers"]:
            raise InputError(f'"{path}" had the layers {node["layers"]}, but the one in modules has {layers}.')
        built[path] = copy.deepcopy(supplied) if any(supplied is earlier for earlier in built.values()) else supplied
    elif known := CLASSES.get(node["class"]):
        arguments = {key: _build(item, _joined(path, key), modules, built) for key, item in node["arguments"].items()}
        built[path] = known(**arguments)
    else:
        raise InputError(f'The model file holds a "{node["class"]}", which this torchmlpr does not know. Upgrade it.')
    return built[path]
