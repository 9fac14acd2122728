"""Values that float32 would blur, or whose squares no dtype can hold."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import GPLVM, PPCA, BayesLinear, BayesLogistic, FitWarning, GPRegressor, InputError, OccamEvidence, load
from torchmlpr.evaluation import compare
from torchmlpr.kernels import RBF

REGRESSORS = {
    "exact": GPRegressor,
    "sparse": partial(GPRegressor, inference="sparse(30)"),
    "linear": partial(BayesLinear, "polynomial(5)"),
    "radial, no rows": partial(BayesLinear, "radial(10)", keep_data=False),
    "fourier, no rows": partial(BayesLinear, "fourier(5)", keep_data=False),
}


@pytest.fixture(params=REGRESSORS)
def make(request):
    return REGRESSORS[request.param]


def assert_refused_and_untouched(model, action, cause):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match=cause):
        action()
    assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shifts", "cause"), [((1.6e9, 0), 'x, column "x0" lies far'), ((0, 4e7), 'y, column "y" lies')]
)
def test_float32_is_refused_for_data_far_from_zero(make, shifts, cause, wave):
    x, y = 100 * wave[0] + shifts[0], wave[1] + shifts[1]
    model, single = make().fit(x, y), make().float()
    for cast in (model.float, partial(model.to, torch.float32), partial(model.to, torch.zeros(1))):
        assert_refused_and_untouched(model, cast, cause)
    for take in (single.fit, single.condition):
        assert_refused_and_untouched(single, partial(take, x, y), cause)


def test_float32_gives_the_same_answer_for_years(make, wave):
    x, y = 2010 + wave[0], 300 + wave[1]
    model = make().fit(x, y)
    expected = model.predict(x).quantile(0.9).float()
    assert_close(model.float().predict(x).quantile(0.9), expected, rtol=0, atol=0.01)
    assert_close(make().float().fit(x, y).predict(x).quantile(0.9), expected, rtol=0, atol=0.02)


def test_float32_is_refused_for_detail_that_is_much_finer_than_the_spread(rng):
    x = 1.6e9 + np.r_[np.arange(40), 1e6 + np.arange(40)] * 100.0
    y = np.sin(x / 500) + 0.02 * rng.standard_normal(80)
    model = GPRegressor(RBF(500.0), noise_variance=4e-4).condition(x, y)
    assert_refused_and_untouched(model, model.float, "x, column")
    single = GPRegressor(RBF(500.0), noise_variance=4e-4).float()
    assert_refused_and_untouched(single, partial(single.condition, x, y), "x, column")


@pytest.mark.parametrize("keep_data", [True, False])
def test_an_update_in_float32_is_refused_once_the_rows_vary(keep_data):
    model = BayesLinear(keep_data=keep_data).float().update([1.6e9], [1.0])
    assert_refused_and_untouched(model, partial(model.update, [1.6e9 + 600], [2.0]), "far from zero")


def test_a_state_or_a_member_is_checked_before_anything_is_cast(wave):
    x, y = 1.6e9 + wave[0], wave[1]
    occam, single = OccamEvidence({"gp": GPRegressor()}, draws=200).fit(x, y), GPRegressor().float()
    assert_refused_and_untouched(occam, occam.float, "far from zero")
    assert_refused_and_untouched(single, partial(single.load_state_dict, occam.models["gp"].state_dict()), "far from")


def test_a_stored_float32_model_loads_whatever_its_data(wave, tmp_path):
    model = GPRegressor().float().condition(*wave)
    model.rows.x += 1e6
    model.save(tmp_path / "single")
    assert torch.equal(load(tmp_path / "single").x, model.x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", [GPRegressor, BayesLinear, BayesLogistic, PPCA, GPLVM, OccamEvidence, RBF])
def test_half_precision_is_refused(kind, dtype):
    model = kind()
    assert_refused_and_untouched(model, partial(model.to, dtype), "cannot compute in")


@pytest.mark.parametrize("kind", [GPRegressor, BayesLinear, BayesLogistic, PPCA, GPLVM])
def test_a_huge_input_is_named(kind, surface):
    x, y = surface
    x[11, 2] = -3e180
    with pytest.raises(InputError, match=r"row 11, column 2 is -3e\+180"):
        kind().fit(*([x] if kind in (PPCA, GPLVM) else [x, y > 0]))


def test_a_huge_target_or_new_input_is_named(make, wave):
    x, y = wave
    model = make().fit(x, y)
    with pytest.raises(InputError, match=r"x, row 1, column 0 is 2e\+155"):
        model.predict([1, 2e155])
    y[5] = 1e170
    for use in (model.fit, model.condition, model.update, partial(compare, {"model": model})):
        with pytest.raises(InputError, match=r"y, row 5, .* is 1e\+170"):
            use(x, y)


@pytest.mark.parametrize("model", [GPRegressor("polynomial(3)"), BayesLinear("polynomial(3)")])
def test_a_prediction_that_overflows_is_refused(model, wave):
    with pytest.raises(InputError, match="row 1 overflows"):
        model.condition(*wave).predict([1, 1e80])


@pytest.mark.parametrize(("scales", "cause"), [((1e-190, 1), "x, column"), ((1, 1e-190), "y, column")])
def test_a_scale_whose_square_underflows_is_named(make, scales, cause, wave):
    with pytest.raises(InputError, match=f"{cause} .* has a scale of only"):
        make().fit(wave[0] * scales[0], wave[1] * scales[1])


def test_a_column_that_is_tiny_in_all_rows_but_one_counts_as_zero_there(wave):
    x, y = wave
    tiny, zero = (GPRegressor().fit(np.c_[x, np.r_[1, size * x[1:]]], y) for size in (1e-200, 0))
    assert_close(tiny.loo().mean, zero.loo().mean)


@pytest.mark.parametrize("kind", [BayesLogistic, PPCA, GPLVM])
def test_classifiers_and_latent_models_make_the_same_checks(kind, wave):
    def data(x):
        return [x, wave[0] > 5] if kind is BayesLogistic else [np.c_[x, wave[0] + wave[1], wave[1]][:40]]

    make = kind if kind is BayesLogistic else partial(kind, 1, standardize=True)
    model, single = make().fit(*data(1.6e9 + 100 * wave[0])), make().float()
    assert_refused_and_untouched(model, model.float, 'column "x0" lies far')
    assert_refused_and_untouched(single, partial(single.fit, *data(1.6e9 + wave[0])), 'column "x0" lies far')
    with pytest.raises(InputError, match="has a scale of only"):
        make().fit(*data(1e-190 * wave[0]))
    with pytest.raises(InputError, match="row 0"):
        make().fit(*data(2010 + wave[0])).float()(data(1e60 + wave[0])[0])


def test_inputs_that_were_rounded_to_float32_before_predict_are_pointed_out(wave):
    x, y = wave
    assert GPRegressor().condition(x, y).predict(x.astype(np.float32)).mean.shape == (80,)
    with pytest.warns(FitWarning, match="float32, which rounds"):
        GPRegressor().condition(1.6e9 + 100 * x, y).predict(torch.tensor(1.6e9 + 100 * x).float())
