import threading
import warnings

import numpy as np
import pytest
from google.protobuf import text_format
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.summary.writer.record_writer import RecordWriter

from torchmlpr import GPLVM, FitWarning, GPRegressor, Trainer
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


def test_a_full_disk_is_one_warning_from_the_callers_thread(wave, tmp_path, monkeypatch):
    threads = []

    def full(*_):
        threads.append(threading.current_thread())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(RecordWriter, "write", full)
    with pytest.warns(FitWarning, match="No space left") as caught:
        GPRegressor().fit(*wave, trainer=Trainer(callbacks=[TensorBoard(tmp_path)]))
    assert (len(caught), set(threads)) == (1, {threading.current_thread()})


@pytest.mark.parametrize("foreign", [None, 'embeddings { tensor_name: "mine" }\n'])
def test_every_fit_that_logs_to_a_folder_is_in_the_projector(foreign, rng, tmp_path):
    if foreign:
        (tmp_path / "projector_config.pbtxt").write_text(foreign)
    trainer = Trainer(callbacks=[TensorBoard(tmp_path)], max_steps=2)
    with warnings.catch_warnings(action="ignore"):
        models = [GPLVM(2).fit(rng.standard_normal((rows, 4)), trainer=trainer) for rows in (12, 15)]
    shown = {}
    for index in tmp_path.rglob("projector_config.pbtxt"):
        assert any(index.parent.glob("events.out.tfevents.*"))  # or TensorBoard would not look in that folder
        for entry in text_format.Parse(index.read_text(), ProjectorConfig()).embeddings:
            if entry.tensor_path:
                shown[entry.tensor_name] = np.loadtxt(index.parent / entry.tensor_path)
    for points, model in zip(sorted(shown.values(), key=len), models, strict=True):
        np.testing.assert_allclose(points[:, :2], model.latent)
    assert not foreign or (tmp_path / "projector_config.pbtxt").read_text() == foreign
