"""The public surface as lines of text: each name with its signature, and each config key."""

import ast
import dataclasses
import inspect
from pathlib import Path

from omegaconf import OmegaConf

import torchmlpr

CONF = Path(__file__).parents[2] / "conf"
PINNED = Path(__file__).parent / "public.txt"
# PyTorch and scikit-learn call or generate these.
HOOKS = {"get_extra_state", "set_extra_state", "arg_constraints", "has_rsample", "support", "add_param_group"}
HOOKS |= {"register_parameter"}


def pinned():
    lines = (line.partition("(") for line in PINNED.read_text(encoding="utf-8").splitlines())
    return {name: bracket + rest for name, bracket, rest in lines}


def broken(old, new):
    """The names that are gone, or that would refuse or misread a call which they took."""
    return [name for name, signature in old.items() if name not in new or not _takes(new[name], signature)]


def _takes(new, old):
    if not old or not new:
        return bool(new) or not old
    (order, defaults), (old_order, old_defaults) = _parsed(new), _parsed(old)
    kept = all(name in defaults and default in (None, defaults[name]) for name, default in old_defaults.items())
    optional = all(default is not None for name, default in defaults.items() if name not in old_defaults)
    return kept and optional and order[: len(old_order)] == old_order


def _parsed(signature):
    """The positional names in order, and each argument's default as text, or None where it has none."""
    given = ast.parse(f"def f{signature}: ...").body[0].args
    order = [each.arg for each in given.posonlyargs + given.args]
    values = [None] * (len(order) - len(given.defaults)) + given.defaults + given.kw_defaults
    names = order + [each.arg for each in given.kwonlyargs]
    defaults = {name: value and ast.unparse(value) for name, value in zip(names, values, strict=True)}
    return order, defaults | {stars: "" for stars, rest in (("*", given.vararg), ("**", given.kwarg)) if rest}


def current():
    """From each name to its signature, which is empty for what cannot be called."""
    found, seen = {}, set()
    for package in (torchmlpr, *(getattr(torchmlpr, name) for name in torchmlpr._SUBPACKAGES)):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = _signature(value)
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                found |= {f"{path}.{key}": _signature(member) for key, member in _members(value)}
    for file in sorted(CONF.rglob("*.yaml")):
        name = file.relative_to(CONF).with_suffix("").as_posix()
        keys = _keys(OmegaConf.to_container(OmegaConf.load(file)), f"conf/{name}:")
        found |= dict.fromkeys([f"conf/{name}", *keys], "")
    return found


def _members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("torchmlpr.")]
    names = {name for base in own for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    names = {name for name in names - HOOKS if not name.startswith("_") and not name.endswith("_request")}
    return [(name, getattr(cls, name, None)) for name in sorted(names)]


def _signature(value):
    if not inspect.isfunction(value) and not (inspect.isclass(value) and _has_own_constructor(value)):
        return ""
    parameters = [
        each.replace(annotation=each.empty, default=each.default if _is_plain(each.default) else ...)
        for each in inspect.signature(value).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _has_own_constructor(cls):
    return dataclasses.is_dataclass(cls) or getattr(cls.__init__, "__module__", "").startswith("torchmlpr.")


def _is_plain(default):
    return default is inspect.Parameter.empty or isinstance(default, int | float | str | tuple | None)


def _keys(settings, prefix):
    for key, value in settings.items():
        if key not in ("defaults", "hydra"):
            yield from _keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]
