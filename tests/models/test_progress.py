import pytest

from torchmlpr import GPLVM, PPCA, BayesLinear, BayesLogistic, GPRegressor, Trainer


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
