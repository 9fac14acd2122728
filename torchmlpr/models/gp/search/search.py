"""Fitting candidate kernels, ranking them by evidence, and handing the winner to the model."""

import copy
import math
import re
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from torchmlpr.core import syntax
from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import FitWarning, InputError, Note, NumericalError
from torchmlpr.core.memory import total_memory
from torchmlpr.core.parameters import Parametrized, slots
from torchmlpr.core.progress import Work, working
from torchmlpr.core.stored import Stored, stored
from torchmlpr.core.text import counted
from torchmlpr.kernels import Kernel, Matern
from torchmlpr.kernels.base import leaves_of
from torchmlpr.kernels.composite import terms_of
from torchmlpr.likelihoods.normal import Normal
from torchmlpr.models.base import required_columns
from torchmlpr.models.gp.fitting import further_starts
from torchmlpr.models.gp.process import Process, ProcessRows, Scaling
from torchmlpr.models.gp.search.moves import Moves, structure
from torchmlpr.models.gp.search.sentences import sentences
from torchmlpr.models.hyperpriors import HyperPosterior
from torchmlpr.models.observations import target_names
from torchmlpr.models.registry import register
from torchmlpr.models.supervised import Supervised
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.schedule import Schedule
from torchmlpr.training.search import Move, climb
from torchmlpr.training.state import unless_interrupted
from torchmlpr.training.trainer import with_settings

if TYPE_CHECKING:
    import pandas as pd

# A lone column needs fewer rows and has more to find in it: seasons, their growth and their drift.
_FITS = {True: 20, False: 8}
_ROWS = {True: 600, False: 1000}
_TOLERANCE, _MOST_STEPS = 0.1, 30  # for a candidate: Laplace's approximation is no finer than this many nats
_LEAST_GAIN = 1.0  # nats of likelihood, for a further term
_MATRICES = 12  # with a row and a column for each row, allowed for in screening the next kernel
_FIELDS = ("kernel", "log_evidence", "best_fit", "hyperparameters")


@dataclass(frozen=True)
class _Fitted:
    process: Process
    log_evidence: float
    best_fit: float
    hyperparameters: int
    result: FitResult


