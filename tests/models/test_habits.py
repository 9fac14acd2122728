"""What people do out of habit from pandas, PyTorch and scikit-learn either works or is told about."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

import torchmlpr
from torchmlpr import PPCA, BayesLinear, BayesLogistic, FitWarning, Gaussian, GPRegressor, InputError, Trainer, load
from torchmlpr.data import fill_gaps
from torchmlpr.evaluation import score
from torchmlpr.kernels import RBF, Deep

REGRESSORS = [GPRegressor, BayesLinear]


def network(width=32, activation=nn.Tanh):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, width), activation(), nn.Linear(width, 2))


@pytest.fixture
def noisy(rng):
    x = rng.standard_normal((600, 6))
    return x, np.tanh(x[:, 0] + x[:, 1]) + 0.3 * rng.standard_normal(600)


@pytest.mark.parametrize("make", [lambda net: GPRegressor(Deep(net)), BayesLinear], ids=["kernel", "basis"])
def test_a_network_is_stopped_before_its_error_bars_collapse(make, noisy):
    x, y = noisy
    stopped = make(network()).fit(x[:100], y[:100])
    with pytest.warns(FitWarning, match="did not converge"):
        full = make(network()).fit(x[:100], y[:100], trainer=Trainer(validation=0, max_steps=400))
    coverage = [score(model.predict(x[100:]), y[100:])["coverage"].value for model in (stopped, full)]
    assert coverage[0] > 0.88 > 0.7 > coverage[1]
    assert (stopped.fit_result.stop_reason, len(stopped.y)) == ("early_stopping", 100)
    assert "20 held-out rows worse" in stopped.summary()


def test_early_stopping_is_the_plain_fit_cut_short(noisy):
    x, y = (part[:100] for part in noisy)
    stopped = GPRegressor(Deep(network())).fit(x, y)
    with pytest.warns(FitWarning, match="did not converge"):
        plain = GPRegressor(Deep(network())).fit(
            x, y, trainer=Trainer(validation=0, max_steps=stopped.fit_result.steps)
        )
    assert stopped.fit_result.history == pytest.approx(plain.fit_result.history)


@pytest.mark.parametrize("make", [lambda net: GPRegressor(Deep(net)), BayesLinear], ids=["kernel", "basis"])
def test_predicting_with_dropout_switched_on_is_warned_of(make, noisy):
    model = make(nn.Sequential(nn.Linear(6, 3), nn.Dropout())).condition(*noisy)
    with pytest.warns(FitWarning, match="Dropout is in training mode"):
        model.predict(noisy[0])
    assert torch.equal(model.eval().predict(noisy[0]).mean, model.predict(noisy[0]).mean)


def test_a_kernel_that_another_model_has_refitted_is_warned_of(wave):
    (x, y), kernel = wave, RBF()
    first, second = GPRegressor(kernel).fit(x, y), GPRegressor(kernel).fit(x, 5 * y)
    second.predict(x), GPRegressor(kernel).condition(x, y).predict(x)
    with pytest.warns(FitWarning, match="Another model has since fitted"):
        first.predict(x)


@pytest.mark.parametrize("model", REGRESSORS)
def test_inputs_with_a_graph_or_with_the_target_are_warned_of(model, table):
    with pytest.warns(FitWarning, match='"growth" is also a column of x'):
        model().condition(table, table.growth)
    with pytest.warns(FitWarning, match="no gradient reaches what made it"):
        model().condition(nn.Linear(1, 2)(torch.tensor(table[["dose"]].to_numpy()).float()), table.growth)


@pytest.mark.parametrize(
    "fit", [GPRegressor().fit, BayesLogistic().fit, lambda x, y: torchmlpr.compare({"a": BayesLinear()}, x, y)]
)
def test_rows_whose_labels_are_in_another_order_are_refused(fit, table):
    with pytest.raises(InputError, match="same row labels in different orders"):
        fit(table[["dose"]].sort_values("dose"), table.growth > 11)


def test_calling_a_model_predicts_and_printing_it_summarises(surface):
    x, y = surface
    for model in (GPRegressor().condition(x, y), BayesLinear().condition(x, y), BayesLogistic().condition(x, y > 0)):
        assert torch.equal(model(x).mean, model.predict(x).mean)
        assert str(model) == model.summary()
    ppca = PPCA(1, standardize=True).fit(x)
    assert torch.equal(ppca(x).mean, ppca.transform(x).mean)
    assert repr(Trainer("adam", lr=0.1)) == "Trainer(optimizer='adam', lr=0.1)"


def test_a_prediction_becomes_a_table(surface):
    x, y = surface
    prediction = BayesLinear().fit(x, np.c_[y, 2 * y]).predict(x)
    frame = prediction.to_frame(["a", "b"], level=0.8)
    assert list(frame) == [f"{name}_{part}" for name in "ab" for part in ("mean", "std", "lower", "upper")]
    assert_close(frame.b_upper.to_numpy(), stats.norm.ppf(0.9, prediction.mean[:, 1], prediction.stddev[:, 1]))
    assert list(prediction[:, 0].to_frame()) == ["mean", "std", "lower", "upper"]
    classes = BayesLogistic().fit(x, np.where(y > 0, "up", "down")).predict(x).to_frame()
    assert ((classes.probability_up > classes.probability_down) == (classes.predicted == "up")).all()


def test_the_deviation_has_a_gradient_where_the_variance_is_zero():
    x = torch.zeros(1, 1, dtype=torch.float64, requires_grad=True)
    model = BayesLinear(intercept=False, prior_variance=1.0).condition([1.0, 2.0, 3.0], [1.1, 1.9, 3.2])
    model.predict(x, latent=True).stddev.backward()
    assert x.grad.item() == 0


def test_a_gaussian_has_intervals_and_a_divergence():
    p, q = Gaussian([0.0, 1.0], [[4.0, 0.0], [0.0, 1.0]]), Gaussian([0.0, 0.0], np.eye(2))
    assert p.interval(0.9).upper.tolist() == pytest.approx(stats.norm.ppf(0.95, [0, 1], [2, 1]))
    assert torch.distributions.kl_divergence(p, q).item() == pytest.approx((4 + 1 + 1 - 2 - np.log(4)) / 2)


def test_a_network_with_other_activations_is_not_loaded_into(noisy, tmp_path):
    model = GPRegressor(Deep(network()) + Deep(network())).condition(*noisy)
    model.kernel[1].network[0].bias.data += 1
    model.save(file := tmp_path / "model")
    with pytest.raises(InputError, match=r"had the layers .*'Tanh'.* has .*'ReLU'"):
        load(file, modules={"Sequential": network(activation=nn.ReLU)})
    assert torch.equal(load(file, modules={"Sequential": network()})(noisy[0]).mean, model(noisy[0]).mean)


def test_rare_levels_are_shrunk_like_common_ones(rng):
    """Against the textbook prior with one variance for all levels, and a wide one for the intercept."""
    levels = np.r_[np.zeros(100, int), np.arange(1, 31).repeat(2)]
    x, y = pd.DataFrame({"site": [f"s{n}" for n in levels]}), 2 * rng.normal(size=31)[levels] + rng.normal(size=160)
    model = BayesLinear().fit(x, y)
    design = pd.get_dummies(x).to_numpy(float)
    design = design - design.mean(0)
    ridge = (model.noise_variance / model.weight_variance).item() * np.eye(31)
    expected = y.mean() + design @ np.linalg.solve(design.T @ design + ridge, design.T @ (y - y.mean()))
    assert_close(model.predict(x).mean.numpy(), expected)


def test_scoring_the_cells_that_impute_was_given_is_refused(surface):
    whole = np.c_[surface] / np.c_[surface].std(0)
    hidden = np.zeros_like(whole, bool)
    hidden[::5, 0] = True
    filled = PPCA(1).fit(np.where(hidden, np.nan, whole)).impute()
    with pytest.raises(InputError, match="only the hidden ones"):
        score(filled, whole)
    assert score(filled[hidden], whole[hidden])["rmse"].value < 1


def test_columns_that_the_others_swamp_are_warned_of(rng):
    y = pd.DataFrame(rng.standard_normal((50, 8)) * np.repeat([100, 0.1], [5, 3]), columns=list("abcdefgh"))
    with pytest.warns(FitWarning, match='"f", "g", "h" varies far less'):
        PPCA().fit(y)


def test_gaps_are_filled_from_the_training_rows():
    training = pd.DataFrame({0: [1.0, 2.0, 9.0, None]})
    assert fill_gaps(training)[0].tolist() == [1, 2, 9, 2]
    assert fill_gaps(pd.DataFrame({0: [np.nan, 7.0]}), training)[0].tolist() == [2, 7]
