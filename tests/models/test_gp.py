import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from torchmlpr import FitWarning, GPRegressor, InputError, fixed
from torchmlpr.kernels import RBF


def kinds(model):
    return [note.kind for note in model.fit_result.notes]


def test_intervals_cover_new_rows_and_noise_is_learned(rng):
    x = rng.uniform(0, 10, 5300)
    y = np.sin(x) + 0.3 * rng.standard_normal(5300)
    model = GPRegressor().fit(x[:300], y[:300])
    lower, upper = model.predict(x[300:]).interval(0.95)
    assert np.mean((lower.numpy() < y[300:]) & (y[300:] < upper.numpy())) == pytest.approx(0.95, abs=0.02)
    assert model.noise_variance.item() == pytest.approx(0.09, rel=0.2)


@pytest.mark.parametrize("kernel", ["matern", "rbf + rbf * periodic(dims=[0])", "linear * rq + polynomial + white"])
@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6)])
def test_units_change_the_answer_by_exactly_themselves(kernel, factor, shift, surface):
    x, y = surface
    moved = x * [60, 1e-6, 1e4] + [1.7e6, 0, -5]
    plain, scaled = (
        GPRegressor(kernel).fit(x[:80], y[:80]),
        GPRegressor(kernel).fit(moved[:80], factor * y[:80] + shift),
    )
    expected, found = plain.predict(x[80:]), scaled.predict(moved[80:])
    assert_close((found.mean - shift) / factor, expected.mean, rtol=0, atol=1e-6)
    assert_close(found.stddev / factor, expected.stddev, rtol=1e-5, atol=0)
    assert_close(
        scaled.log_marginal_likelihood(), plain.log_marginal_likelihood() - 80 * math.log(factor), rtol=0, atol=1e-4
    )


def test_outputs_of_different_sizes_each_get_their_own(wave, rng):
    x, y = wave
    both = np.column_stack([y, 1e4 * (np.cos(x) + 0.1 * rng.standard_normal(80))])
    model = GPRegressor().fit(x, both)
    assert model.predict([2.0]).mean[0].tolist() == pytest.approx([math.sin(2), 1e4 * math.cos(2)], rel=0.15)
    assert (model.output_scale.square() * model.noise_variance).sqrt().tolist() == pytest.approx([0.1, 1e3], rel=0.25)
    assert model.posterior([1.0, 2.0, 3.0]).sample((5,)).shape == (5, 3, 2)


def test_given_variances_are_in_data_units_with_several_outputs(wave):
    x, y = wave

    def make():
        return GPRegressor(RBF(1, variance=2), noise_variance=0.1, mean="zero")

    apart = sum(make().condition(x, column).log_marginal_likelihood() for column in (y, 5 * y))
    assert_close(make().condition(x, np.column_stack([y, 5 * y])).log_marginal_likelihood(), apart)


def test_a_linear_mean_starts_at_least_squares_and_extrapolates(wave):
    x, y = wave[0], wave[1] + 3 * wave[0]
    assert GPRegressor(mean="linear").condition(x, y).mean.slope.item() == pytest.approx(np.polyfit(x, y, 1)[0])
    assert GPRegressor(mean="linear").fit(x, y).predict([100.0]).mean.item() == pytest.approx(300, rel=0.05)
    assert GPRegressor(mean=fixed(7)).fit(*wave).predict([1e6]).mean.item() == pytest.approx(7)


def test_a_log_target_is_modelled_in_logs_and_reported_in_data_units(wave):
    x, y = wave
    logged, plain = GPRegressor(target_transform="log").fit(x, np.exp(y)), GPRegressor().fit(x, y)
    normal = plain.predict(x)
    reference = stats.lognorm(normal.stddev.numpy(), scale=normal.mean.exp().numpy())
    np.testing.assert_allclose(logged.predict(x).log_prob(np.exp(y)), reference.logpdf(np.exp(y)), rtol=1e-6)
    assert_close(logged.predict(x, latent=True).mean, normal.mean)
    assert_close(logged.log_marginal_likelihood(), plain.log_marginal_likelihood() - y.sum())
    with pytest.raises(InputError, match="positive targets, but row 0"):
        logged.fit([1, 2], [0, 1])


