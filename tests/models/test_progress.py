import pytest
import torch

from torchmlpr import GPLVM, PPCA, BayesLinear, BayesLogistic, GPRegressor, Trainer
from torchmlpr.core.progress import Work


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
@pytest.mark.parametrize("kind", [GPRegressor, BayesLinear, BayesLogistic, PPCA, GPLVM])
def test_a_fit_is_reported_while_it_starts_up_unless_it_is_to_be_silent(kind, surface, stderr, monkeypatch):
    x, y = surface[0] / [1, 10, 0.1], surface[1]
    data, adopt, stream, lines = [x[:30]] if kind in (PPCA, GPLVM) else [x, y > 0], kind._set_data, stderr(), []
    kind().fit(*data, trainer=Trainer(progress=False))
    assert not stream.getvalue()

    def slow(*arguments, **options):
        lines.append(stream.wait_for("Fitting"))
        return adopt(*arguments, **options)

    monkeypatch.setattr(kind, "_set_data", slow)
    kind().fit(*data)
    assert lines[0].endswith("Fitting (time left not yet known)")


@pytest.mark.parametrize("inference", ["exact", "sparse", "vecchia"])
def test_a_long_prediction_counts_its_rows(inference, surface, stderr, monkeypatch):
    model, stream, advance = GPRegressor(inference=inference).condition(*surface), stderr(), Work.advance

    def slow(work, count=1):
        advance(work, count)
        if work.done == 5000:
            stream.wait_for("5,000 of 5,000 rows")

    monkeypatch.setattr(Work, "advance", slow)
    model.predict(torch.zeros(5000, 3))
    assert "Predicting: 5,000 of 5,000 rows" in stream.getvalue()
