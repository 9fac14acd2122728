"""Rewriting the library's advice, which is in Python's spelling, as the keys to type on the command line."""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace

from torchmlpr.app.usage import config_folder, settings_in
from torchmlpr.core.errors import Note

_ARGUMENT = r'(?<![\w.(])(?P<key>[a-z_]+)=(?P<value>"[^"]*"|True|False|None|\d+(?:\.\d+)?)'
# A name alone is a setting after a word that tells the user to change it, or as the subject of a complaint.
_VERB = r"\b(?:[Rr]aise|[Ll]ower|[Tt]ry|[Ll]eave|[Gg]ive|smaller|larger) |^(?=\w+ (?:must|can) )"
_NAME = rf"(?P<verb>{_VERB})(?P<name>\w+)\b(?![=.]\S)"
_USERS_TEXT = r'"[^"]*"'
_PHRASES = {
    "use AutoRegressor": "use model=auto",
    "use GPClassifier": "use model=gp_classifier",
    'with time="NAME"': "with data.time=NAME",
    "in the series setting": "in data.series",
    "set series to": "set data.series to",
    "with fix()": "by writing fixed(VALUE) in its place",
    "a kernel with ard=False": 'kernel="matern(ard=false)"',
}


def as_keys(message: str, command: str = "train") -> str:
    """`standardize=True` becomes `model.standardize=true`, or for `compare`, `ppca(standardize=true)`."""
    if command == "study":  # its settings have names of their own
        return message
    for python, typed in _PHRASES.items():
        message = message.replace(python, typed.replace("model=", "") if command == "compare" else typed)
    keys = _keys()
    if message.startswith('Model "'):  # one of those that model=occam weighs, which are written as for compare
        command = "compare"

    def rewritten(found: re.Match[str]) -> str:
        name = found["key"] or found["name"]
        if name not in keys:
            return found[0]
        group, models = keys[name]
        if found["name"]:
            return found[0] if group == "model" and command == "compare" else f"{found['verb']}{group}.{name}"
        value = {"True": "true", "False": "false", "None": "null"}.get(found["value"], found["value"].strip('"'))
        if group == "model" and command == "compare":
            named = [model for model in models if re.match(rf'(Model )?"{model}\b', message)]
            return f"{(named or models)[0]}({name}={value})"
        return f"{group}.{name}={value}"

    return re.sub(f"{_ARGUMENT}|{_NAME}|{_USERS_TEXT}", rewritten, message)


def with_keys(notes: Iterable[Note], command: str = "train") -> tuple[Note, ...]:
    return tuple(replace(note, message=as_keys(note.message, command)) for note in notes)


@functools.cache
def _keys() -> dict[str, tuple[str, list[str]]]:
    """The group of each argument that is also a key, and the choices in that group which have it."""
    keys: dict[str, tuple[str, list[str]]] = {}
    for group in ("model", "trainer"):
        for file in sorted((config_folder() / group).glob("*.yaml")):
            for name in settings_in(file, "").keys() - {"name", "models"}:
                keys.setdefault(name, (group, []))[1].append(file.stem)
    return keys
