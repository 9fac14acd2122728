"""`train model=logistic`: validate on held-out rows beside the base rate, then refit on all."""

import copy
import warnings

from torchmlpr import plots
from torchmlpr.app import fitting, run_folder, sealing, validation
from torchmlpr.app.inputs import Settings, read_inputs
from torchmlpr.app.output import Output
from torchmlpr.app.pages import results_are_saved, write_page
from torchmlpr.app.report import CLASS_CALIBRATION, Run
from torchmlpr.callbacks import TensorBoard
from torchmlpr.core.errors import FitWarning
from torchmlpr.core.text import counted
from torchmlpr.evaluation import shortfalls
from torchmlpr.models import BayesLogistic
from torchmlpr.plots.classes import odds_effects, separation
from torchmlpr.plots.picture import Picture

_SEPARATION = (
    "The scored rows, by their true label. The further apart the two are, the better the model tells them apart."
)
_EFFECTS = "With the other columns held. This is what the model uses, not what causes the label."


def train(model: BayesLogistic, config: Settings, out: Output) -> None:
    trainer = fitting.trainer_from(config, [TensorBoard(out.path)])
    inputs = read_inputs(config["data"], config["split"], target="class")
    sample, how = validation.sample_of(inputs, config["split"], labelled=True)
    sample, sealed = sealing.set_aside(inputs, sample, config["split"])
    training, held_out, why_not = validation.hold_out(sample, config["split"], trainer.seed)
    validation.print_inputs(inputs)
    run_folder.write_reading(out, inputs, config["data"])
    if sealed is not None:
        sealing.write(out, sealed, sample, sealing.ledger_for(config))

    with fitting.saving(lambda: model, out):
        validated = copy.deepcopy(model.fit(training.filled().x, training.observed, trainer=trainer))
        if held_out is not None and model.fit_result and not model.fit_result.interrupted:
            again = fitting.trainer_from(config, [TensorBoard(out.path, prefix="refit_")])
            model.fit(sample.filled().x, sample.observed, trainer=again)
    assert model.fit_result is not None
    scored, section = (training, "training") if held_out is None else (held_out, "validation")
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        forecasts = {"logistic": validated.predict(scored.filled(training).x)}
    forecasts |= validation.baseline_forecasts(training, scored)
    checks = validation.check_classes(
        forecasts, scored, model.targets[0], validation.single_split(scored, len(training))
    )
    checks = validation.with_notes(checks, shortfalls.of_hold_out(training, scored))
    heading = f"Validation on {counted(len(scored), 'held-out row')}, {how}, ± one standard error:"
    if held_out is None:
        heading = f"No rows were held out ({why_not}). These scores are optimistic, since their rows were fitted:"
    validation.print_checks(heading, checks)

    (check,), notes = checks, (*inputs.notes, *model.fit_result.notes, *checks[0].notes)
    content = {
        "rows": len(sample),
        "classes": model.classes,
        section: {check.target: validation.scores_as_json(check.scores)},
    }
    scores = {f"{section}/{metric}": estimate.value for metric, estimate in check.scores["logistic"].items()}
    fitting.record(out, config, model, content, scores, notes)
    with results_are_saved():
        calibration = plots.calibration(check.prediction, check.observed)
        pictures = [
            Picture("separation", "How the labels part", _SEPARATION, separation(check.prediction, check.observed)),
            Picture("calibration", "Calibration", CLASS_CALIBRATION, calibration),
            Picture("effects", "Each column's effect", _EFFECTS, odds_effects(model)),
        ]
        run = Run(inputs, model, validated, held_out, checks, heading, notes)
        write_page(out, "report.html", pictures, run=run, summary=model.summary(), credit=inputs.credit)
    fitting.point_to(out, sealed=sealed is not None)
