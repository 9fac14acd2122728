from contextlib import nullcontext

import pytest

from torchmlpr import BayesLinear, Callback, FitWarning, GPRegressor, Trainer, fixed
from torchmlpr.kernels import RBF, Matern, Periodic


def started_again(model):
    return "second_start" in {note.kind for note in model.fit_result.notes}


@pytest.mark.parametrize(
    ("bad", "default"),
    [
        (GPRegressor(RBF(1e5)), GPRegressor(RBF())),
        (GPRegressor(RBF(1e-7)), GPRegressor(RBF())),
        (GPRegressor(RBF(variance=1e-14)), GPRegressor(RBF())),
        (GPRegressor(noise_variance=1e200), GPRegressor()),
        (GPRegressor(mean=1e7), GPRegressor()),
        (GPRegressor(Periodic(0.37)), GPRegressor(Periodic())),
        (GPRegressor(RBF(1e5), inference="sparse(20)"), GPRegressor(RBF(), inference="sparse(20)")),
        (BayesLinear("fourier", noise_variance=1e-200), BayesLinear("fourier")),
    ],
)
def test_a_badly_placed_start_ends_where_the_default_does(bad, default, wave):
    expected = default.fit(*wave).log_marginal_likelihood().item()
    for _ in range(2):  # the second fit starts from the given value again
        assert bad.fit(*wave).log_marginal_likelihood().item() == pytest.approx(expected, abs=1e-6)
        assert started_again(bad)


def test_held_values_stay_held_and_free_ones_free(wave):
    model = GPRegressor(RBF(1e5) * Matern(lengthscale=1e5, variance=2.0), noise_variance=fixed(0.02)).fit(*wave)
    assert started_again(model) and model.noise_variance.item() == pytest.approx(0.02)
    assert model.kernel[1].log_variance.requires_grad


def test_a_good_start_takes_one_run_and_a_far_one_that_does_as_well_is_kept(wave):
    assert GPRegressor(RBF(1.5), noise_variance=0.01).fit(*wave).fit_result.runs == 1
    far = GPRegressor(RBF(), noise_variance=1e-4).fit(*wave)
    assert far.fit_result.runs == 2 and not started_again(far)
    assert far.loss().item() == pytest.approx(far.fit_result.loss, abs=1e-9)


@pytest.mark.parametrize("ending", ["callback", "interrupted"])
def test_a_fit_that_ends_in_its_second_start_keeps_the_better_first(ending, wave):
    class End(Callback):
        def on_step(self, state):
            self.best, state.stop = state.best_loss, state.run == 1
            if state.stop and ending == "interrupted":
                raise KeyboardInterrupt

    end = End()
    with pytest.warns(FitWarning, match="interrupted") if ending == "interrupted" else nullcontext():
        model = GPRegressor(RBF(), noise_variance=1e-4).fit(*wave, trainer=Trainer(callbacks=[end]))
    assert model.fit_result.stop_reason == ending and model.loss().item() == pytest.approx(end.best)
    assert end.best == pytest.approx(GPRegressor(RBF()).fit(*wave).fit_result.loss, abs=0.05)
