import ast
import importlib
from pathlib import Path

import pytest

from torchmlpr import InputError, studies
from torchmlpr.app.cli import config_folder
from torchmlpr.studies.catalogue import STUDIES


def test_every_study_has_its_settings_and_its_picture_in_the_manual():
    assert {path.stem for path in config_folder().glob("study/*.yaml")} == {"all", *STUDIES}
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "studies.md").read_text(encoding="utf-8")
    for name in STUDIES:
        assert f"## `{name}`" in manual
        assert f"(figures/{name}.png)" in manual
        assert (docs / "figures" / f"{name}.png").is_file()


PRESENTATION = ("torchmlpr.studies", "torchmlpr.plots.style", "torchmlpr.plots.picture", "torchmlpr.core.text")


@pytest.mark.parametrize("path", sorted(Path(studies.__file__).parent.glob("*.py")), ids=lambda path: path.stem)
def test_a_study_uses_only_the_public_library(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        module = node.module if isinstance(node, ast.ImportFrom) else ""
        if module.startswith("torchmlpr") and not module.startswith(PRESENTATION):
            assert {each.name for each in node.names} <= set(importlib.import_module(module).__all__)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("normal", {"draws": 1000.5}, "draws must be a whole number from 100 to"),
        ("normal", {"shift": True}, "shift must be a number"),
        ("normal", {"scale": float("nan")}, "scale must be a number"),
        ("normal", {"seed": -1}, "seed must be"),
        ("normal", {"colour": 1}, 'no setting "colour"'),
        ("peeking", {"looks": []}, "looks must be a rising list"),
        ("peeking", {"looks": [4, 2]}, "looks must be a rising list"),
        ("covariance", {"factor": [[1, 0], [0]]}, "factor must be a list of 2"),
        ("covariance", {"factor": [[1, 1], [1, 1]]}, "singular"),
        ("covariance", {"quadratic": [[1, 0], [0, -1]]}, "quadratic"),
        ("baselines", {"rows": 20}, "needs at least 26 rows"),
        ("estimators", {"sizes": [5, 50]}, "must exceed the 10 columns"),
    ],
)
def test_a_bad_setting_is_named(study, name, changes, message):
    with pytest.raises(InputError, match=message):
        study(name, **changes)