@register()
class KernelSearch(Parametrized):
    """What `kernel="auto"` or `"auto(max_fits=30)"` stands for. After `fit` it is the model's `search`.

    Args:
        max_fits: how many kernels are tried at most. By default 20 for one input column, and 8 for several.
        max_rows: the search sees a random sample of this many rows, by default 600 for one input column and 1,000
            for several. The winner is then fitted to all.

    `sentences` has each term of the winner as a pair: its expression, and what it says about the data.
    """

    _stored = stored(Stored("ranking", "_ranking"), Stored("sentences", read=lambda pairs: list(map(tuple, pairs))))

    def __init__(self, max_fits: int | None = None, *, max_rows: int | None = None) -> None:
        super().__init__()
        self.max_fits = None if max_fits is None else whole_number(max_fits, "max_fits", least=1)
        self.max_rows = None if max_rows is None else whole_number(max_rows, "max_rows", least=10)
        self.sentences: list[tuple[str, str]] = []
        self._ranking: list[list[Any]] = []

    @classmethod
    def asked_for(cls, kernel: Any) -> "KernelSearch | None":
        """The search that a value of `kernel=` stands for, if it is one."""
        if isinstance(kernel, str) and re.fullmatch(r"\s*auto\s*(\(.*\)\s*)?", kernel, re.IGNORECASE | re.DOTALL):
            return syntax.build(syntax.tree(kernel, "kernel"), "kernel", {"auto": cls})
        return copy.deepcopy(kernel) if isinstance(kernel, cls) else None

    def table(self) -> "pd.DataFrame":
        """A row for each kernel tried, best first. The evidence is Laplace's approximation, on the rows searched."""
        import pandas as pd

        if not self._ranking:
            raise InputError("The kernel search has not run yet. Call fit(x, y); condition never searches.")
        table = pd.DataFrame(self._ranking, columns=_FIELDS).set_index("kernel")
        table.insert(1, "probability", torch.tensor(table.log_evidence.to_numpy()).softmax(0).numpy())
        table.insert(3, "log_occam_factor", table.log_evidence - table.best_fit)
        return table

    def _cells(self) -> list[list[str]]:
        """The ranking as text, with its header first."""
        rows = [["kernel", "log evidence", "behind the best", "best fit", "hyperparameters"]]
        for name, evidence, fit, count in self._ranking:
            rows.append([name, f"{evidence:,.1f}", f"{self._ranking[0][1] - evidence:,.1f}", f"{fit:,.1f}", str(count)])
        return rows

    def _run(self, model: Supervised, trainer: Trainer) -> FitResult:
        """Fit a model that has its data, and leave it with the winning kernel."""
        began, columns = time.perf_counter(), required_columns(process := Process.of(model))
        alone, trials = len(columns) == 1, _Trials(self._on_sample(process, trainer.seed), trainer.seed)
        moves, tried = Moves(process.inputs, process.modelled_y[:, 0], columns), list[_Fitted]()
        budget = self.max_fits or _FITS[alone]
        try:
            with (
                warnings.catch_warnings(action="ignore", category=FitWarning),  # only the winner's concern the user
                working("Searching", budget, unit="kernel", at_most=True, show=trainer.progress) as work,
            ):
                for fitted in climb(
                    moves.seeds(), trials.moves_by(moves), partial(trials.fit, work), _evidence, budget
                ):
                    tried.append(fitted)
                    unless_interrupted(fitted.result)
            interrupted = False
        except KeyboardInterrupt:
            if not tried:
                raise
            interrupted = True
        if not tried:
            raise NumericalError(f"Every kernel that the search tried failed. {trials.failure}")
        tried.sort(key=_evidence, reverse=True)
        model.register_module(
            "kernel", tried[0].process.kernel
        )  # assigning it would end the search's say in later fits
        _copy_values(tried[0].process, process := Process.of(model))
        process.take(process.rows.data)
        result = _stopped(model) if interrupted else trainer.fit(model)

        ranking = {structure(each.process.kernel): each for each in reversed(tried)}  # two may have converged on one
        self._ranking = [[name, f.log_evidence, f.best_fit, f.hyperparameters] for name, f in ranking.items()]
        self._ranking.sort(key=lambda row: -row[1])
        return replace(
            result,
            evaluations=result.evaluations + sum(each.result.evaluations for each in tried),
            seconds=time.perf_counter() - began,
            notes=(*result.notes, *self._describe(process, trainer.seed)),
        )

    def _on_sample(self, process: Process, seed: int) -> Process:
        """An exact process of the rows that the search sees, with the default kernel, and otherwise like this one.

        Its noise is normal. For another likelihood, its targets are the stand-ins from which a fit starts.
        """
        data = replace(process.rows.data, x=process.inputs, columns=required_columns(process), given={})
        if type(process.likelihood) is not Normal:
            y, link = process.modelled_y, process.likelihood._link
            names = tuple(f"{link} {name}" if link else name for name in data.targets)
            data = replace(data, y=y, targets=names if len(names) == y.shape[1] else target_names(None, y.shape[1]))
        count = min(self.max_rows or _ROWS[len(data.columns) == 1], len(data.x))
        if self.max_rows and _MATRICES * count**2 * data.x.element_size() > total_memory(data.x.device):
            raise InputError(f"A kernel search on {count:,} rows does not fit into the memory. Try max_rows=1000.")
        rows = torch.randperm(len(data.x), generator=torch.Generator().manual_seed(seed))[:count].sort().values
        mean = copy.deepcopy(process.mean)
        twin = Process(
            rows=ProcessRows(),
            likelihood=Normal(),
            output_scaling=Scaling(),
            kernel=Matern(),
            mean=mean,
            inference="exact",
        ).to(data.x)
        twin.likelihood.target_transform = process.likelihood.target_transform
        twin.take(data.take(rows.to(data.x.device)), reset=True)
        _copy_values(process, twin, records=True)
        return twin

    def _describe(self, process: Process, seed: int) -> list[Note]:
        """Put the winner into `sentences`, as it now stands in the model, and return what its fit should say."""
        if not self._ranking:
            return []
        twin = self._on_sample(process, seed)
        twin.kernel = copy.deepcopy(process.kernel)
        twin.start()
        self.sentences = list(zip(map(structure, terms_of(process.kernel)), sentences(twin), strict=True))
        sample = f" on a sample of {len(twin.rows.x):,} rows" * (len(twin.rows.x) < len(process.rows.x))
        lead = f", by {self._ranking[0][1] - self._ranking[1][1]:.1f} nats" if len(self._ranking) > 1 else ""
        message = f"Of {counted(len(self._ranking), 'kernel')} tried{sample}, this one has the most evidence{lead}."
        message += " They were compared with normal noise, on the scale of f." * process.needs_sites
        return [Note("kernel_search", message), *(Note("kernel_term", text) for _, text in self.sentences)]


