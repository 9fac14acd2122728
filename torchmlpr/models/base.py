"""What every model shares: the loss, the record of its fit, its summary and its file."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from torchmlpr.core.checks import device_of
from torchmlpr.core.errors import InputError, Note, labelled, warn_of
from torchmlpr.core.memory import with_memory_advice
from torchmlpr.core.objective import Objective, Penalty, penalised
from torchmlpr.core.parameters import named_entries, slots
from torchmlpr.core.parts import Owner
from torchmlpr.core.progress import working
from torchmlpr.core.slots import Slot
from torchmlpr.core.stored import Stored, stored
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Columns
from torchmlpr.models import saving
from torchmlpr.models.hyperpriors import Hyperprior
from torchmlpr.training import Trainer
from torchmlpr.training.devices import follow_parts, place
from torchmlpr.training.schedule import Schedule
from torchmlpr.training.state import FitResult

Task = Literal["regression", "classification", "latent", "evidence"]

_CPU = torch.device("cpu")


def _read_result(fields: dict[str, Any]) -> FitResult:
    notes = tuple(Note(**note) for note in fields["notes"])
    return replace(FitResult(**fields), history=tuple(fields["history"]), notes=notes)


class Model(Owner):
    """A probabilistic model of the data that `fit` or `condition` gave it.

    `task` says what it is for, and so which methods it has: "regression", "classification", "latent" or "evidence".
    """

    task: ClassVar[Task | None] = None
    _stored = stored(Stored("fit_result", read=_read_result))

    def __init__(self) -> None:
        super().__init__()
        self.fit_result: FitResult | None = None
        self._output_device = _CPU  # of the user's training data, where results about those data go
        self._remarks: dict[str, Note] = {}  # by kind: notes that arose after the fit, as in predicting

    def __init_subclass__(cls, **options: Any) -> None:
        """Any public method may run out of a GPU's memory, and should then say what to do."""
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, with_memory_advice(member))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A model that is sent to the CPU returns no more results on a GPU."""
        if self._output_device != _CPU and not fn(torch.empty(0, device=self._output_device)).is_cuda:
            self._output_device = _CPU
        return super()._apply(fn, recurse)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._output_device.type == "cuda" and not torch.cuda.is_available():
            self._output_device = _CPU

    def log_marginal_likelihood(self) -> Tensor:
        """The log density of all rows at the current hyperparameters: in nats and data units, with no prior."""
        raise NotImplementedError

    def loss(self) -> Tensor:
        """What the optimiser minimises: minus the log marginal likelihood, plus weak priors and penalties at limits."""
        return self.objective().loss

    def objective(self) -> Objective:
        """`loss()` with its curvature, for `Newton`."""
        return penalised(self._objective(), self._penalties())

    @torch.no_grad()
    def _log_likelihood_value(self) -> float:
        return self.log_marginal_likelihood().item()

    def _likelihood_kind(self) -> str:
        """What `log_marginal_likelihood()` is: "exact", a "bound", "approximate", or at "optimised latents"."""
        return "exact"

    def _penalties(self) -> Iterator[Penalty]:
        """The priors and limits of the free hyperparameters, which `loss()` adds to `_objective()`."""
        stiffness = self._limit_stiffness()
        return (slot.penalty(stiffness) for slot in slots(self) if slot.is_free)

    @torch.no_grad()
    def _loss_value(self) -> float:
        return self.loss().item()

    def _objective(self) -> Objective:
        return Objective(-self.log_marginal_likelihood())

    def _limit_stiffness(self) -> float:
        """The likelihood pushes on a limit with a force that grows with the data, so its penalty must too."""
        return 1.0

    def _schedule(self) -> Schedule:
        """What `Trainer.fit` does with this model."""
        return Schedule(start_from_data=self._start_from_data)

    def _start_from_data(self, given: Sequence[Slot]) -> None:
        """Go to where a fit would have started if these had been left None."""
        for slot in given:
            slot.store(slot.typical)

    def _hyperprior(self, slot: Slot) -> Hyperprior:
        """The prior under which the evidence integrates a hyperparameter out."""
        return Hyperprior.usual(slot)

    def _suggest_afresh(self) -> None:
        """Work out again what values the data suggest, as if there had been no earlier fit."""

    def hyperparameters(self) -> dict[str, float]:
        """Every entry of every hyperparameter in data units, under names like `kernel.lengthscale[age]`."""
        return {name: value for name, value, _ in self._entries()}

    def _entries(self) -> Iterator[tuple[str, float, bool]]:
        for slot, names in named_entries(self):
            if self._shows(slot.path):
                for name, value in zip(names, slot.value.reshape(-1).tolist(), strict=True):
                    yield name, value, not slot.is_free

    def _shows(self, path: str) -> bool:
        return True

    def _headline(self) -> list[str]:
        return [type(self).__name__]

    def summary(self) -> str:
        """The model, its hyperparameters, how the fit went and every note on it, as text."""
        lines, entries, result = self._headline(), list(self._entries()), self.fit_result
        width = max((len(name) for name, _, _ in entries), default=0)
        lines += [f"  {name:<{width}}  {value:.6g}{'  (held)' * held}" for name, value, held in entries]
        if result is not None and result.optimizer:
            lines.append(
                f"{result.optimizer} on {result.device}: {result.stop_reason.replace('_', ' ')} after "
                f"{counted(result.steps, 'step')} in {counted(result.runs, 'run')}, {result.seconds:.2f} s"
            )
        return "\n".join([*lines, *map(labelled, notes_of(self))])

    def _results(self) -> dict[str, Any]:
        """What was learned besides the hyperparameters, as plain values for a run's metrics.json."""
        return {}

    def __str__(self) -> str:
        return self.summary()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its data to one safetensors file, replacing it atomically. `torchmlpr.load` reads it."""
        saving.save(self, path)

    def _fit(self, trainer: Trainer, inputs: Any, shape: tuple[int, ...], train: Callable[[], FitResult]) -> Self:
        """The frame of every model's `fit`. `train` gives the model its data and optimises it.

        The user's `inputs` and their (rows, columns) decide the device. If anything fails, the model stays as it was.
        """
        with self._all_or_nothing(), working("Fitting", show=trainer.progress):
            place(self, trainer.device, inputs=inputs, shape=shape)
            self.fit_result, self._remarks, self._output_device = None, {}, device_of(inputs)
            result = train()
            result = replace(result, notes=(*result.notes, *self._notes(fitted=not result.interrupted)))
        self.fit_result = result
        warn_of(result.notes)
        return self

    def _condition(self, inputs: Any, take: Callable[[], Iterable[Note]]) -> Self:
        """The frame of every model's `condition`. `take` gives the model its data, and returns the notes on them."""
        with self._all_or_nothing():
            follow_parts(self)
            self._remarks, self._output_device = {}, device_of(inputs)
            notes = tuple(take())
            self.fit_result = FitResult(self._loss_value(), device=str(next(self.buffers()).device), notes=notes)
        warn_of(notes)
        return self

    def _notes(self, *, fitted: bool) -> Iterable[Note]:
        """What the user should know about the model as it is. `fitted` says whether a fit has just run to its end."""
        return ()

    @contextmanager
    def _all_or_nothing(self, undone: type[BaseException] = Exception) -> Iterator[None]:
        """Leave the model as it was if anything goes wrong. By default Ctrl-C keeps what was done."""
        if any(parameter.is_inference() for parameter in self.parameters()):
            raise InputError("A model that was made under torch.inference_mode() cannot learn. Make it outside.")
        with torch.inference_mode(False):  # or what is made here could never be trained
            before, others = copy.deepcopy(self.state_dict()), (self._output_device, self._remarks)
            try:
                yield
                if (dtype := next(self.buffers(), torch.empty(0).double()).dtype) == torch.float32:
                    self._require_precision(dtype)  # only now is it known how fine a detail the model resolves
            except undone:
                self.load_state_dict(before)
                self._output_device, self._remarks = others
                raise

    def _remark(self, notes: Sequence[Note]) -> None:
        """Warn of notes that arise after the fit, and keep them for `summary()`. `fit_result` stays as it is."""
        self._remarks.update({note.kind: note for note in notes})
        warn_of(notes)

    def _revise_notes(self, kinds: Iterable[str], notes: Iterable[Note] = ()) -> None:
        """After a change to the model itself, put these notes in place of those of some kinds."""
        outdated = set(kinds)
        self._remarks = {kind: note for kind, note in self._remarks.items() if kind not in outdated}
        if self.fit_result is not None:
            kept = (note for note in self.fit_result.notes if note.kind not in outdated)
            self.fit_result = replace(self.fit_result, notes=(*kept, *notes))

    def _load_values(self, values: dict[str, Any]) -> None:
        super()._load_values(values)
        self._remarks = {}


def required_columns(model: Any) -> Columns:
    """The columns of a model's data, or an error if it has none."""
    if (columns := getattr(model, "columns", None)) is None:
        name, given = type(model).__name__, "y" if task_of(model) == "latent" else "x, y"
        raise InputError(f"This {name} has no data yet. Call fit({given}) or condition({given}) first.")
    return columns


def notes_of(model: Model) -> list[Note]:
    """The notes on its fit, and then the latest of each kind that has arisen since."""
    remarks = model._remarks
    return [
        *(n for n in (model.fit_result.notes if model.fit_result else ()) if n.kind not in remarks),
        *remarks.values(),
    ]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """`module.eval()` for a while, after which each of its layers is in its own mode again."""
    modes = {layer: layer.training for layer in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def task_of(model: object) -> Task | None:
    """None for what is no `Model`, such as a scikit-learn estimator or a function that makes a model."""
    return model.task if isinstance(model, Model) else None
