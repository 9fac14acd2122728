import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchmlpr import FitWarning, GPRegressor, Trainer
from torchmlpr.callbacks import TensorBoard


def test_the_events_hold_the_fit_in_data_units_and_leave_it_unchanged(surface, tmp_path):
    model = GPRegressor().fit(*surface, trainer=Trainer(callbacks=[TensorBoard(tmp_path)]))
    events, result = EventAccumulator(str(tmp_path), {"images": 0}).Reload(), model.fit_result
    assert [event.value for event in events.Scalars("fit/loss")] == pytest.approx([*result.history, result.loss])
    assert len(events.Scalars("fit/gradient_norm")) == result.steps
    assert events.Scalars("hyperparameters/kernel.lengthscale[x1]")[-1].value == pytest.approx(
        model.kernel.lengthscale[1].item()
    )
    assert [event.step for event in events.Images("fit/picture")][:4] == [0, 1, 2, 4]
    assert result.history == pytest.approx(GPRegressor().fit(*surface).fit_result.history)


def test_a_failure_to_log_does_not_lose_the_fit(wave, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(FitWarning, match="Logging"):
        model = GPRegressor().fit(*wave, trainer=Trainer(callbacks=[TensorBoard(tmp_path / "file" / "logs")]))
    assert model.fit_result.converged
