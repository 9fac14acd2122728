"""`train model=occam`: how probable each of several models of the target is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchmlpr import plots
from torchmlpr.app import choices, fitting, run_folder, sealing, validation
from torchmlpr.app.inputs import Inputs, Settings, read_either, read_inputs
from torchmlpr.app.output import Output
from torchmlpr.app.pages import results_are_saved, write_page
from torchmlpr.callbacks import TensorBoard
from torchmlpr.core.checks import whole_number
from torchmlpr.core.progress import say
from torchmlpr.data.cells import kind_of
from torchmlpr.evidence import OccamEvidence
from torchmlpr.models import BayesLogistic
from torchmlpr.models.base import task_of
from torchmlpr.plots.picture import Picture
from torchmlpr.training import Callback, TrainingState

_ROWS_WITH_A_KERNEL, _ROWS = 300, 10_000  # each estimate takes some thousands of likelihoods
_MOST_COLUMNS_ALONE = 12
_EVIDENCE = (
    "A flexible model can always fit well, and pays for its flexibility with the Occam factor. The evidence is what "
    "is left."
)
_RUNNING = "An estimate that has settled stays within its band of two standard errors."


@dataclass
class _Announcer(Callback):
    names: list[str]

    def on_step(self, state: TrainingState) -> None:
        say(f"Weighed {self.names[state.step - 1]}")


def train(config: Settings, out: Output) -> None:
    settings = config["model"]
    models = None if settings["models"] is None else choices.rivals_from(settings["models"])
    if models is None:
        inputs, why = read_either(config["data"], config["split"])
        labelled = bool(why)
    else:
        labelled = any(task_of(each) == "classification" for each in models.values())
        inputs = read_inputs(config["data"], config["split"], target="class" if labelled else "number")
    models = models or (_for_labels(inputs) if labelled else choices.rivals_from(_for_numbers(inputs)))
    models = {name: choices.suited_to(inputs, each, {}) for name, each in models.items()}
    occam = OccamEvidence(models, method=settings["method"], draws=settings["draws"])
    trainer = fitting.trainer_from(config, [TensorBoard(out.path), _Announcer(list(models))])

    sample = validation.sample_of(inputs, config["split"], labelled=labelled)[0]
    sample = sealing.set_aside(inputs, sample, config["split"])[0]
    usual = _ROWS_WITH_A_KERNEL if any(hasattr(each, "kernel") for each in models.values()) else _ROWS
    most = usual if settings["max_rows"] is None else whole_number(settings["max_rows"], "model.max_rows", least=1)
    if len(sample) > most:
        inputs.summary.append(f"The evidence is that of a random {most:,} of these rows. Set model.max_rows for more.")
        sample = sample.take(np.sort(np.random.default_rng(trainer.seed).permutation(len(sample))[:most]))
    validation.print_inputs(inputs)
    print()
    run_folder.write_reading(out, inputs, config["data"])
    with fitting.saving(lambda: occam, out):
        sample.filled().passed_to(occam.fit, trainer=trainer)

    assert occam.fit_result is not None
    table = occam.table()
    content = {"rows": len(sample), "best": occam.best, "verdict": occam.verdict, "evidence": table.to_dict("index")}
    scores = {"best_probability": table.probability.iloc[0]}
    fitting.record(out, config, occam, content, scores, (*inputs.notes, *occam.fit_result.notes))
    with results_are_saved():
        pictures = [Picture("evidence", "Fit against flexibility", _EVIDENCE, plots.evidence(occam))]
        if any(entry.running for entry in occam._found.values()):
            pictures.append(Picture("running", "The running estimates", _RUNNING, plots.running_estimates(occam)))
        write_page(out, "occam.html", pictures, credit=inputs.credit, inputs=inputs, occam=occam)
    fitting.point_to(out)


def _for_numbers(inputs: Inputs) -> dict[str, str]:
    """No signal, a plane, and a smooth and a rough function. A lone column may have a cycle too."""
    like = "binomial" if "trials" in inputs.given else "poisson" if "exposure" in inputs.given else "normal"
    kernels = {"noise alone": "constant(0)", "linear": None, "smooth (rbf)": "rbf", "rough (matern12)": "matern12"}
    lone = inputs.x.shape[1] == 1 and kind_of(inputs.x.iloc[:, 0]) != "category"
    kernels |= {"trend and cycle (matern + periodic)": "matern+periodic"} if lone else {}
    return {name: f"{f'gp(kernel={each},' if each else 'linear('} likelihood={like})" for name, each in kernels.items()}


def _for_labels(inputs: Inputs) -> dict[str, Any]:
    names = list(inputs.x.columns)
    alone = {f"{name} alone": BayesLogistic([name]) for name in names if 1 < len(names) <= _MOST_COLUMNS_ALONE}
    return {"base rate": BayesLogistic([]), **alone, "all columns": BayesLogistic()}