def test_known_variances_discount_their_rows(wave):
    x, y = wave
    known = np.where(np.arange(80) % 8 == 0, 1e4, 0.0)
    model = GPRegressor().fit(x, y + known / 100, y_variance=known)
    assert np.abs(model.predict(x).mean.numpy() - np.sin(x)).max() < 0.2
    assert_close(model.predict(x, y_variance=known).variance - model.predict(x).variance, torch.tensor(known))


def test_components_add_up_and_separate_two_scales(rng):
    x = np.linspace(0, 10, 200)
    slow, quick = 3 * np.sin(x / 2), 0.4 * np.sin(9 * x)
    model = GPRegressor("rbf + rbf").fit(x, slow + quick + 0.05 * rng.standard_normal(200))
    first, second = model.components(x).values()
    assert_close(first.mean + second.mean + model.mean.constant.item(), model.predict(x).mean)
    assert np.std(second.mean.numpy() - quick) < 0.08


def test_prior_draws_have_the_kernels_covariance_and_no_data_leaves_the_prior():
    model, x = GPRegressor(RBF(0.5, variance=2)), np.linspace(0, 1, 30)
    draws = model.prior(x).sample((50_000,), generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(draws.T.cov(), 2 * np.exp(-2 * (x[:, None] - x) ** 2), atol=0.05)
    assert_close(model.posterior(x).covariance_matrix, model.prior(x).covariance_matrix)
    with pytest.raises(InputError, match="no data yet"):
        model.predict(x)


def test_gradients_reach_x_alone_unless_asked(wave):
    model, x = GPRegressor().fit(*wave), torch.tensor([1.0, wave[0][0]], dtype=torch.float64, requires_grad=True)
    assert not model.predict(wave[0]).stddev.requires_grad
    assert torch.autograd.gradgradcheck(lambda new: model.predict(new).quantile(0.9), x, atol=1e-4)
    assert torch.autograd.gradcheck(lambda new: model.predict(new).quantile(0.9), x)
    model.predict(x).quantile(0.9).sum().backward()
    assert all(parameter.grad is None for parameter in model.parameters())

    model.predict(x, differentiable=True).quantile(0.9).sum().backward()
    before = model.predict(x).quantile(0.9).sum().item()
    model.log_noise_variance.data += 1e-6
    slope = (model.predict(x).quantile(0.9).sum().item() - before) / 1e-6
    assert model.log_noise_variance.grad.item() == pytest.approx(slope, rel=1e-4)
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.kernel, "lengthscale", 0.3),
        lambda model: model.kernel.log_lengthscale.data.sub_(1),
        lambda model: setattr(model.kernel, "nu", 0.5),
        lambda model: setattr(model, "kernel", "rbf"),
        lambda model: model.load_state_dict(GPRegressor().condition([1, 2], [3, 5]).state_dict()),
    ],
)
def test_no_cache_outlives_a_change(change, wave):
    model = GPRegressor().fit(*wave)
    with torch.inference_mode():
        before = model.predict(wave[0]).mean
    change(model)
    assert not torch.allclose(model.predict(wave[0]).mean, before)
    assert_close(model.predict(wave[0]).mean, copy.deepcopy(model).eval().predict(wave[0]).mean)


def test_predicting_reuses_the_fits_own_factorisation(wave, monkeypatch):
    model = GPRegressor().fit(*wave)
    monkeypatch.setattr("torchmlpr.inference.tiles.guarded_cholesky", None)
    assert model.eval().predict([2.0]).mean.item() == pytest.approx(math.sin(2), abs=0.1)


def test_a_row_is_predicted_alike_alone_and_in_a_batch(wave):
    model, x = GPRegressor().fit(*wave), np.linspace(0, 10, 10_000)
    assert_close(model.predict(x)[-1:].variance, model.predict(x[-1:]).variance)


