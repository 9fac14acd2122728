"""The `compare` command: several models on the same folds, a ranking and a verdict."""

from dataclasses import asdict, replace

from torchmlpr import plots
from torchmlpr.app import choices, fitting, run_folder, sealing, validation
from torchmlpr.app.inputs import Settings, describe_gaps, read_either, read_inputs, read_rows
from torchmlpr.app.keys import as_keys, with_keys
from torchmlpr.app.output import Output
from torchmlpr.app.pages import reserve_page, results_are_saved, write_page
from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.progress import say
from torchmlpr.core.text import counted, listing
from torchmlpr.evaluation.comparison import run
from torchmlpr.evaluation.fitting import takes_labels
from torchmlpr.evaluation.metrics import loss_metric
from torchmlpr.evaluation.sample import takes_gaps
from torchmlpr.evaluation.splits import checked_share, plan
from torchmlpr.models.base import task_of
from torchmlpr.plots.picture import Picture

_CAPTION = (
    "Each bar is the 95% interval of one model's gap to the best, row by row. The colours also allow for the number "
    "of pairs, so a bar that just misses the line may still count as within chance."
)
_UNSET = {"gp": {"kernel": None, "likelihood": None}, "linear": {"likelihood": None}}  # of a model that is only named


def compare(config: Settings, out: Output) -> None:
    reserve_page(out, run_folder.METRICS)
    settings = config["split"]
    if settings["name"] == "none":
        raise InputError("compare scores held-out rows, so split=none cannot be used. Choose another.")
    models, trainer = choices.rivals_from(config["models"]), fitting.trainer_from(config)
    latent = [name for name, model in models.items() if task_of(model) == "latent"]
    if 0 < len(latent) < len(models):
        raise InputError(f'"{latent[0]}" models all the columns and others a target, so compare the two kinds apart.')
    labelled = takes_labels(models)
    if latent:
        inputs = read_rows(config["data"], settings).with_values()
    elif all(isinstance(each, choices.Undecided) for each in models.values()):
        inputs, why = read_either(config["data"], settings)
        labelled = bool(why)
    else:
        inputs = read_inputs(config["data"], settings, target="class" if labelled else "number")
    inputs = choices.with_time(inputs, models.values())
    metric = loss_metric(config["metric"], classes=labelled)
    plain = {} if isinstance(config["models"], dict) else _UNSET
    models = {
        name: choices.suited_to(inputs, each, plain.get(name, {})) for name, each in models.items()
    }  # as in train
    if describe_gaps(inputs.x) and (names := [name for name, each in models.items() if takes_gaps(each)]):
        inputs.summary.append(f"The empty cells are not filled for {listing(names)}, which takes them as they are.")
    sample, how = validation.sample_of(inputs, settings, labelled=labelled)
    sample, _ = sealing.set_aside(inputs, sample, settings)
    folds = whole_number(settings["folds"], "split.folds", least=1)
    layout = plan(sample, checked_share(settings["validation"]) if folds == 1 else folds, trainer.seed)
    validation.print_inputs(inputs)
    print()

    comparison = run(models, sample, layout, metric, trainer, on_model=lambda name: say(f"Scoring {name}"))
    failures = {name: as_keys(why, "compare") for name, why in comparison.failures.items()}
    comparison = replace(comparison, failures=failures, notes=with_keys(comparison.notes, "compare"))
    scored = f"{counted(len(layout.scored), 'held-out row')} in {counted(len(layout.splits), 'split')}"
    heading = f"Scores on {'the cells of ' * bool(latent)}{scored}, {how}, ± one standard error:"
    print(f"\n{heading}\n{comparison}")
    validation.print_notes(list(comparison.notes))
    notes = [
        *inputs.notes,
        *(Note("failed", f'"{name}" failed {why}', True) for name, why in comparison.failures.items()),
        *comparison.notes,
    ]
    content = {
        "metric": metric,
        "verdict": comparison.verdict,
        "ranking": comparison.ranking(),
        "scores": validation.scores_as_json({name: comparison.scores(name) for name in comparison.ranking()}),
        "against_best": list(map(asdict, comparison.against_best())),
        "failures": dict(comparison.failures),
        "notes": list(map(asdict, notes)),
    }
    run_folder.write_results(out, run_folder.METRICS, content)
    with results_are_saved():
        picture = Picture("paired_differences", "Paired differences", _CAPTION, plots.paired_differences(comparison))
        values = {"inputs": inputs, "comparison": comparison, "heading": heading, "notes": notes}
        write_page(out, "compare.html", [picture], credit=inputs.credit, **values)
        print(f"\nReport: {out.path / run_folder.REPORT}")
