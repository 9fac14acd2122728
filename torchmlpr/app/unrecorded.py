"""Recognising our files by their content, in a run folder with no record of them.

Folders of format version 1 have none, and a copy that left out the hidden files has lost it.
"""

import base64
import re
from pathlib import Path

_HEAD = 2**20  # bytes, within which each file shows what it is
_JSON = rb'\{\s*"format_version": [12],\s*"%s":'
_PAGE = rb"(?s)<!doctype html>.*Made with torchmlpr [^<]*</p>\s*</body>\s*</html>\s*\Z"
_PREDICTIONS = rb'.*(_mean"?,.*_std"?,.*_lower"?,.*_(upper|median)|_predicted"?,.*_probability_[^,\n]*)"?\n'
_HYDRA = rb"(?s).*?app_name: torchmlpr (train|predict|compare|test|study)"
_LATENT = rb"z1[,\n]"

# Each file, the command that writes it, and how its content begins.
_SIGNATURES = [
    ("model.safetensors", "train", rb'(?s).{8}\{"__metadata__":\{"torchmlpr":"\{\\"format_version\\": [12],'),
    ("reading.json", "train", _JSON % b"decimal"),
    ("sealed.json", "train", _JSON % b"ledger"),
    ("checkpoints/settings.json", "train", _JSON % b"settings"),
    ("metrics.json", "train", _JSON % b"rows"),
    ("metrics.json", "compare", _JSON % b"metric"),
    ("results.json", "study", _JSON % b"study"),
    ("test.json", "test", _JSON % b"run"),
    ("predictions.csv", "predict", _PREDICTIONS),
    ("extrapolated.csv", "predict", _PREDICTIONS),
]


def our_files(folder: Path) -> dict[str, str]:
    """Each file that we wrote, with its command. If no command ran in this folder, there are none."""
    found = {name: command for name, command, signature in _SIGNATURES if _match(folder / name, signature)}
    settings = _settings(folder)
    if not settings and not any(name.endswith(".json") for name in found):
        return {}
    main = found.get("metrics.json") or found.get("results.json") or settings.get(".hydra/hydra.yaml", "train")
    if "checkpoints/settings.json" in found:
        saved = [*folder.glob("checkpoints/fit-*.safetensors"), folder / "checkpoints/interrupted.safetensors"]
        ours = (file for file in saved if _match(file, rb'(?s).{8}\{"__metadata__":\{"torchmlpr'))
        found |= {f"checkpoints/{file.name}": "train" for file in ours}
    if "predictions.csv" in found:
        drawn = (file for file in folder.glob("figures/*.png") if re.fullmatch(r"(forecast|grid)(_\d+)?", file.stem))
        found |= {f"figures/{file.name}": "predict" for file in drawn if _match(file, rb"(?s).{,99}Matplotlib")}
    trained = "metrics.json" in found and _match(folder / "metrics.json", rb'(?s).*"reconstruction_rmse"')
    predicted = _match(folder / "latent.csv", rb"(z\d+,)*log_density[,\n]")
    embedded = _embedded(folder, "train" if trained else "predict") if trained or predicted else {}
    return found | settings | embedded | _page(folder, "report.html", main) | _page(folder, "test.html", "test")


def _settings(folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in (*folder.glob(".hydra/hydra.yaml"), *folder.glob(".hydra/*/hydra.yaml")):
        if named := _match(file, _HYDRA):
            own = (file.with_stem(stem) for stem in ("config", "hydra", "overrides"))
            found |= {each.relative_to(folder).as_posix(): named[1].decode() for each in own if each.is_file()}
    if named := _match(folder / "multirun.yaml", _HYDRA):
        table = ["sweep.csv"] if _match(folder / "sweep.csv", rb"job,") else []
        found |= dict.fromkeys(["multirun.yaml", *table], "sweep")
    elif _match(folder / ".hydra/hydra.yaml", rb"(?s).*mode: MULTIRUN") and (folder / "error.txt").is_file():
        found["error.txt"] = found.get(".hydra/hydra.yaml", "train")
    return found


def _embedded(folder: Path, command: str) -> dict[str, str]:
    """A latent model's tables. The two of filled cells have the user's own column names, and are written together."""
    names = [name for name in ("latent.csv", "latent_std.csv") if _match(folder / name, _LATENT)]
    header = _match(folder / "imputed_std.csv", rb"[^\n]*\n")
    if names and header and _match(folder / "imputed.csv", re.escape(header[0])):
        names += ["imputed.csv", "imputed_std.csv"]
    return dict.fromkeys(names, command)


def _page(folder: Path, name: str, command: str) -> dict[str, str]:
    """A page, and the figures that it holds a copy of."""
    if not _match(folder / name, rb"<!doctype html>") or not re.match(_PAGE, page := (folder / name).read_bytes()):
        return {}
    shown = (
        file for file in folder.glob("figures/*.png") if b'base64,%s"' % base64.b64encode(file.read_bytes()) in page
    )
    return dict.fromkeys([name, *(f"figures/{file.name}" for file in shown)], command)


def _match(file: Path, signature: bytes) -> re.Match[bytes] | None:
    if not file.is_file() or file.is_symlink():
        return None
    with file.open("rb") as opened:
        return re.match(signature, opened.read(_HEAD))
