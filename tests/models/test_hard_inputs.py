"""The inputs on which users most often see such models fail, for every regressor and inference method."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import BayesLinear, BayesLogistic, FitWarning, GPRegressor, InputError, fixed
from torchmlpr.evaluation import compare, score, split

pytestmark = pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")

METHODS = {"exact": "exact", "sparse": "sparse(inducing=60)", "vecchia": "vecchia(20, prediction_neighbours=40)"}


@pytest.fixture(params=METHODS)
def gp(request):
    return partial(GPRegressor, inference=METHODS[request.param])


@pytest.fixture(params=[*METHODS, "linear"])
def make(request):
    return BayesLinear if request.param == "linear" else partial(GPRegressor, inference=METHODS[request.param])


def kinds(model):
    return {note.kind for note in model.fit_result.notes}


def rmse(prediction, truth):
    return float(np.sqrt(np.mean((prediction.mean.numpy() - truth) ** 2)))


def test_the_noise_is_learned_from_repeated_inputs(gp):
    model = gp().fit([0, 0, 1, 1, 2, 2], [0, 0.2, 1, 1.2, 0, 0.1])
    assert 0.5 < model.noise_variance.item() / 0.015 < 3  # the pairs' own variance
    assert model.predict([1]).mean.item() == pytest.approx(1.1, abs=0.1)


def test_noiseless_rows_of_identical_columns_are_interpolated_and_the_jitter_is_reported(gp):
    t = np.linspace(0, 3, 200)
    model = gp("rbf", noise_variance=0).fit(np.c_[t, t, t], np.sin(t))
    assert rmse(model.predict(np.c_[t, t, t]), np.sin(t)) < 1e-3
    assert "jitter" in kinds(model)


def test_joint_draws_at_coinciding_points_are_finite(make, wave):
    draws = make().fit(*wave).posterior([0.5, 0.5, 0.5 + 1e-12, *wave[0]]).sample((3,))
    assert draws.isfinite().all()
    assert_close(draws[:, 0], draws[:, 2], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("scale", "shift", "factor", "offset"),
    [(60, 1.7e9, 1, 0), (1e-6, 0, 1e9, 0), ([1e-3, 1e4], 0, 1e-9, 0), (1, 0, 1, 1e6)],
)
def test_units_do_not_matter(make, scale, shift, factor, offset, rng):
    x = np.c_[np.arange(100), rng.integers(0, 100, 100)]
    y = np.sin(x[:, 0] / 9) + x[:, 1] / 50 + 0.1 * rng.standard_normal(100)
    plain, moved = make().fit(x, y), make().fit(x * scale + shift, y * factor + offset)
    ours, theirs = moved.predict((x + 0.5) * scale + shift), plain.predict(x + 0.5)
    found = [
        (ours.mean - offset) / factor,
        ours.stddev / factor,
        moved.log_marginal_likelihood() + 100 * np.log(factor),
    ]
    assert_close(found, [theirs.mean, theirs.stddev, plain.log_marginal_likelihood()], rtol=1e-5, atol=1e-5)


def test_a_quick_wave_is_not_taken_for_noise(gp, rng):
    x, new = rng.uniform(0, 1, 200), np.linspace(0, 1, 100)
    assert rmse(gp().fit(x, np.sin(40 * x) + 0.2 * rng.standard_normal(200)).predict(new), np.sin(40 * new)) < 0.15


def test_a_smooth_function_of_seven_wide_columns_is_found(gp, rng):
    x = rng.uniform(0, 100, (200, 7))
    y = np.sin(x[:, 0] / 30) + x[:, 1:].mean(1) / 30
    assert rmse(gp().fit(x[:100], y[:100]).predict(x[100:]), y[100:]) < 0.1 * y.std()


def test_a_period_is_found_unaided(gp, rng):
    x = rng.uniform(0, 40, 150)
    model = gp("periodic").fit(x, np.sin(2 * np.pi * x / 5) + 0.2 * rng.standard_normal(150))
    assert model.kernel.period.item() == pytest.approx(5, rel=0.01)


def test_two_like_terms_take_different_scales(gp, rng):
    x = rng.uniform(0, 20, 150)
    model = gp("rbf + rbf").fit(x, 3 * np.sin(x / 3) + 0.5 * np.sin(3 * x) + 0.1 * rng.standard_normal(150))
    short, long = sorted(term.lengthscale.item() for term in model.kernel)
    assert long > 3 * short


def test_pure_noise_gives_the_mean_and_says_so(make, rng):
    x, draws = rng.standard_normal((100, 2)), 5 + rng.standard_normal((3, 100))
    models = [make().fit(x, y) for y in draws]
    assert sum("no_signal" in kinds(model) for model in models) >= 2  # chance sometimes does draw a pattern
    assert all(rmse(model.predict(x + 0.3), y.mean()) < 0.3 for model, y in zip(models, draws, strict=True))


def test_copied_rows_leave_the_intervals_honest_and_stay_on_one_side(make, rng):
    x = rng.uniform(0, 3, (1120, 2))
    y = np.sin(x[:, 0]) + x[:, 1] + 0.3 * rng.standard_normal(1120)
    rows = np.r_[:120, :40]
    model = make().fit(x[rows], y[rows])
    assert 0.9 < score(model.predict(x[120:]), y[120:])["coverage"].value < 0.99
    assert "repeats" in kinds(model)
    assert all(not set(rows[train]) & set(rows[held_out]) for train, held_out in split(x[rows], y[rows]))


def test_a_fresh_process_predicts_the_same_from_the_file_alone(wave, tmp_path):
    models = [BayesLinear().fit(*wave), *(GPRegressor(inference=each).fit(*wave) for each in METHODS.values())]
    for number, model in enumerate(models):
        model.save(tmp_path / str(number))
    program = "import torchmlpr; print([torchmlpr.load(n).predict([2.5]).quantile(0.9).item() for n in '0123'])"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path, env=environment)
    expected = [model.predict([2.5]).quantile(0.9).item() for model in models]
    assert list(map(float, printed.strip("[]\n").split(","))) == pytest.approx(expected, rel=1e-12)


def test_a_target_as_a_column_gives_the_same_numbers(make, wave):
    x, y = wave
    flat, tall = make().fit(x, y).predict(x), make().fit(x[:, None], y[:, None]).predict(x)
    assert (flat.log_prob(y[:, None]).shape, tall.log_prob(y).shape) == ((80,), (80, 1))
    assert_close(tall.log_prob(y)[:, 0], flat.log_prob(y[:, None]))
    assert score(flat, y[:, None]) == score(flat, y) == score(tall, y) == score(tall, y[:, None])


def test_any_real_input_is_accepted_and_none_is_aliased(make, rng):
    x, y = np.arange(30.0), np.round(8 * np.sin(np.arange(30) / 4) + rng.standard_normal(30))
    expected, frozen = make().fit(x, y).predict([3.5]).mean, x.copy()
    frozen.flags.writeable = False
    forms = [(x.astype(int), y.tolist()), (torch.tensor(x).float(), y), (frozen, y[::-1].copy()[::-1])]
    for inputs, targets in forms:
        assert_close(make().fit(inputs, targets).predict([3.5]).mean, expected)
    model = make().fit(x, y)
    x *= 0
    y *= 0
    assert_close(model.predict([3.5]).mean, expected)


def test_columns_and_categories_are_found_by_name_in_any_case(make, table):
    x = table.drop(columns="growth")
    model = make().fit(x, table.growth)
    shouted = table.assign(site=table.site.str.upper()).iloc[:, ::-1].rename(columns=str.upper)
    assert_close(model.predict(shouted).mean, model.predict(x).mean)
    with pytest.raises(InputError, match='"day"'):
        model.predict(x.drop(columns="day"))
    with pytest.warns(FitWarning, match='not seen: "moon"'):
        assert model.predict(x[:1].assign(site="moon")).stddev > model.predict(x[:1]).stddev


def test_known_variances_follow_their_rows_into_folds(make, rng):
    x, known = rng.uniform(0, 1, 100), np.where(rng.random(100) < 0.5, 1e-4, 4)
    y = 2 * x + np.sqrt(known) * rng.standard_normal(100)
    result = compare({"model": make()}, x, y, y_variance=known, cv=2, baselines=False)
    ideal = 0.5 * np.mean(np.log(2 * np.pi * known) + (y - 2 * x) ** 2 / known)
    assert result.scores("model")["nlpd"].value == pytest.approx(ideal, abs=0.2)


@pytest.mark.parametrize("inference", ["exact", "sparse(80)", "vecchia(4, prediction_neighbours=4)"])
def test_many_rows_are_predicted_in_bounded_memory(inference, wave):
    model, x = GPRegressor(inference=inference).condition(*wave), torch.linspace(0, 10, 60_000).double()
    with torch.profiler.profile(profile_memory=True) as profile:
        prediction = model.predict(x)
    assert prediction.stddev.isfinite().all()
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 0.9 * 8 * 80 * len(x)


def test_exact_inference_beyond_the_memory_is_refused_before_allocating():
    x = np.arange(1_000_000.0)
    with pytest.raises(InputError, match="vecchia"):
        GPRegressor(inference="exact").fit(x, x)


@pytest.mark.parametrize(
    ("where", "cause"), [("y", 'row 7, column "growth" is empty'), ("x", 'row 7, column "dose" is inf')]
)
def test_a_cell_that_is_not_finite_is_named(make, where, cause, table):
    table.loc[7, "growth" if where == "y" else "dose"] = np.nan if where == "y" else np.inf
    with pytest.raises(InputError, match=cause):
        make().fit(table.drop(columns="growth"), table.growth)


def test_variances_are_never_negative(gp):
    x = np.linspace(-1, 1, 10)
    model = gp("polynomial(2)", noise_variance=fixed(1e-10)).fit(x, x**2)
    grid = np.linspace(-2, 2, 201)
    assert min(each.variance.min() for each in (model.predict(grid, latent=True), model.loo(), model.posterior(x))) >= 0


@pytest.mark.parametrize("trouble", ["one row", "constant target", "constant column", "wide"])
def test_degenerate_data_give_a_finite_sensible_answer(make, trouble, rng):
    x = rng.standard_normal({"one row": (1, 2), "wide": (8, 30)}.get(trouble, (30, 2)))
    y = np.full(len(x), 3.0) if trouble == "constant target" else 3 + x[:, 0]
    x[:, 1] = 7 if trouble == "constant column" else x[:, 1]
    prediction = make().fit(x, y).predict(x)
    assert prediction.stddev.isfinite().all()
    assert rmse(prediction, y) <= y.std() + 1e-6


def test_a_line_is_surest_in_the_middle_of_its_data(rng):
    x, grid = np.linspace(80, 100, 50), np.arange(0.0, 120)
    model = BayesLinear().fit(x, 2 * x + rng.standard_normal(50))
    assert grid[model.predict(grid, latent=True).stddev.argmin()] == 90
    assert model.weights.stddev[-1] > 1


@pytest.mark.parametrize("how", ["assignment", "in place", "state"])
def test_no_prediction_outlives_a_change_of_lengthscale(gp, how, wave):
    model, fresh = gp().condition(*wave), gp("matern(lengthscale=0.7)").condition(*wave)
    model.predict([1.0])
    if how == "assignment":
        model.kernel.lengthscale = 0.7
    elif how == "in place":
        model.kernel.log_lengthscale.data.fill_(np.log(0.7))
    else:
        model.load_state_dict(fresh.state_dict())
    assert_close(model.predict([1.0, 2.0]).quantile(0.9), fresh.predict([1.0, 2.0]).quantile(0.9), rtol=1e-6, atol=1e-6)
    assert_close(model.predict([2.0]).mean, model.predict([1.0, 2.0]).mean[1:])


def test_the_limits_are_refused_quickly_and_by_name():
    with pytest.raises(InputError, match='"name" has 2,001 categories'):
        BayesLinear().fit(pd.DataFrame({"name": [f"n{i}" for i in range(2001)]}), np.arange(2001))
    for model in (BayesLinear(), BayesLogistic()):
        with pytest.raises(InputError, match="at most 5,000"):
            model.fit(np.eye(4, 50_000), [0, 1, 0, 1])
    with pytest.raises(InputError, match="at most 100 terms"):
        GPRegressor(" + ".join(["rbf"] * 200))
    with pytest.raises(InputError, match="cannot be read"):
        GPRegressor("(" * 5000 + "rbf" + ")" * 5000)
    with pytest.raises(InputError, match="at most 1,000,000"):
        GPRegressor("rbf" + " " * 1_000_000)
