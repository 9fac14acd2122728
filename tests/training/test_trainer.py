import re

import pytest
import torch

from torchmlpr import Callback, FitWarning, GPRegressor, InputError, Newton, NumericalError, Trainer


class Bowl(torch.nn.Module):
    """(position − 3)², which cannot be computed beyond 3.5."""

    def __init__(self, start=0.0):
        super().__init__()
        self.position = torch.nn.Parameter(torch.tensor(start, dtype=torch.float64))

    def loss(self):
        return (self.position - 3).square() + 0 * (3.5 - self.position).log()


class TwoValleys(Bowl):
    def loss(self):
        return 10 * (self.position.square() - 1).square() + self.position


@pytest.mark.parametrize(
    "optimizer", ["newton", "LBFGS", "adam", torch.optim.Rprop, lambda p: torch.optim.SGD(p, lr=0.003, momentum=0.9)]
)
def test_every_optimiser_reaches_the_same_optimum(optimizer, wave):
    best = GPRegressor().fit(*wave, trainer=Trainer(tolerance=1e-9)).fit_result.loss
    result = GPRegressor().fit(*wave, trainer=Trainer(optimizer)).fit_result
    assert result.converged
    assert result.loss == pytest.approx(best, abs=0.02)


def test_the_default_is_newton_and_needs_fewer_evaluations(surface):
    default, lbfgs = (GPRegressor().fit(*surface, trainer=Trainer(name)).fit_result for name in ("auto", "lbfgs"))
    assert default.optimizer == "Newton"
    assert default.evaluations < lbfgs.evaluations


@pytest.mark.parametrize("backward", [True, False])
def test_newton_minimises_rosenbrock_from_a_plain_closure(backward):
    point = torch.tensor([-1.2, 1.0], dtype=torch.float64, requires_grad=True)
    optimiser = Newton([point])

    def closure():
        loss = 100 * (point[1] - point[0] ** 2) ** 2 + (1 - point[0]) ** 2
        if backward:
            loss.backward()
        return loss

    losses = [optimiser.step(closure).item() for _ in range(60)]
    assert losses == sorted(losses, reverse=True)
    assert point.tolist() == pytest.approx([1, 1], abs=1e-5)


def test_newton_in_a_loop_of_ones_own(wave):
    model = GPRegressor().condition(*wave)
    optimiser = Newton(model.parameters())
    losses = [optimiser.step(model.objective).item() for _ in range(15)]
    assert losses[-1] == pytest.approx(GPRegressor().fit(*wave).fit_result.loss, abs=0.01)


@pytest.mark.parametrize("trainer", [Trainer("sgd", lr=10), Trainer("lbfgs", lr=8)])
def test_a_failed_step_is_retried_shorter(trainer):
    bowl = Bowl()
    result = trainer.fit(bowl)
    assert bowl.position.item() == pytest.approx(3, abs=0.05)
    assert "failed_steps" in [note.kind for note in result.notes]


def test_a_failed_start_leaves_the_restarts_to_go_on():
    with pytest.raises(NumericalError, match="every start"):
        Trainer().fit(Bowl(3.6))
    assert Trainer(restarts=6).fit(Bowl(3.6)).loss == pytest.approx(0, abs=1e-6)


def test_restarts_are_seeded_find_the_deeper_valley_and_leave_the_global_generator_alone():
    state, models = torch.get_rng_state(), [TwoValleys(0.5) for _ in range(4)]
    settings = [(0, 0), (8, 1), (8, 1), (8, 2)]
    results = [Trainer(restarts=r, seed=s).fit(model) for model, (r, s) in zip(models, settings, strict=True)]
    assert [round(model.position.item()) for model in models] == [1, -1, -1, -1]
    assert results[1].history == results[2].history != results[3].history
    assert torch.equal(state, torch.get_rng_state())


class Interrupt(Callback):
    def on_step(self, state):
        if state.step == 2:
            self.best = state.best_loss
            state.model.noise_variance = 100.0
            raise KeyboardInterrupt


def test_an_interrupted_fit_keeps_the_best_model(wave):
    interrupt = Interrupt()
    with pytest.warns(FitWarning, match="interrupted after 2 steps"):
        model = GPRegressor().fit(*wave, trainer=Trainer(callbacks=[interrupt]))
    assert model.fit_result.interrupted
    assert model.loss().item() == pytest.approx(interrupt.best)


def test_callbacks_see_each_stage_and_can_stop_the_fit(wave):
    seen = []

    class Recorder(Callback):
        def on_fit_start(self, state):
            seen.append("start")

        def on_step(self, state):
            seen.append((state.step, state.gradient_norm > 0))
            state.stop = state.step == 2

        def on_fit_end(self, state):
            seen.append(state.result.stop_reason)

    GPRegressor().fit(*wave, trainer=Trainer(callbacks=[Recorder()]))
    assert seen == ["start", (1, True), (2, True), "callback"]


def test_running_out_of_steps_is_a_warning(wave):
    with pytest.warns(FitWarning, match="Raise max_steps"):
        assert GPRegressor().fit(*wave, trainer=Trainer("adam", max_steps=3)).fit_result.steps == 3


def test_a_fit_reports_its_steps_and_the_most_time_that_is_left(stderr):
    stream, lines = stderr(), []

    class Slow:
        def on_step(self, state):
            if state.step == 3:
                lines.append(stream.wait_for("2 of at most 7 steps"))

    Trainer("adam", max_steps=7, restarts=1, callbacks=[Slow()]).fit(Bowl())
    assert re.search(r"Fitting: 0 of 2 starts > run 1: 2 of at most 7 steps, at most [\d:]+ left, loss", lines[0])


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_quick_fit_is_reported_only_on_request(progress, stderr, monkeypatch):
    stream = stderr()
    monkeypatch.setattr("torchmlpr.core.progress._LINE_TIMES", (0 if progress is False else 3600, 3600))
    Trainer(progress=progress).fit(Bowl())
    assert ("Fitting" in stream.getvalue()) == bool(progress)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"optimizer": "adma"}, "adam"),
        ({"lr": -1}, "lr"),
        ({"restarts": 1.5}, "restarts"),
        ({"device": "gpu"}, "device"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        Trainer(**settings)


@pytest.mark.parametrize("name", ["muon", "SparseAdam"])
def test_an_optimizer_for_other_kinds_of_parameter_is_refused(name):
    with pytest.raises(InputError, match="takes only"):
        Trainer(name).fit(Bowl())
