"""From settings to models."""

import ast
from typing import Any

from torchmlpr.app.inputs import Settings
from torchmlpr.core import syntax
from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import InputError
from torchmlpr.models.registry import NAMED


def model_from(settings: Settings) -> Any:
    """The model of the `model` group."""
    arguments = dict(settings)
    build = NAMED[one_of(arguments.pop("name"), "model", NAMED)]
    for name in ("noise_variance", "mean"):
        if isinstance(arguments.get(name), str):
            arguments[name] = syntax.value(syntax.tree(arguments[name], name))
    if str(arguments.get("projection")).isdecimal():
        arguments["projection"] = int(arguments["projection"])
    try:
        return build(**arguments)
    except TypeError as error:
        raise InputError(f"The model settings do not fit: {error}.") from None


def rivals_from(models: Any) -> dict[str, Any]:
    """The models of `compare`, from expressions such as `gp(kernel=rbf)`: a list of them, or a dict by name."""
    texts = list(models.values()) if isinstance(models, dict) else models if isinstance(models, list) else [models]
    names = list(models) if isinstance(models, dict) else texts
    if not texts or len(set(map(str, names))) < len(names):
        raise InputError("models must list different models, as in models=[linear,gp].")
    return {str(name): _rival(text) for name, text in zip(names, texts, strict=True)}


def _rival(text: str) -> Any:
    node = syntax.tree(text, "model")
    if isinstance(node, ast.Tuple):
        raise InputError(f"Put several models in brackets: models=[{text}].")
    if ast.unparse(node.func if isinstance(node, ast.Call) else node).lower() in NAMED:
        return syntax.build(node, "model", NAMED, nested=("kernel", "basis", "projection", "inference"))
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils import all_estimators

    known = NAMED | dict(all_estimators(["regressor", "classifier"]))
    return make_pipeline(StandardScaler(), syntax.build(node, "model", known))
