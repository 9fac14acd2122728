"""Bayesian model choice."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from torchmlpr.core.checks import device_of, one_of, whole_number
from torchmlpr.core.errors import InputError, Note, warn_of
from torchmlpr.core.objective import Objective
from torchmlpr.core.progress import working
from torchmlpr.core.stored import Stored, stored
from torchmlpr.core.text import aligned, counted
from torchmlpr.data.columns import Columns
from torchmlpr.evidence import members
from torchmlpr.evidence.estimators import ESTIMATORS, estimate
from torchmlpr.evidence.grid import grid_models
from torchmlpr.evidence.labelings import Labelings, over_labelings
from torchmlpr.models.base import Model
from torchmlpr.models.registry import register
from torchmlpr.models.targets import those_given
from torchmlpr.training import FitResult, Trainer, TrainingState
from torchmlpr.training.devices import place, resolve_device, work_of
from torchmlpr.training.state import call_hook
from torchmlpr.training.trainer import checked_trainer, ranks_of, with_settings

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_DRAWS = 100
_MOST_DRAWS, _MOST_SHARED_DRAWS = 5 * 10**8, 10**10  # for one data set, and for all labelings at once
_DECISIVE = 0.95
_DRAWS_AT_ONCE = 100  # roughly, each of which costs about a step of its model's fit
_WORK_PER_LABELING = 1e6  # roughly


@dataclass(frozen=True)
class _Entry:
    log_evidence: float
    standard_error: float
    best_fit: float
    parameters: int
    method: str
    integrated_out: str
    doubt: str
    running: list[Any]  # of (draws, log evidence, standard error)


@register()
class OccamEvidence(Model):
    """The evidence p(y | x, model) of each of several models, with all that is not held integrated out.

    Args:
        models: by name: `GPRegressor`, `GPClassifier`, `BayesLinear`, `BayesLogistic`, or your own (see
            `evidence.Hypothesis`). By default the four grid models. `fit` fits them, so each can predict afterwards.
        method: "auto" is importance sampling from a trained Student-t proposal, moving to "smc" (tempered
            sequential Monte Carlo) where that is unreliable. The others are "importance", "monte_carlo" (draws from
            the prior), "quadrature" (up to three parameters) and "laplace". A closed form is always used.
        draws: how many draws, particles or nodes. By default as many as make the error small, within a budget.

    The models are taken to be equally probable before the data.
    """

    task = "evidence"
    _stored = stored(Stored("found", "_found", lambda found: {name: _Entry(**entry) for name, entry in found.items()}))
    _anchor: Tensor

    def __init__(self, models: Mapping[str, Any] | None = None, *, method: str = "auto", draws: Any = None) -> None:
        super().__init__()
        named = members.checked(grid_models() if models is None else models)
        self._names, self.members = tuple(named), nn.ModuleList(named.values())
        self.method, self.draws = _settings(method, draws)
        self._found: dict[str, _Entry] = {}
        self.register_buffer("_anchor", torch.zeros(0, dtype=torch.float64))

    @property
    def models(self) -> Mapping[str, Any]:
        return MappingProxyType(dict(zip(self._names, self.members, strict=True)))

    @property
    def best(self) -> str:
        """The name of the most probable model."""
        return self._ranked()[0][0]

    def fit(
        self,
        x: Any,
        y: Any,
        *,
        y_variance: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
        trainer: Trainer | None = None,
    ) -> Self:
        """Fit each model, and estimate its evidence. The trainer's callbacks see one step for each model."""
        given = those_given(y_variance=y_variance, exposure=exposure, trials=trials, censored=censored)
        return self._weigh(x, y, given, checked_trainer(trainer), fit=True)

    def condition(
        self, x: Any, y: Any, *, y_variance: Any = None, exposure: Any = None, trials: Any = None, censored: Any = None
    ) -> Self:
        """As `fit`, but the models' own hyperparameters stay as they are."""
        given = those_given(y_variance=y_variance, exposure=exposure, trials=trials, censored=censored)
        return self._weigh(x, y, given, Trainer(device=self._anchor.device), fit=False)

    def over_labelings(
        self, x: Any, *, method: str | None = None, draws: Any = None, seed: int = 0, device: Any = "auto"
    ) -> Labelings:
        """The evidence of every labeling of the points x by ±1. It changes no model.

        For logistic models "auto" is quadrature where the prior is held and there are up to three weights, and
        otherwise importance sampling. `method` and `draws` replace this module's own.
        """
        method, draws = _settings(method or self.method, self.draws if draws is None else draws)
        work = _WORK_PER_LABELING * 2.0 ** min(len(Columns.of(x).encode(x)), 64)
        chosen = resolve_device(device, self, work=work)
        with working("Weighing every labeling"):
            return over_labelings(self.models, x, method, draws, whole_number(seed, "seed"), chosen)

    def table(self) -> "pd.DataFrame":
        """A row for each model, the most probable first.

        `best_fit` is the log likelihood at the posterior's mode, and `log_occam_factor` is what the model pays for
        its freedom: the two add up to `log_evidence`. `parameters` counts what was integrated out numerically.
        """
        import pandas as pd

        rows = {
            name: {
                "log_evidence": entry.log_evidence,
                "standard_error": entry.standard_error,
                "probability": probability,
                "best_fit": entry.best_fit,
                "log_occam_factor": entry.log_evidence - entry.best_fit,
                "parameters": entry.parameters,
                "method": entry.method,
                "reliable": not entry.doubt,
                "integrated_out": entry.integrated_out,
            }
            for name, entry, probability in self._ranked()
        }
        return pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="model"))

    @property
    def verdict(self) -> str:
        """One sentence on which model to believe."""
        (best, first, probability), *others = self._ranked()
        if not others:
            return f"{best} is the only model, so there is nothing to compare it with."
        name, second, _ = others[0]
        gap, error = first.log_evidence - second.log_evidence, math.hypot(first.standard_error, second.standard_error)
        lead = f"{gap:,.2f}{f' ± {error:.2f}' * (error > 0)} nats ahead of {name}"
        doubt = ", but some estimates are unreliable" * any(entry.doubt for entry in self._found.values())
        if gap <= 2 * error:
            return f"{best} is {lead}, which is within the estimates' error{doubt}."
        if probability < _DECISIVE:
            return f"{best} is the most probable ({_percent(probability)}), {lead}: the data do not decide{doubt}."
        return f"The data favour {best} ({_percent(probability)}), {lead}{doubt}."

    def log_marginal_likelihood(self) -> Tensor:
        """The log of the models' mean evidence. Nothing is left for it to have a gradient in."""
        values = self._anchor.new_tensor([entry.log_evidence for _, entry, _ in self._ranked()])
        return (values.logsumexp(0) - math.log(len(values))).to(self._output_device)

    def objective(self) -> Objective:
        return Objective(-self.log_marginal_likelihood())

    def _likelihood_kind(self) -> str:
        is_closed = all(entry.method == "closed form" for entry in self._found.values())
        return "exact" if is_closed and not members.approximation_notes(self.models) else "approximate"

    def _ranked(self) -> list[tuple[str, _Entry, float]]:
        if not self._found:
            raise InputError("This OccamEvidence has no data yet. Call fit(x, y) or condition(x, y) first.")
        chances = torch.tensor([entry.log_evidence for entry in self._found.values()], dtype=torch.float64).softmax(0)
        rows = zip(self._found, self._found.values(), chances.tolist(), strict=True)
        return sorted(rows, key=lambda row: -row[1].log_evidence)

    def _work(self, rows: int, columns: int) -> float:
        return _DRAWS_AT_ONCE * max(work_of(model, (rows, columns)) for model in self.members)

    def _weigh(self, x: Any, y: Any, options: dict[str, Any], trainer: Trainer, *, fit: bool) -> Self:
        if ranks_of(trainer).size > 1:
            raise InputError("OccamEvidence cannot split its rows among ranks. Run it in one process.")
        if self.draws is not None:
            whole_number(self.draws, "draws", most=_MOST_DRAWS)
        began, state = time.perf_counter(), TrainingState(self, len(self.members))
        quiet = with_settings(trainer, callbacks=[])
        notes: list[Note] = []
        labels = {name: f'"{name}" ({place} of {len(self._names)})' for place, name in enumerate(self._names, start=1)}
        # Ctrl-C undoes it too, since probabilities among some of the models would mislead.
        with self._all_or_nothing(BaseException), working("Weighing the models", show=trainer.progress):
            rows = len(y) if hasattr(y, "__len__") else 0  # the models say what is wrong with other data
            notes += place(self, trainer.device, inputs=x, shape=(rows, 1))[1]
            self._output_device = device_of(x)
            for name, model in self.models.items():  # all of them first, so that a refusal comes early
                with members.blamed_on(name), working(labels[name]):
                    marks = members.give_data(model, x, y, options, quiet if fit else None)
                notes += [Note(mark.kind, f'Model "{name}": {mark.message}', mark.worrying) for mark in marks]
            notes += members.approximation_notes(self.models)
            self._found = {}
            call_hook(trainer.callbacks, "on_fit_start", state)
            for state.step, (name, model) in enumerate(self.models.items(), start=1):
                with members.blamed_on(name), working(labels[name]):
                    self._found[name] = self._entry(model, x, y, (trainer.seed + state.step) % 2**64)
                state.loss = state.best_loss = self.loss().item()
                call_hook(trainer.callbacks, "on_step", state)
            if not math.isfinite(state.loss):
                raise InputError("No model gives these data any probability. Check the likelihoods and the priors.")
        for name, entry in self._found.items():
            message = f'The evidence of "{name}" is unreliable: {entry.doubt}. Raise draws, or try another method.'
            notes += [Note("unreliable", message, worrying=True)] * bool(entry.doubt)
        seconds, device = time.perf_counter() - began, str(self._anchor.device)
        self.fit_result = state.result = FitResult(
            state.loss, "converged" if fit else "not_trained", device=device, seconds=seconds, notes=tuple(notes)
        )
        call_hook(trainer.callbacks, "on_fit_end", state)
        warn_of(notes)
        return self

    def _entry(self, model: Any, x: Any, y: Any, seed: int) -> _Entry:
        integrand = members.integrand_of(model, x, y, torch.Generator().manual_seed(seed))
        found, best_fit = estimate(integrand, self.method, self.draws)
        running = [list(step) for step in found.running]
        return _Entry(
            found.log_evidence,
            found.standard_error,
            best_fit,
            integrand.dimension,
            found.method,
            integrand.integrated,
            found.doubt,
            running,
        )

    def _cells(self) -> list[list[str]]:
        """The table as text, with its header first."""
        rows = [["model", "probability", "log evidence", "best fit", "log Occam factor", "method", "integrated out"]]
        for name, entry, probability in self._ranked():
            evidence = f"{entry.log_evidence:,.2f}" + f" ± {entry.standard_error:.2f}" * (entry.standard_error > 0)
            parts = f"{entry.best_fit:,.2f}", f"{entry.log_evidence - entry.best_fit:,.2f}"
            method = entry.method + " (unreliable)" * bool(entry.doubt)
            rows.append([name, _percent(probability), evidence, *parts, method, entry.integrated_out])
        return rows

    def _shows(self, path: str) -> bool:
        return False

    def _headline(self) -> list[str]:
        lines = [f"OccamEvidence: {counted(len(self._names), 'model')}"]
        if not self._found:
            return lines
        return [*lines, aligned(self._cells()), self.verdict]

    def _arguments(self) -> dict[str, Any]:
        return {"models": dict(self.models), "method": self.method, "draws": self.draws}


def _settings(method: Any, draws: Any) -> tuple[str, int | None]:
    count = None if draws is None else whole_number(draws, "draws", least=_FEWEST_DRAWS, most=_MOST_SHARED_DRAWS)
    return one_of(method, "method", ESTIMATORS), count


def _percent(probability: float) -> str:
    return ">99.9%" if probability > 0.999 else "<0.1%" if probability < 0.001 else f"{probability:.1%}"
