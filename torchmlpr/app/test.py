"""The `test` command: open a run's sealed rows, and count the look."""

import warnings
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from torchmlpr.app import report, run_folder, sealing, validation
from torchmlpr.app.inputs import Settings
from torchmlpr.app.output import Output, changed_since_written
from torchmlpr.app.pages import reserve_page, results_are_saved, write_page
from torchmlpr.core.errors import FitWarning, InputError, Note
from torchmlpr.core.text import counted
from torchmlpr.evaluation import shortfalls
from torchmlpr.evaluation.fitting import predict_rows
from torchmlpr.evaluation.ledger import record_look
from torchmlpr.evaluation.sample import Sample
from torchmlpr.loading import load
from torchmlpr.models.base import required_columns
from torchmlpr.training.devices import place


def test(config: Settings, out: Output) -> None:
    if config["run"] is None:
        raise InputError("Name the run to test: run=FOLDER.")
    reserve_page(out, "test.json", file="test.html")
    run = Path(config["run"])
    if not (run / run_folder.MODEL).is_file():
        raise InputError(f'"{run}" is not a folder that train wrote: it has no {run_folder.MODEL}.')
    model = load(run / run_folder.MODEL)
    validation.print_notes(place(model, config["device"])[1])
    if model.task == "evidence":
        raise InputError(f'"{run}" only weighs models. Train the one that it favours with split.test, and test that.')
    if not (run / run_folder.SEALED).is_file():
        raise InputError(f'"{run}" sealed no test set, so its model has seen every row. Train with split.test=0.2.')
    sealed, baselines, ledger = sealing.read(run, columns := required_columns(model), getattr(model, "classes", None))
    rows = sealed.sample.seen_by(model, Sample(columns.decode(model.rows.x), None))
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        prediction = predict_rows(model, rows)
    checks = validation.check("model", prediction, baselines, rows, model.targets, len(model.rows.x))
    trained = rows if rows.classes else Sample(None, pd.DataFrame(model.rows.y.cpu().numpy(), columns=model.targets))
    checks = validation.with_notes(checks, shortfalls.of_hold_out(trained, rows))

    first = Note("first_look", "This is the first look at this test set, so the score is an honest one.")
    if replaced := changed_since_written(run, run_folder.MODEL, run_folder.SEALED):
        message = f"{replaced[0]} is not the file that train wrote, so this model may have seen the test rows."
        first = Note("other_model", message, worrying=True)

    # The look is on record before anything of it can be seen.
    look = record_look(Path(config["ledger"] or ledger), sealed.fingerprints, str(run.resolve()))
    again = Note(
        "repeated_look",
        f"This test set has now been looked at {look} times. Any choice made after an earlier look is fitted to these "
        f"rows, and the best of {look} scores is partly luck, so this one flatters the model. Choose by validation "
        "scores, and report how many looks there were.",
        worrying=True,
    )
    verdicts = [first] * (look == 1 or first.worrying) + [again] * (look > 1)
    notes = [*(note for each in checks for note in each.notes), *verdicts]
    scores = {each.target: validation.scores_as_json(each.scores) for each in checks}
    content = {"run": str(run), "rows": len(rows), "looks": look, "test": scores, "notes": list(map(asdict, notes))}
    run_folder.write_results(out, "test.json", content)
    heading = f"Test on {counted(len(rows), 'sealed row')}, ± one standard error:"
    print(model.summary().partition("\n")[0])
    validation.print_checks(heading, checks)
    validation.print_notes(verdicts)
    with results_are_saved():
        values = {"run": run, "model": model, "heading": heading, "checks": checks, "notes": notes}
        write_page(out, "test.html", report.test_pictures(checks), "test.html", **values)
    print(f"\nWritten to {out.path / 'test.json'}" + " and test.html" * out.owns("test.html"))
