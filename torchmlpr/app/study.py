"""The `study` command: run one worked study or all of them, and write figures, results and a report."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from torchmlpr.app.output import Output
from torchmlpr.app.pages import reserve_page, write_page
from torchmlpr.app.run_folder import write_results
from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import InputError
from torchmlpr.core.progress import working
from torchmlpr.studies.catalogue import STUDIES
from torchmlpr.training.devices import resolve_device

_RESULTS = "results.json"


def study(config: dict[str, Any], out: Output) -> None:
    chosen = config.get("study")
    if not isinstance(chosen, dict):
        raise InputError(f"Name a study with study=NAME. Choose from all, {', '.join(STUDIES)}.")
    resolve_device(config["device"])
    if chosen.get("name") == "all":
        _run_all({name: settings for name, settings in chosen.items() if name != "name"}, config, out)
    else:
        name = one_of(chosen.get("name"), "study", STUDIES)
        reserve_page(out, _RESULTS)
        _run(name, _arguments(name, chosen, config), out)
    print(f"Run folder: {out.path}\nOpen report.html there.")


def _run_all(chosen: dict[str, Any], config: dict[str, Any], out: Output) -> None:
    planned = {}
    for name, settings in chosen.items():  # so that a bad setting is found before any study has taken its time
        one_of(name, "study", STUDIES)
        try:
            planned[name] = _arguments(name, settings, config)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    reserve_page(out)
    with ExitStack() as held:
        folders = {name: held.enter_context(Output.open(out.path / name, "study")) for name in planned}
        for folder in folders.values():
            reserve_page(folder, _RESULTS)
        index = [(name, STUDIES[name].title, *_run(name, planned[name], folder)) for name, folder in folders.items()]
    write_page(out, "study.html", [], title="Worked studies", index=index)


def _arguments(name: str, settings: Any, config: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise InputError(f"Give a study's settings one by one, as study.{name}.KEY=VALUE.")
    return STUDIES[name].arguments(settings, seed=config["seed"], device=config["device"])


def _run(name: str, arguments: dict[str, Any], out: Output) -> tuple[str, list[str]]:
    entry = STUDIES[name]
    print(entry.title, flush=True)
    with working(f"Study {name}"):
        found = entry.run(**arguments)
    print(*(f"  {text}" for text in (found.setup, *found.sentences)), "", sep="\n", flush=True)
    content = {"study": name, "settings": arguments, "sentences": found.sentences, "results": found.results}
    write_results(out, _RESULTS, json.loads(json.dumps(content, default=_plain)))
    write_page(out, "study.html", found.figures, title=entry.title, setup=found.setup, **content)
    return found.setup, found.sentences


def _plain(value: Any) -> Any:
    """A dataclass as a dict, or a NumPy value as lists and numbers, so that JSON can hold it."""
    return value.tolist() if hasattr(value, "tolist") else asdict(value)
