import json
from pathlib import Path

import pytest

from torchmlpr import load
from torchmlpr.app.keys import as_keys


@pytest.mark.parametrize(
    ("python", "command", "typed"),
    [
        ("If so, set standardize=True.", "train", "If so, set model.standardize=true."),
        ('Try mean="linear" or a term.', "train", "Try model.mean=linear or a term."),
        ("It stopped. Raise max_steps.", "train", "It stopped. Raise trainer.max_steps."),
        ("Try restarts, or a smaller lr.", "compare", "Try trainer.restarts, or a smaller trainer.lr."),
        ("lr must be positive.", "train", "trainer.lr must be positive."),
        ('"ppca", in 2 splits: set standardize=True.', "compare", '"ppca", in 2 splits: set ppca(standardize=true).'),
        ('Model "ppca": set standardize=True.', "train", 'Model "ppca": set ppca(standardize=true).'),
        ("Use a kernel with ard=False.", "train", "Use model.kernel=matern(ard=false)."),
    ],
)
def test_advice_is_given_as_keys(python, command, typed):
    assert as_keys(python, command) == typed


@pytest.mark.parametrize(
    "message",
    ['Column "standardize=True" is empty.', "Try model.projection=pca.", "sparse(inducing=256) is used.", "Try more."],
)
def test_users_text_and_keys_stay_as_they_are(message):
    assert as_keys(message) == message


def test_advice_can_be_typed_as_it_stands_and_the_saved_model_keeps_pythons(command, table):
    table.assign(grams=1000 * table.growth).to_csv("units.csv", index=False)
    arguments = "train", "data.path=units.csv", "model=ppca", "model.n_components=1"
    said = command(*arguments, "out=run").out
    notes = json.loads(Path("run/metrics.json").read_bytes())["notes"]
    for text in (said, Path("run/report.html").read_text(encoding="utf-8"), str(notes)):
        assert "set model.standardize=true" in text
        assert "standardize=True" not in text
    assert "standardize=True" in load("run/model.safetensors").summary()
    assert "standardize" not in command(*arguments, "model.standardize=true").said
