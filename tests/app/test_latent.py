import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchmlpr import GPLVM, PPCA, FitWarning, GPRegressor, InputError, load
from torchmlpr.evaluation import compare

LABELS = ["$x$", "<b>two\nlines", "=1+1"]


@pytest.fixture
def cells(command, rng):
    y = rng.standard_normal((45, 2)) @ rng.standard_normal((2, 6)) + 0.1 * rng.standard_normal((45, 6))
    frame = pd.DataFrame(y.round(4), columns=list("abcdef")).assign(
        stage=LABELS * 15, id=[f"{i:03}x" for i in range(45)]
    )
    frame.loc[[2, 9], "c"] = np.nan
    frame.to_csv("cells.csv", index=False)
    return frame


@pytest.mark.parametrize("model", ["ppca", "gplvm"])
def test_train_then_predict(model, command, cells):
    outcome = command("train", "data.path=cells.csv", "data.label=Stage", f"model={model}", "out=run")
    assert (outcome.status, outcome.err) == (0, "")
    saved, latent, filled = load("run/model.safetensors"), pd.read_csv("run/latent.csv"), pd.read_csv("run/imputed.csv")
    assert (saved.columns.names, list(latent.columns)) == (list("abcdef"), ["z1", "z2", "stage", "id"])
    assert latent[["z1", "z2"]].to_numpy() == pytest.approx(saved.latent.numpy())
    assert latent.stage[2] == "'=1+1"
    assert filled.c.to_numpy() == pytest.approx(saved.impute(cells).mean[:, 2].numpy())
    assert (pd.read_csv("run/imputed_std.csv").c > 0).tolist() == cells.c.isna().tolist()
    assert Path("run/report.html").read_text().count("<img") == 4

    events = EventAccumulator("run", size_guidance={"images": 0}).Reload()
    assert len({image.encoded_image_string for image in events.Images("fit/latent")}) >= 2
    assert ("fit/loss_of_latents" in events.Tags()["scalars"]) == (model == "gplvm")
    assert next(Path("run").rglob("metadata.tsv")).read_text().splitlines() == ["$x$", "<b>two lines", "=1+1"] * 15

    cells[:4].drop(columns="stage").iloc[:, ::-1].to_csv("new.csv", index=False)
    assert command("predict", "run=run", "data.path=new.csv", "out=new").status == 0
    placed = pd.read_csv("new/latent.csv")
    assert placed[["z1", "z2"]].to_numpy() == pytest.approx(saved.transform(cells[:4]).mean.numpy())
    assert placed.log_density.to_numpy() == pytest.approx(saved.log_prob(cells[:4]).numpy())
    assert pd.read_csv("new/imputed.csv").c[2] == pytest.approx(filled.c[2])


@pytest.mark.parametrize("components", ["0", "1"])
def test_few_components_still_get_a_report(components, command, cells):
    outcome = command("train", "data.path=cells.csv", "data.label=a", "model=ppca", f"model.n_components={components}")
    assert (outcome.status, outcome.err) == (0, "")
    assert "a (it colours the plots)" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train model=ppca data.target=a", "data.label"),
        ("train model=gplvm model.n_components=9", "only 6 columns"),
        ("train model=ppca split.test=0.2", "fits all rows"),
        ("train model=ppca data.features=stage", "No column of numbers"),
        ("compare models=[ppca,gp]", "two kinds apart"),
    ],
)
def test_what_cannot_be_done_is_explained(arguments, cause, command, cells):
    outcome = command(*arguments.split(), "data.path=cells.csv")
    assert (outcome.status, cause in outcome.err) == (1, True)


def test_compare_scores_hidden_cells_beside_the_column_means(command, cells):
    assert command("compare", "data.path=cells.csv", "models=[ppca(n_components=1),ppca]", "out=c").status == 0
    assert json.loads(Path("c/metrics.json").read_text())["ranking"] == ["ppca", "ppca(n_components=1)", "column means"]


def test_each_cell_is_scored_once_and_never_seen(rng):
    y = rng.standard_normal((40, 7))
    with pytest.warns(FitWarning, match="no signal"):
        result = compare({"ppca": PPCA(3), "gp": GPLVM(1)}, y, cv=0.5)
    ((train, held_out),) = result.splits
    expected = np.sqrt(np.mean((y[held_out] - y[train].mean(0)) ** 2))
    assert result.scores("column means")["rmse"].value == pytest.approx(expected)
    assert result.ranking("rmse")[0] == "column means"
    with pytest.raises(InputError, match="needs a target"):
        compare({"gp": GPRegressor()}, y, baselines=False)
