import numpy as np
import pytest
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose
from scipy import stats

from torchmlpr.evaluation import split


def values(estimates):
    return np.array([each.value for each in estimates])


def errors(estimates):
    return np.array([each.standard_error for each in estimates])


class TestBaselines:
    def test_the_baseline_s_training_error_is_the_variance_of_the_targets(self, study):
        found = study("baselines")
        assert found["mse"]["training"][0] == pytest.approx(found["y"][found["training_rows"]].var(), rel=1e-12)

    def test_training_error_never_rises_with_the_order(self, study):
        assert (np.diff(study("baselines")["mse"]["training"]) <= 1e-12).all()

    def test_all_three_errors_are_those_of_numpy_s_polynomials(self, study):
        found = study("baselines")
        x, y, train = found["x"], found["y"], found["training_rows"]

        def squares(order, old, new):
            return (Polynomial.fit(x[old], y[old], order)(x[new]) - y[new]) ** 2

        held_out, folds, orders = np.setdiff1d(np.arange(len(x)), train), split(x, y, cv=5), range(11)
        assert_allclose(found["mse"]["training"], [squares(k, train, train).mean() for k in orders], rtol=1e-7)
        assert_allclose(found["mse"]["validation"], [squares(k, train, held_out).mean() for k in orders], rtol=1e-6)
        by_folds = [np.concatenate([squares(k, *fold) for fold in folds]).mean() for k in orders]
        assert_allclose(found["mse"]["k_fold"], by_folds, rtol=1e-6)

    def test_the_random_split_flatters_and_the_split_by_time_does_not(self, study):
        found = study("baselines")["series_mse"]
        # An Ornstein–Uhlenbeck process forgets its latest value as exp(−h / l), h steps ahead.
        forecast = np.mean(1 - np.exp(-2 * np.arange(1, 31) / 40)) + 0.01
        assert found["random"].value < forecast / 5
        for name in ("by_time", "future"):
            assert found[name].value == pytest.approx(forecast, abs=4 * found[name].standard_error)


class TestPeeking:
    def test_optimism_grows_from_nothing_with_the_number_of_looks(self, study):
        optimism = study("peeking")["chosen_by"]["test"]["optimism"]
        assert abs(optimism[0].value) < 4 * optimism[0].standard_error
        assert (np.diff(values(optimism)) > 0).all()
        assert optimism[-1].value > 10 * optimism[-1].standard_error

    def test_optimism_vanishes_when_validation_rows_choose(self, study):
        optimism = study("peeking")["chosen_by"]["validation"]["optimism"]
        assert (abs(values(optimism)) < 4 * errors(optimism)).all()

    def test_a_variant_picked_blindly_has_the_error_of_least_squares(self, study):
        rows, columns = 40, 5
        expected = (1 + 1 / rows) * (rows - 2) / (rows - columns - 2)
        assert study("peeking")["chosen_by"]["test"]["fresh_mse"][0].value == pytest.approx(expected, abs=0.06)


class TestErrorBars:
    @pytest.mark.parametrize(("name", "width", "nominal"), [("one_error", 1, 0.68), ("two_errors", 2, 0.95)])
    def test_intervals_hold_the_truth_at_their_rate(self, study, name, width, nominal):
        means = np.arange(101) / 100
        holds = abs(means - 0.3) <= width * np.sqrt(means * (1 - means) / 99)
        exact = stats.binom.pmf(np.arange(101), 100, 0.3) @ holds
        assert exact == pytest.approx(nominal, abs=0.01)
        assert study("error-bars")["coverage"][name] == pytest.approx(
            exact, abs=4 * (exact * (1 - exact) / 5000) ** 0.5
        )

    def test_a_hundred_times_the_data_gives_a_tenth_of_the_error(self, study):
        found = study("error-bars")["scaling"]
        assert_allclose(found["standard_error"], np.sqrt(0.3 * 0.7 / np.array([100, 1000, 10_000])), rtol=0.01)

    def test_bars_usually_overlap_though_the_paired_difference_is_clear(self, study):
        others = [study("error-bars", seed=seed, trials=10, repeats=1, refits=2) for seed in range(1, 4)]
        pairs = [found["pair"] for found in (study("error-bars"), *others)]
        assert sum(pair["bars_overlap"] and pair["difference"].better == "parabola" for pair in pairs) >= 3
        # The line misses curvature · (x² − 1), whose variance is 2 · curvature².
        expected = (1 + 2 * 0.09**2) ** 0.5 - 1
        assert np.mean([pair["difference"].difference for pair in pairs]) == pytest.approx(expected, abs=0.003)

    def test_refits_of_random_features_differ(self, study):
        found = study("error-bars")["refits"]
        assert len(set(found["rmse"])) == 12
        assert found["stddev"] == pytest.approx(found["rmse"].std(ddof=1))
        assert found["first_fit"].value == pytest.approx(found["rmse"][0])


class TestOnline:
    @pytest.mark.parametrize(("name", "forgetting"), [("updating", 1.0), ("batch", 1.0), ("forgetting", 0.95)])
    def test_updating_row_by_row_equals_one_weighted_fit(self, study, name, forgetting):
        found = study("online", seed=0, rows=160)
        design = np.column_stack([found["x"], np.ones(200)])
        weighted = design.T * forgetting ** np.minimum(np.arange(199, -1, -1), 160) / 0.1
        covariance = np.linalg.inv(weighted @ design + np.eye(2) / 10)
        assert_allclose(found["weights"][name]["covariance"], covariance, atol=1e-12)
        assert_allclose(found["weights"][name]["mean"], covariance @ weighted @ found["y"], atol=1e-10)

    def test_each_row_is_scored_before_it_is_learned(self, study):
        found = study("online", seed=0, rows=160)
        design, y = np.column_stack([found["x"], np.ones(200)]), found["y"]
        misses = [
            y[n] - design[n] @ np.linalg.solve(design[:n].T @ design[:n] + 0.01 * np.eye(2), design[:n].T @ y[:n])
            for n in range(40, 200)
        ]
        assert found["mse"]["updating"].value == pytest.approx(np.mean(np.square(misses)))

    def test_forgetting_wins_under_drift(self, study):
        runs = [study("online", seed=seed, rows=160)["mse"] for seed in range(3)]
        frozen, updating, forgetting = (values(run[name] for run in runs).mean() for name in runs[0])
        assert forgetting < updating / 2 < frozen / 4
        assert frozen == pytest.approx(0.1 + 2**2 / 3, rel=0.35)
