"""`GPClassifier`, and `BayesLogistic` with more than two classes."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.datasets import load_iris, make_moons
from sklearn.linear_model import LogisticRegression

import torchmlpr
from torchmlpr import BayesLogistic, FitWarning, GPClassifier, InputError, OccamEvidence, compare, fixed
from torchmlpr.evaluation import score

IRIS = load_iris(as_frame=True)
FLOWERS, SPECIES = IRIS.data, pd.Series(IRIS.target_names[IRIS.target], name="species")
GRADES = ["poor", "fair", "good", "best"]
MAKERS = [GPClassifier, BayesLogistic]


@pytest.fixture(scope="module", params=MAKERS)
def fitted(request):
    return request.param().fit(FLOWERS[::2], SPECIES[::2])


def test_three_species_are_told_apart(fitted):
    prediction, truth = fitted.predict(FLOWERS[1::2]), SPECIES[1::2]
    assert prediction.classes == ("setosa", "versicolor", "virginica")
    assert prediction.probs.sum(1).numpy() == pytest.approx(1)
    scores = score(prediction, truth)
    assert scores["accuracy"].value == (prediction.labels == truth).mean() > 0.94 and scores["log_loss"].value < 0.15
    errors = prediction.probs.numpy() - pd.get_dummies(truth).to_numpy()
    assert scores["brier"].value == pytest.approx((errors**2).sum(1).mean())
    assert list(prediction.to_frame("species"))[:2] == ["species_predicted", "species_probability_setosa"]


def test_draws_and_quantiles_are_codes_of_the_classes(fitted):
    prediction = fitted.predict(FLOWERS.iloc[[70, 133]])
    draws = prediction.sample(20_000, generator=torch.Generator().manual_seed(0))
    shares = torch.stack([(draws == code).double().mean(0) for code in range(3)], dim=1)
    assert shares.numpy() == pytest.approx(prediction.probs.numpy(), abs=0.015)
    assert torch.equal(prediction.log_prob(draws)[0], prediction.log_probs.gather(1, draws[0].long()[:, None])[:, 0])
    assert prediction.cdf(1).numpy() == pytest.approx(prediction.probs[:, :2].sum(1).numpy())
    assert prediction.variance.numpy() == pytest.approx(draws.var(0).numpy(), abs=0.015)


def test_copies_and_files_give_the_same_answers(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    for twin in (torchmlpr.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(fitted))):
        assert torch.allclose(twin.predict(FLOWERS).log_probs, fitted.predict(FLOWERS).log_probs, rtol=0, atol=1e-10)
        assert twin.summary() == fitted.summary()
    assert (copy.deepcopy(fitted).float().predict(FLOWERS).probs - fitted.predict(FLOWERS).probs).abs().max() < 0.01
    assert fitted.predict(FLOWERS[:0]).probs.shape == (0, 3)


def test_the_answer_depends_neither_on_units_nor_on_the_names_of_the_classes(fitted):
    names, x = {"setosa": "z", "versicolor": "a", "virginica": "m"}, 1000 + FLOWERS * [1, 10, 0.01, 1e4]
    other = type(fitted)().fit(x[::2], SPECIES[::2].map(names)).predict(x).probs[:, [2, 0, 1]]
    assert (other - fitted.predict(FLOWERS).probs).abs().max() < 0.01


def test_the_gradient_of_the_loss_is_that_of_its_value(fitted):
    model = copy.deepcopy(fitted)
    parameter = next(each for name, each in model.named_parameters() if name.endswith("variance"))
    parameter.detach().sub_(1)
    (gradient,) = torch.autograd.grad(model.loss(), parameter)
    losses = []
    for step in (1e-3, -2e-3):
        parameter.detach().add_(step)
        losses.append(model.loss().item())
    assert gradient.item() == pytest.approx(
        (losses[0] - losses[1]) / 2e-3, rel=0.1 if isinstance(model, BayesLogistic) else 1e-3
    )  # a softmax is averaged over draws


def test_a_softmax_with_a_wide_prior_is_near_maximum_likelihood(rng):
    x, truth = rng.standard_normal((1500, 2)), np.array([[1, 0, -1, 0], [0, 0.5, 0.5, -1], [0.2, 0, -0.4, 0.2]])
    y = (np.c_[x, np.ones(1500)] @ truth + rng.gumbel(size=(1500, 4))).argmax(1)
    model, peer = BayesLogistic(prior_variance=1e4).fit(x, y), LogisticRegression(C=1e9, tol=1e-9).fit(x, y)
    assert model.weights.mean.numpy() == pytest.approx(np.r_[peer.coef_.T, peer.intercept_[None]], abs=0.01)
    design, probs = np.c_[x, np.ones(1500)], peer.predict_proba(x)
    bends = probs[:, :, None] * (np.eye(4) - probs[:, None])
    covariance = np.linalg.pinv(np.einsum("na,nb,ncd->acbd", design, design, bends).reshape(12, 12), rcond=1e-9)
    assert model.weights.stddev.flatten().numpy() == pytest.approx(covariance.diagonal() ** 0.5, rel=0.02)
    assert model.predict(x).probs.numpy() == pytest.approx(probs, abs=0.01)


def test_two_classes_agree_with_a_brute_force_integral():
    x, y = np.linspace(-2, 2, 6)[:, None], np.array([0, 0, 0, 1, 0, 1])
    model = GPClassifier("rbf(1.5, variance=9)")
    model.mean = fixed(0.0)
    root = np.linalg.cholesky(9 * np.exp(-((x - x.T) ** 2) / 4.5) + 1e-10 * np.eye(6))
    f = stats.norm.ppf(stats.qmc.Sobol(6, seed=0).random(2**16)) @ root.T
    chances = special.expit((2 * y - 1) * f)
    weights = chances.prod(1)
    assert model.condition(x, y).log_marginal_likelihood().item() == pytest.approx(np.log(weights.mean()), abs=0.02)
    assert model.predict(x).probs[:, 1].numpy() == pytest.approx(weights @ special.expit(f) / weights.sum(), abs=0.01)
    left_out = weights.sum() / (weights[:, None] / chances).sum(0)
    assert model.loo().log_prob(y).exp().numpy() == pytest.approx(left_out, abs=0.02)


@pytest.mark.parametrize("inference", ["exact", "sparse(30)", "vecchia(20)"])
def test_a_curved_boundary_is_found_by_every_solver(inference):
    x, y = make_moons(400, noise=0.2, random_state=0)
    y = np.where(x[:, 0] > 1.5, 2, y)
    model = GPClassifier(inference=inference).fit(x[:150], y[:150])
    assert score(model.predict(x[150:]), y[150:])["log_loss"].value < 0.25
    assert score(model.loo(), y[:150])["accuracy"].value > 0.9
    assert model.posterior(x[:4]).sample().shape == model.predict(x[:4], latent=True).batch_shape == (4, 2)


def test_more_rows_are_added_with_the_hyperparameters_held():
    model = GPClassifier().fit(FLOWERS[::2], SPECIES[::2])
    whole = copy.deepcopy(model).condition(FLOWERS, SPECIES).predict(FLOWERS).probs
    assert (model.update(FLOWERS[1::2], SPECIES[1::2]).predict(FLOWERS).probs - whole).abs().max() < 1e-4
    with pytest.raises(InputError, match='row 0 is "rose"'):
        model.update(FLOWERS[:1], ["rose"])
    assert model.fit(FLOWERS[50:], SPECIES[50:]).predict(FLOWERS).probs.shape == (150, 2)


@pytest.mark.parametrize("inference", ["exact", "sparse(8)", "vecchia(5)"])
def test_a_model_may_be_conditioned_on_rows_of_one_of_its_classes(inference):
    x = np.linspace(0, 3, 30, endpoint=False)
    model = GPClassifier(inference=inference).condition(x, x.astype(int))
    for label in (0, 2):
        assert model.condition(x[:10], [label] * 10).predict([0.5]).labels.tolist() == [label]


def test_ordered_classes_follow_the_cumulative_logit(rng, tmp_path):
    x, thresholds = rng.uniform(-2, 2, 400), np.array([-2.0, 0.5, 1.5])
    y = np.array(GRADES)[np.searchsorted(thresholds, 2 * np.sin(x) + x + rng.logistic(size=400))]
    GPClassifier(order=GRADES).fit(x, y).save(tmp_path / "model.safetensors")
    model, new = torchmlpr.load(tmp_path / "model.safetensors"), np.array([-1.0, 0, 1])
    assert model.classes == tuple(GRADES)
    truth = special.expit(thresholds - (2 * np.sin(new) + new)[:, None])
    assert model.predict(new).probs.cumsum(1)[:, :3].numpy() == pytest.approx(truth, abs=0.1)
    assert [model.hyperparameters()[f"width[{name}]"] for name in GRADES[1:3]] == pytest.approx([2.5, 1], rel=0.25)


def test_an_order_may_have_two_classes_or_one_without_rows():
    x, y = np.arange(20.0), ["poor"] * 10 + ["good"] * 10
    assert GPClassifier(order=["poor", "good"]).fit(x, y).predict([19]).probs[0, 1] > 0.9
    assert GPClassifier(order=GRADES).fit(x, y).predict([0, 19]).labels.tolist() == ["poor", "good"]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (["poor", "fair"], 'row 10 is "good"'),
        ("poor", "must list the classes"),
        (["a", "b", "a"], '"a" more than once'),
    ],
)
def test_a_bad_order_is_named(order, message):
    with pytest.raises(InputError, match=message):
        GPClassifier(order=order).fit(np.arange(20.0), ["poor"] * 10 + ["good"] * 10)


@pytest.mark.parametrize("make", [*MAKERS, lambda: BayesLogistic(prior_variance=1e3)])
@pytest.mark.parametrize("count", [2, 3])
def test_separable_classes_give_finite_and_sure_answers(make, count):
    y = np.arange(60) % count
    x = y + np.linspace(0, 0.3, 60)
    prediction = make().fit(x, y).predict(x)
    assert prediction.log_probs.isfinite().all() and prediction.log_prob(y).exp().min() > 0.8


@pytest.mark.parametrize("make", MAKERS)
def test_a_class_with_one_row_is_named_with_its_row(make):
    with pytest.warns(FitWarning, match=r'Only one training row has the class "setossa" \(row 12\)'):
        prediction = make().fit(FLOWERS[::3], SPECIES.mask(SPECIES.index == 12, "setossa")[::3]).predict(FLOWERS[:1])
    assert prediction.labels.tolist() == ["setosa"]


@pytest.mark.parametrize("make", MAKERS)
def test_labels_that_differ_only_in_case_are_named(make):
    with pytest.warns(FitWarning, match='"No", "no " differ only in case or spaces'):
        make().fit(np.arange(30.0), np.repeat(["No", "no ", "yes"], 10))


@pytest.mark.parametrize("make", MAKERS)
def test_measurements_are_not_taken_for_classes(make):
    with pytest.raises(InputError, match="for a number, use a regressor"):
        make().fit(FLOWERS, FLOWERS.iloc[:, 0])


def test_classifiers_are_compared_even_where_a_fold_lacks_a_class():
    y, models = SPECIES.mask(SPECIES.index == 12, "rose")[::3], {"gp": GPClassifier(), "peer": LogisticRegression()}
    with pytest.warns(FitWarning):
        result = compare(models, FLOWERS[::3], y, cv=2)
    assert result.ranking()[-1] == "base rate" and not result.failures and np.isfinite(result.table().log_loss).all()


@pytest.mark.filterwarnings("ignore:The evidence of .* is unreliable")
def test_the_evidence_prefers_a_curve_where_no_line_will_do():
    x = np.linspace(-3, 3, 45)
    y = np.array(["a", "b", "c"])[np.arange(45) // 5 % 3]
    assert OccamEvidence({"line": BayesLogistic(), "gp": GPClassifier()}, method="laplace").fit(x, y).best == "gp"