def _evidence(fitted: _Fitted) -> float:
    return fitted.log_evidence


class _Trials:
    """Fits kernels to a model's rows, each at the mode of its hyperparameters' posterior."""

    def __init__(self, process: Process, seed: int) -> None:
        self._trainer = Trainer(
            max_steps=_MOST_STEPS, tolerance=_TOLERANCE, seed=seed, device=process.rows.x.device, progress=False
        )
        self._parent, self._to_beat, self.failure = process, -math.inf, ""

    def moves_by(self, moves: Moves) -> Callable[[_Fitted], Iterator[Move[Kernel]]]:
        def onward(best: _Fitted) -> Iterator[Move[Kernel]]:
            self._parent = best.process  # whose noise and mean the next fits start from
            self._to_beat = best.best_fit + _LEAST_GAIN
            return moves(best.process)

        return onward

    def fit(self, work: Work, kernel: Kernel) -> _Fitted | None:
        process, is_new = copy.deepcopy(self._parent), not any(slot.record.sized for slot in slots(kernel))
        schedule = Schedule(further_starts=partial(further_starts, process) if is_new else None)
        process.kernel = kernel.to(process.rows.x)
        process.start()
        for slot in slots(kernel):  # values that were handed on are not the user's
            if slot.is_free and slot.name != "period":
                slot.record.given = None
        try:
            posterior = HyperPosterior(process)
            result = with_settings(self._trainer, schedule=lambda _: schedule).fit(posterior)
            log_evidence, best_fit = posterior.laplace()
        except (NumericalError, torch.linalg.LinAlgError) as error:
            self.failure = str(error)
            return None
        finally:
            work.advance()
        # A term that adds nothing to the fit is its parent over again, and would win by the approximation's error.
        if len(leaves_of(kernel)) > len(leaves_of(self._parent.kernel)) and best_fit < self._to_beat:
            return None
        return _Fitted(process, log_evidence, best_fit, len(posterior.centre), result)


def _copy_values(source: Process, target: Process, *, records: bool = False) -> None:
    """Copy the noise, the output scales and the mean's coefficients."""
    known = {slot.path: slot for slot in slots(source) if slot.path.split(".")[0] != "kernel"}
    for slot in slots(target):
        if slot.path in known:
            slot.store(known[slot.path].value)
            if records:
                vars(slot.record).update(vars(known[slot.path].record))
                slot.parameter.requires_grad_(known[slot.path].parameter.requires_grad)


def _stopped(model: Supervised) -> FitResult:
    note = Note("stopped_early", "The kernel search was interrupted. The best kernel so far is kept.", worrying=True)
    with torch.no_grad():
        return FitResult(model.loss().item(), "interrupted", device=str(model.rows.x.device), notes=(note,))