def test_any_real_input_is_accepted_and_none_is_aliased():
    x, y = np.arange(12), np.arange(12.0) ** 2
    expected = GPRegressor().condition(x.astype(float), y).predict([2.5]).mean
    frozen = y[::-1].copy()
    frozen.flags.writeable = False
    for inputs, targets in [(x.tolist(), y.tolist()), (x[::-1], frozen), (torch.tensor(x).float(), pd.Series(y))]:
        assert_close(GPRegressor().condition(inputs, targets).predict([2.5]).mean, expected)
    model = GPRegressor().condition(inputs := torch.tensor(x).double(), y[:, None])
    inputs.zero_()
    assert_close(model.predict([2.5]).mean, expected[:, None])


def test_a_model_cast_to_float32_stays_so(wave):
    prediction = GPRegressor().float().fit(*wave).predict([2.0])
    assert prediction.mean.dtype == torch.float32
    assert prediction.mean.item() == pytest.approx(GPRegressor().fit(*wave).predict([2.0]).mean.item(), abs=0.01)


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        ([1, 2, 3], [1, np.nan, 3], {}, "y, row 1"),
        ([[1, 2], [3, np.inf]], [1, 2], {}, "x, row 1, column 1 is inf"),
        ([1, 2, 3], [1, 2], {}, "3 rows, but y has 2"),
        ([], [], {}, "no rows"),
        ([[1, 2], [3]], [1, 2], {}, "rectangular"),
        ([1, 2], ["a", "b"], {}, "y must be"),
        ([1, 2], [1, 2], {"y_variance": [1, -1]}, "row 1 is negative"),
        (np.eye(3), [1, 2, 3], {}, "lengthscale has 2 values"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(x, y, options, cause, surface):
    model = GPRegressor(RBF([1, 10])).fit(surface[0][:, :2], surface[1])
    before = model.summary()
    with pytest.raises(InputError, match=cause):
        model.fit(x, y, **options)
    assert model.summary() == before


class TestTables:
    @pytest.fixture
    def model(self, table):
        return GPRegressor().fit(table.drop(columns="growth"), table.growth)

    def test_columns_are_found_by_name(self, model, table):
        assert_close(model.predict(table[table.columns[::-1]]).mean, model.predict(model.x).mean)
        assert (model.predict(table).mean.numpy() - table.growth).std() < 0.11
        assert "kernel.lengthscale[site]" in model.summary()
        with pytest.raises(InputError, match='"dose"'):
            model.predict(table.drop(columns="dose"))

    def test_dates_count_in_days_however_they_are_held(self, model, table):
        zoned = table.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        for days in (table.day.astype(str), table.day.dt.date, zoned):
            assert_close(model.predict(table.assign(day=days)).mean, model.predict(table).mean)
        assert model.columns.encode(table)[:, 1].tolist() == (table.day - table.day.min()).dt.days.tolist()

    def test_times_with_a_zone_and_without_one_are_not_mixed_in_silence(self, model, table):
        local = table.assign(day=table.day.dt.tz_localize("Asia/Tokyo"))
        with pytest.warns(FitWarning, match="no time zone in training, and has the time zone Asia/Tokyo"):
            model.predict(local)
        zoned = GPRegressor().condition(local[["day"]], local.growth)
        with pytest.warns(FitWarning, match="Asia/Tokyo in training, and has no time zone"):
            zoned.predict(table)

    def test_an_unseen_category_is_flagged_and_uncertain_until_it_is_added(self, model, table):
        east = table[:20].assign(site="east", growth=table.growth[:20] * 0 + 11)
        with pytest.warns(FitWarning, match='"east"'):
            unseen = model.predict(east).stddev
        assert (unseen > 3 * model.predict(table[:20]).stddev).all()
        assert (model.update(east, east.growth).predict(east).stddev < unseen / 2).all()


class TestHardData:
    def test_noise_is_learned_from_replicates(self):
        model = GPRegressor().fit([0, 0, 1, 1, 2, 2], [0, 0.2, 1, 1.2, 0, 0.1])
        assert model.noise_variance.item() == pytest.approx(0.015, rel=0.6)

    def test_without_noise_it_interpolates_and_reports_jitter(self):
        x = np.linspace(0, 1, 200)[:, None].repeat(3, axis=1)
        with pytest.warns(FitWarning, match="jitter"):
            model = GPRegressor("rbf", noise_variance=0).fit(x, np.sin(6 * x[:, 0]))
        np.testing.assert_allclose(model.predict(x).mean, np.sin(6 * x[:, 0]), atol=1e-4)
        assert "jitter" in model.summary()
        assert model.posterior(np.vstack([x, x[:1], x[:1] + 1e-12])).sample((2,)).isfinite().all()

    @pytest.mark.parametrize("trend", [0, 20])
    def test_a_quick_wave_is_not_taken_for_noise(self, trend, rng):
        x = rng.uniform(0, 1, 200)
        truth = np.sin(40 * x) + trend * x
        assert (
            np.std(GPRegressor().fit(x, truth + 0.2 * rng.standard_normal(200)).predict(x).mean.numpy() - truth) < 0.12
        )

    def test_a_quick_pattern_in_two_columns_is_found(self, rng):
        x = rng.uniform(0, 1, (400, 2))
        truth = np.sin(18 * x).prod(1) + 5 * x[:, 0]
        assert (
            np.std(GPRegressor().fit(x, truth + 0.1 * rng.standard_normal(400)).predict(x).mean.numpy() - truth) < 0.12
        )

    def test_structure_that_the_kernel_cannot_hold_is_reported(self, wave):
        with pytest.warns(FitWarning, match="similar residuals"):
            GPRegressor("linear").fit(wave[0], wave[1] + wave[0])

    def test_a_period_is_found_unaided(self, rng):
        x = rng.uniform(0, 40, 150)
        model = GPRegressor("periodic").fit(x, np.sin(2 * np.pi * x / 5) + 0.2 * rng.standard_normal(150))
        assert model.kernel.period.item() == pytest.approx(5, rel=0.005)

    def test_pure_noise_is_called_noise(self, rng):
        with pytest.warns(FitWarning, match="no signal"):
            model = GPRegressor().fit(rng.standard_normal((150, 2)), 7 + rng.standard_normal(150))
        assert (model.predict(rng.standard_normal((200, 2))).mean - 7).abs().mean() < 0.25

    def test_copies_are_dropped_only_where_they_collapse_the_noise(self, rng):
        x = rng.standard_normal((120, 6))
        y, rows = np.sin(x).sum(1) + 0.5 * rng.standard_normal(120), np.r_[:120, :40]
        with pytest.warns(FitWarning, match="40 rows of 160"):
            dropped = GPRegressor().fit(x[rows], y[rows])
        assert dropped.hyperparameters() == pytest.approx(GPRegressor().fit(x, y).hyperparameters())
        assert len(GPRegressor().condition(x[rows], y[rows]).y) == 160
        assert len(GPRegressor(repeats="drop").condition(x[rows], y[rows]).y) == 120
        harmless = GPRegressor().fit(x[rows[:122], 0], (y + 3 * x[:, 0])[rows[:122]])
        assert (len(harmless.y), kinds(harmless)) == (122, ["repeats"])

    @pytest.mark.parametrize(
        ("x", "y", "cause"), [([3.0], [5.0], "fewer than 3"), ([1, 2, 3, 4], [5.0] * 4, "never varies")]
    )
    def test_degenerate_targets(self, x, y, cause):
        with pytest.warns(FitWarning, match=cause):
            prediction = GPRegressor().fit(x, y).predict([2.5])
        assert prediction.mean.item() == pytest.approx(5)
        assert prediction.stddev.isfinite().all()

    def test_a_constant_column_changes_nothing(self, wave):
        x, y = wave
        padded = np.column_stack([x, np.full(80, 0.998)])
        assert_close(
            GPRegressor().fit(padded, y).predict(padded).mean,
            GPRegressor().fit(x, y).predict(x).mean,
            atol=2e-3,
            rtol=0,
        )

    def test_variances_are_never_negative(self):
        x = np.linspace(-1, 1, 10)
        model = GPRegressor("polynomial", noise_variance=1e-10).condition(x, x**2)
        assert (model.predict(np.linspace(-3, 3, 500), latent=True).variance >= 0).all()

    def test_a_parameter_at_its_limit_is_noted(self):
        x = np.linspace(0, 1, 60)
        assert "noise_variance is at its lower limit" in GPRegressor("rbf").fit(x, np.sin(9 * x)).summary()
