"""The automatic models, on data whose truth is known."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from torchmlpr import (
    AutoClassifier,
    AutoRegressor,
    Callback,
    FitWarning,
    GPRegressor,
    InputError,
    Trainer,
    compare,
    load,
    plots,
)
from torchmlpr.callbacks import Checkpoint

quiet = pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
BRIEF = Trainer(max_steps=1)


def coverage(prediction, y):
    lower, upper = (end.numpy() for end in prediction.interval(0.95))
    return np.mean((lower <= y) & (y <= upper))


def rmse(prediction, y):
    return np.mean((prediction.mean.numpy() - y) ** 2) ** 0.5


def mixed_table(rng, rows):
    """A skewed column, a plain one with a close relative, and a category. The second result is the true function."""
    size, dose = rng.lognormal(0, 1, rows), rng.standard_normal(rows)
    x = pd.DataFrame({"size": size, "dose": dose, "echo": dose + 0.3 * rng.standard_normal(rows)})
    x["site"] = rng.choice(["north", "south", "west"], rows)
    return x, (np.log(size) + dose + x.site.map({"north": 0, "south": 1, "west": -1})).to_numpy()


@pytest.fixture(scope="module")
def fitted():
    x, f = mixed_table(rng := np.random.default_rng(0), 700)
    y = pd.Series(f + 0.2 * rng.standard_normal(700), name="yield")
    return AutoRegressor().fit(x[:150], y[:150]), x[150:], y[150:].to_numpy()


@pytest.fixture(scope="module")
def classifier():
    x, f = mixed_table(rng := np.random.default_rng(0), 700)
    y = np.where(2 * f + rng.logistic(size=700) > 0, "yes", "no")
    x.loc[::9, "echo"] = np.nan
    return AutoClassifier().fit(x[:150], y[:150]), x[150:], y[150:], f[150:]


def test_it_comes_close_to_the_noise_and_its_intervals_hold(fitted):
    model, x, y = fitted
    assert rmse(prediction := model.predict(x), y) < 0.23
    assert 0.92 < coverage(prediction, y) < 0.985
    assert coverage(model.loo(), model.y.numpy()) > 0.92


def test_the_summary_says_what_was_chosen(fitted):
    summary = fitted[0].summary()
    assert "a number of either sign" in summary and 'the long tail of "size".' in summary
    assert all(name in summary for name in fitted[0].members)
    assert "when it is fitted" in AutoRegressor().summary()


def test_the_members_predict_in_the_users_units_and_their_weights_combine_them(fitted):
    model, x, y = fitted
    weights, members = model.member_weights, model.members
    assert list(weights) == list(members) and sum(weights.values()) == pytest.approx(1)
    assert all(rmse(member.predict(x), y) < 0.3 for member in members.values())
    combined = sum(weights[name] * member.predict(x, latent=True).mean for name, member in members.items())
    assert_close(model.predict(x, latent=True).mean, combined)
    next(iter(members.values())).fit(x[:30], y[:30] + 9)
    assert_close(model.predict(x, latent=True).mean, combined)


def test_the_joint_posterior_has_the_latent_marginals(fitted):
    model, x, _ = fitted
    rows = x[:6].assign(dose=[np.nan, *x.dose[1:6]])
    joint, latent = model.posterior(rows), model.predict(rows, latent=True)
    assert_close((joint.mean, joint.stddev), (latent.mean, latent.stddev), rtol=1e-6, atol=1e-8)


TARGETS = {
    "positive": (lambda rng, f: np.exp(f + 0.3 * rng.standard_normal(len(f))), "a log scale"),
    "a whole number": (
        lambda rng, f: (np.maximum(f + 0.2 * rng.standard_normal(len(f)), 0) ** 2 * 20).round(),
        "exactly 0",
    ),
    "a count": (lambda rng, f: rng.poisson(np.exp(f)).astype(float), "negative binomial"),
    "between 0 and 1": (lambda rng, f: 1 / (1 + np.exp(-2 * f - 0.5 * rng.standard_normal(len(f)))), "a logit scale"),
    "never negative": (lambda rng, f: np.maximum(f + 0.7 + 0.3 * rng.standard_normal(len(f)), 0), "exactly 0"),
    "either sign": (lambda rng, f: np.minimum(f + 0.3 * rng.standard_normal(len(f)), 1.25), "exactly 1.25"),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_predictions_are_values_that_the_target_can_have(kind, rng):
    x = rng.standard_normal((1200, 2))
    y = TARGETS[kind][0](rng, x[:, 0] + np.sin(2 * x[:, 1]))
    prediction = (model := AutoRegressor().fit(x[:200], y[:200])).predict(x[200:])
    assert kind in model.summary() and TARGETS[kind][1] in model.summary()
    ends = torch.stack(prediction.interval(0.95))
    assert prediction.support.check(ends).all() and prediction.log_prob(y[200:]).isfinite().all()
    assert coverage(prediction, y[200:]) > 0.92
    assert prediction.mean.mean().item() == pytest.approx(y[200:].mean(), abs=0.12 * y.std())
    assert kind != "either sign" or ends.max() == 1.25


@quiet
def test_rare_amounts_keep_their_mean(rng):
    x = rng.standard_normal((300, 2))
    y = (rng.random(300) < 0.05 * np.exp(x[:, 0] / 2)) * rng.gamma(4, 1, 300)
    assert AutoRegressor().fit(x, y).predict(x).mean.mean().item() == pytest.approx(y.mean(), rel=0.15)


@quiet
@pytest.mark.parametrize("cells", [1, 2])
def test_few_distinct_rows_do_not_let_the_calibration_see_the_targets(cells, rng):
    x = np.arange(60.0) % cells
    prediction = AutoRegressor().fit(x, y := 3 * x + rng.standard_normal(60)).predict(x)
    assert prediction.stddev.mean().item() == pytest.approx((y - 3 * x).std(), rel=0.2)


@quiet
@pytest.mark.parametrize(("seed", "effect"), [(0, 0), (9, 0), (9, 4)])
def test_nor_does_a_category_without_an_effect(seed, effect):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"idle": rng.choice(["p", "q"], 200), "strong": effect * (np.arange(200) % 2)})
    prediction = AutoRegressor().fit(x, x.strong + rng.normal(size=200)).predict(x)
    assert prediction.stddev.min() > 0.8 and prediction.stddev.max() < 1.25


def test_an_empty_cell_among_booleans_is_one_like_any_other(wave):
    x = pd.DataFrame({"time": wave[0], "lit": np.arange(80) % 2 == 0})
    model = AutoRegressor().fit(x, wave[1] + x.lit)
    lit, unknown = model.predict(pd.DataFrame({"time": 5.0, "lit": [True, None]})).mean.tolist()
    assert (lit, unknown) == pytest.approx((np.sin(5) + 1, np.sin(5) + 0.5), abs=0.2)


def test_one_mistyped_target_does_not_stretch_the_predictions(wave):
    x, y = wave[0], np.where(np.arange(80) == 3, 1e5, wave[1] + 5)
    assert rmse(AutoRegressor().fit(x, y).predict(x), np.sin(x) + 5) < 0.1


def test_the_intervals_follow_uneven_noise(rng):
    x = rng.uniform(0, 1, (300, 2))
    y = 3 * x[:, 0] - 1.5 + (0.05 + 0.5 * x[:, 1]) * rng.standard_normal(300)
    quiet, noisy = AutoRegressor().fit(x, y).predict([[0.5, 0.1], [0.5, 0.9]]).stddev.tolist()
    assert quiet == pytest.approx(0.1, rel=0.4) and noisy == pytest.approx(0.5, rel=0.3)


def test_outliers_do_not_bend_the_fit(rng):
    x, grid = rng.uniform(0, 10, 150), np.linspace(0.5, 9.5, 50)
    y = np.sin(x) + 0.1 * rng.standard_normal(150)
    y[:8] += 10 * rng.choice([-1, 1], 8)
    model = AutoRegressor().fit(x, y)
    assert next(iter(model.member_weights)) == "robust"
    assert np.abs(model.predict(grid).median.numpy() - np.sin(grid)).mean() < 0.07


@quiet
def test_intervals_from_ten_rows_allow_for_the_uncertain_hyperparameters():
    found = []
    for seed in range(12):
        x = (rng := np.random.default_rng(seed)).standard_normal((60, 3))
        y = rng.multivariate_normal(np.zeros(60), np.exp(-np.square(x[:, None] - x).sum(2) / 8) + 0.04 * np.eye(60))
        found.append(coverage(AutoRegressor().fit(x[:10], y[:10]).predict(x[10:]), y[10:]))
    assert 0.88 < np.mean(found) < 0.995


def test_shifting_and_rescaling_change_the_answer_by_just_that(surface):
    x, y = surface[0][:50], surface[1][:50]
    first, second = (
        AutoRegressor().fit(x, y).predict(x),
        AutoRegressor().fit(x * 1e3 + 7, y * 50 - 9).predict(x * 1e3 + 7),
    )
    assert_close((first.mean * 50 - 9, first.stddev * 50), (second.mean, second.stddev), rtol=1e-3, atol=1e-3)


def test_an_empty_cell_widens_the_interval_by_what_is_not_known_of_it(fitted):
    """Without "dose", "echo" leaves it a standard deviation of 0.29. Without both it has 1, and its slope is 1."""
    model, x, y = fitted
    for names, added in [(["dose"], 0.29), (["dose", "echo"], 1.0), (["echo"], 0.0)]:
        prediction = model.predict(x.assign(**dict.fromkeys(names, np.nan)))
        assert prediction.stddev.median().item() == pytest.approx(np.hypot(0.22, added), rel=0.25)
        assert coverage(prediction, y) > 0.92


def test_a_fit_takes_empty_cells_and_learns_what_their_absence_means(rng):
    x, f = mixed_table(rng, 800)
    is_empty = rng.random(800) < 0.2
    y = f + 2 * is_empty + 0.2 * rng.standard_normal(800)
    x = x.assign(dose=x.dose.mask(is_empty), site=x.site.mask(rng.random(800) < 0.05), none=np.nan)
    prediction = (model := AutoRegressor().fit(x[:200], y[:200])).predict(x[200:])
    assert rmse(prediction, y[200:]) < 0.4 and coverage(prediction, y[200:]) > 0.92
    assert "Empty cells" in model.summary() and model.x.dose.isna().sum() == is_empty[:200].sum()
    assert len(plots.effects(model).axes) >= 5


def test_a_level_never_seen_widens_the_interval(fitted):
    model, x, _ = fitted
    with pytest.warns(FitWarning, match="has not seen"):
        unseen = model.predict(x.assign(site="east"))
    assert (unseen.stddev > 2 * model.predict(x).stddev).double().mean() > 0.9
    assert_close(model.predict(x.assign(site=None)).stddev, unseen.stddev)


def repeated(rng, units, times):
    x = pd.DataFrame({"day": np.tile(np.arange(times), units), "unit": np.repeat(np.arange(units), times)})
    x["age"] = rng.uniform(20, 60, units)[x.unit]
    level, slope = rng.standard_normal(units)[x.unit], 0.3 * rng.standard_normal(units)[x.unit]
    return x, (level + slope * (x.day - 2.5) + 0.2 * rng.standard_normal(len(x))).to_numpy()


def test_each_unit_gets_its_own_level_and_trend_and_a_new_one_a_wider_interval(rng):
    x, y = repeated(rng, 130, 8)
    known, early = x.unit < 30, x.day < 6
    model = AutoRegressor("unit").fit(x[known & early], y[known & early])
    later, new = model.predict(x[known & ~early]), model.predict(x[~known & early])
    assert rmse(later, y[known & ~early]) < 0.36  # 0.29 if the variances were known, and 1.2 without slopes
    assert new.stddev.mean().item() == pytest.approx(np.sqrt(1 + 0.09 * 35 / 12 + 0.04), rel=0.3)
    assert coverage(later, y[known & ~early]) > 0.85 and coverage(new, y[~known & early]) > 0.88
    assert '"unit" has 30 units, each with its own level and its own slope along "day".' in model.summary()
    joint = model.posterior(pd.DataFrame({"day": 2, "unit": [900, 900, 901], "age": 40})).covariance_matrix
    assert joint[0, 1] > 0.99 * joint[0, 0] and joint[0, 2] < 0.3 * joint[0, 0]


@quiet
def test_units_may_be_a_column_of_an_array_or_the_only_column(rng):
    x, y = repeated(rng, 12, 5)
    by_name, by_place = AutoRegressor("unit").fit(x, y), AutoRegressor(1).fit(x.to_numpy(), y)
    assert rmse(by_place.predict(x.to_numpy()), by_name.predict(x).mean.numpy()) < 1e-3
    (rows := torch.tensor(x.to_numpy(float))).requires_grad_()
    assert torch.autograd.grad(by_place.predict(rows).mean.sum(), rows)[0][:, 0].all()
    assert not compare({"auto": AutoRegressor(1)}, x, y, groups="unit", cv=0.3, baselines=False, trainer=BRIEF).failures
    alone = AutoRegressor("unit").fit(x[["unit"]], y).predict(x[["unit"]])
    assert rmse(alone, pd.Series(y).groupby(x.unit).transform("mean").to_numpy()) < 0.2


@quiet
def test_thousands_of_units_and_rows_are_fitted_by_an_approximation(rng, monkeypatch):
    monkeypatch.setattr("torchmlpr.models.auto.base._TRIAL_ROWS", 150)
    monkeypatch.setattr("torchmlpr.models.auto.base._SCORED_ROWS", 150)
    monkeypatch.setattr("torchmlpr.data.frames.MOST_LEVELS", 10)
    monkeypatch.setattr("torchmlpr.inference.auto._MOST_EXACT_ROWS", {"cpu": 200, "cuda": 200})
    monkeypatch.setattr("torchmlpr.inference.vecchia.posterior._USUAL_NEIGHBOURS", 32)
    x, y = repeated(rng, 80, 6)
    model = AutoRegressor("unit").fit(x[x.day != 2], y[x.day != 2])
    assert "too many for exact inference" in model.summary()
    assert rmse(model.predict(x[x.day == 2]), y[x.day == 2]) < 0.3


def test_an_exposure_multiplies_the_mean_count(rng):
    x, exposure = rng.uniform(-1, 1, 120), rng.uniform(1, 30, 120)
    model = AutoRegressor().fit(x, rng.poisson(exposure * np.exp(x)), exposure=exposure)
    assert model.predict([0.0, 0.5], exposure=10).mean.tolist() == pytest.approx([10, 16.5], rel=0.1)
    assert model.predict([0.5], latent=True).mean.item() == pytest.approx(1.65, rel=0.1)
    assert "negative binomial" in model.summary() and coverage(model.loo(), model.y.numpy()) > 0.9


def test_successes_out_of_trials_may_vary_more_than_a_binomial(rng):
    x = rng.uniform(-1, 1, 500)
    y = rng.binomial(100, stats.logistic.cdf(2 * x + 0.6 * rng.standard_normal(500)))
    prediction = AutoRegressor().fit(x[:120], y[:120], trials=100).predict(x[120:], trials=100)
    assert coverage(prediction, y[120:]) > 0.9 and prediction.interval().upper.max() <= 100


@pytest.mark.parametrize("ends", [(0.5, 3), (1.4, 1.4)])
def test_censored_times_give_the_uncensored_distribution(ends, rng):
    x = rng.uniform(-1, 1, 200)
    time, end = np.exp(x + 0.4 * rng.standard_normal(200)), rng.uniform(*ends, 200)
    model = AutoRegressor().fit(x, np.minimum(time, end), censored=time > end)
    assert model.predict([-0.5, 0.6]).median.tolist() == pytest.approx(np.exp([-0.5, 0.6]), rel=0.15)
    assert coverage(model.predict(x), time) > 0.9


def test_a_known_variance_lets_a_row_count_for_less(wave, rng):
    x, y = wave
    known = np.where(np.arange(80) % 2, 4.0, 0.0)
    model = AutoRegressor().fit(x, y + known**0.5 * rng.standard_normal(80), y_variance=known)
    assert rmse(model.predict(x), np.sin(x)) < 0.12
    assert model.predict([5.0], y_variance=4).stddev.item() == pytest.approx(2, rel=0.3)


def test_the_classifier_comes_close_to_the_true_probabilities(classifier):
    model, x, y, f = classifier
    best = -np.mean(stats.logistic.logcdf(np.where(y == "yes", 2 * f, -2 * f)))
    assert -model.predict(x).log_prob(y).mean() < best + 0.04
    assert model.classes == ("no", "yes") and model.loo().probs.shape == (150, 2)
    without = model.predict(x.assign(dose=np.nan, echo=np.nan, size=np.nan))
    assert without.entropy().mean() > 1.3 * model.predict(x).entropy().mean()


def test_ordered_classes_keep_their_order_and_units_their_own_odds(rng):
    x, order = pd.DataFrame({"x": rng.uniform(-1, 1, 160), "rater": np.arange(160) % 4}), ["low", "mid", "high"]
    f = 3 * x.x + np.array([-2, 0, 0, 2])[x.rater] + rng.logistic(size=160)
    model = AutoClassifier("rater", order=order).fit(x, np.array(order)[np.searchsorted([-1.5, 1.5], f)])
    assert model.classes == tuple(order)
    assert model.predict(pd.DataFrame({"x": [-0.3, 0, 0.3], "rater": [0, 1, 3]})).labels.tolist() == order


@pytest.mark.parametrize("name", ["fitted", "classifier"])
def test_a_model_survives_saving_copying_and_loading_its_state(name, request, tmp_path):
    model, x, *_ = request.getfixturevalue(name)
    x = x[:9].assign(dose=[np.nan, *x.dose[1:9]])
    model.save(tmp_path / "model")
    (blank := type(model)()).load_state_dict(model.state_dict())
    for other in (load(tmp_path / "model"), blank, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(other.predict(x).stddev, model.predict(x).stddev)
        assert other.summary() == model.summary()
    assert_close(copy.deepcopy(model).float().predict(x).mean.double(), model.predict(x).mean, rtol=0, atol=1e-2)


def test_update_and_condition_add_rows_and_hold_the_rest(fitted):
    model, x, y = fitted
    updated = copy.deepcopy(model).update(x[:20].assign(site="east"), y[:20] + 3)
    assert updated.hyperparameters() == model.hyperparameters() and updated.member_weights == model.member_weights
    assert (updated.predict(x[:20].assign(site="east")).mean - model.predict(x[:20]).mean).mean() > 2
    again = copy.deepcopy(model).condition(model.x, model.y)
    assert_close(again.predict(x).mean, model.predict(x).mean)
    assert AutoRegressor().condition(model.x, model.y).fit_result.steps == 0
    assert copy.deepcopy(model).fit(model.x, model.y, warm_start=True).fit_result.steps < model.fit_result.steps


def test_gradients_reach_x_and_on_request_the_parameters(surface):
    model, x = AutoRegressor().fit(*surface), torch.tensor([[0.3, 2.0, 0.0]], dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(model.predict(x).mean.sum(), x)
    step = torch.tensor([1e-6, 0, 0], dtype=torch.float64)
    assert slopes[0, 0].item() == pytest.approx(
        (model.predict(x + step).mean - model.predict(x).mean).item() / 1e-6, 1e-3
    )
    model.predict(x.detach(), differentiable=True).mean.sum().backward()
    assert any(each.grad is not None and each.grad.any() for each in model.parameters())
    assert model.loss().item() == pytest.approx(model.fit_result.loss)


class Stopper(Callback):
    def __init__(self, step):
        self.step, self.calls = step, []

    def on_fit_start(self, state):
        self.calls.append("start")

    def on_step(self, state):
        self.calls.append(state.step)
        state.stop = state.step == self.step

    def on_fit_end(self, state):
        self.calls.append(type(state.model).__name__)


def test_callbacks_see_one_fit_and_a_stopped_one_still_predicts(wave):
    model = AutoRegressor().fit(*wave, trainer=Trainer(callbacks=[whole := Stopper(0)]))
    assert whole.calls == ["start", *range(1, model.fit_result.steps + 1), "AutoRegressor"]
    model.fit(*wave, trainer=Trainer(callbacks=[Stopper(2)]))
    assert (model.fit_result.stop_reason, model.fit_result.steps) == ("callback", 2)
    assert rmse(model.predict(wave[0]), wave[1]) < 0.3


def test_checkpoints_give_the_same_model_without_optimising_again(wave, tmp_path):
    watches = [Stopper(0), Stopper(0)]
    first, again = (AutoRegressor().fit(*wave, trainer=Trainer(callbacks=[Checkpoint(tmp_path), w])) for w in watches)
    assert first.hyperparameters() == again.hyperparameters() and len(watches[1].calls) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: AutoRegressor("sight").fit(x, y), 'groups must name a column of x.*Did you mean "site"'),
        (lambda x, y: AutoRegressor(x.site), "name or the position of one column"),
        (lambda x, y: AutoRegressor().fit(x, np.c_[y, y]), "predicts one target"),
        (lambda x, y: AutoRegressor().fit(x.assign(dose=np.inf), y), "dose.*inf"),
        (lambda x, y: AutoRegressor().fit(x, y * np.nan), "y.*row 0"),
        (lambda x, y: AutoRegressor().fit(x, np.exp(y), trainer=BRIEF).condition(x, y), "differ in kind"),
        (lambda x, y: AutoRegressor().fit(x, y, exposure=1), "cannot be negative, but row"),
        (lambda x, y: AutoRegressor().fit(x, y**2, exposure=1, y_variance=1), "Pass only one"),
        (lambda x, y: AutoRegressor().fit(x, y, trainer=BRIEF).predict(x, exposure=2), "fitted without exposure"),
        (
            lambda x, y: AutoRegressor().fit(x, np.exp(y), trainer=BRIEF).update(x, y),
            "differ in kind.*Target: positive",
        ),
        (lambda x, y: AutoClassifier().predict(x), "no data yet"),
    ],
)
@quiet
def test_bad_input_is_named(call, message, rng):
    with pytest.raises(InputError, match=message):
        call(*mixed_table(rng, 30))


@pytest.mark.parametrize(
    ("rows", "target", "message"),
    [(40, "noise", "no signal"), (20, "constant", "never varies"), (2, "noise", "fewer than 3"), (1, "noise", "fewer")],
)
def test_a_fit_with_nothing_to_learn_says_so_and_still_predicts(rows, target, message, rng):
    x, y = rng.standard_normal((rows, 2)), rng.standard_normal(rows) if target == "noise" else np.full(rows, 2.5)
    with pytest.warns(FitWarning, match=message):
        prediction = AutoRegressor().fit(x, y).predict(x + 1)
    assert prediction.mean.isfinite().all() and prediction.stddev.isfinite().all()


@quiet
def test_in_a_comparison_only_a_model_with_groups_gets_their_column(rng):
    x, y = repeated(rng, 10, 4)
    seen = {}

    class Watch(Callback):
        def on_fit_end(self, state):
            seen[type(state.model).__name__] = state.model.columns.names

    models, trainer = {"auto": AutoRegressor("unit"), "gp": GPRegressor()}, Trainer(max_steps=1, callbacks=[Watch()])
    assert not compare(models, x, y, groups="unit", cv=2, baselines=False, trainer=trainer).failures
    assert seen == {"AutoRegressor": ["day", "unit", "age"], "GPRegressor": ["day", "age"]}
    x.loc[3, "age"] = np.nan
    assert len(compare({"auto": AutoRegressor()}, x, y, cv=2, trainer=BRIEF).ranking()) == 3
