"""The table of a sweep's results. It is made from the jobs' folders, so it works with any launcher."""

import json
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback

TABLE, ERROR = "sweep.csv", "error.txt"


class Started(Callback):
    """Hydra tells only its callbacks where a sweep's folder is."""

    folders: ClassVar[list[Path]] = []

    def on_multirun_start(self, config: Any, **kwargs: Any) -> None:
        self.folders.append(Path(config.hydra.sweep.dir))


def jobs_in(folder: Path) -> list[Path]:
    """The jobs of the latest sweep there, in order."""
    began = (folder / "multirun.yaml").stat().st_mtime
    jobs = [file.parent.parent for file in folder.rglob(".hydra/overrides.yaml") if file.stat().st_mtime >= began]
    return sorted(jobs, key=lambda job: (len(job.name), job))


def tabulate(folder: Path) -> None:
    """Write and print a row for each job: the settings that differ, its scores, and any error."""
    import pandas as pd

    from torchmlpr.app import sheets
    from torchmlpr.core.text import aligned

    jobs = jobs_in(folder)
    settings, results = pd.DataFrame(list(map(_settings, jobs))), pd.DataFrame(list(map(_results, jobs)))
    names = pd.DataFrame({"job": [job.relative_to(folder).as_posix() for job in jobs]})
    table = pd.concat([names, settings.loc[:, settings.nunique(dropna=False) > 1], results], axis=1)
    table = table[sorted(table.columns, key=lambda name: name == "error")]
    sheets.write_csv(folder / TABLE, table)
    shown = table.map(
        lambda cell: "" if pd.isna(cell) else f"{cell:.5g}" if isinstance(cell, float) else str(cell)[:60]
    )
    print(f"\n{aligned([list(shown.columns), *shown.to_numpy().tolist()])}\n\nThis table: {folder / TABLE}")
    print("The best of many scores is partly luck. `torchmlpr compare` says whether two models really differ.")


def _settings(job: Path) -> dict[str, str]:
    from omegaconf import OmegaConf

    from torchmlpr.app.overrides import plain

    given = OmegaConf.to_container(OmegaConf.load(job / ".hydra" / "overrides.yaml"), resolve=False) or ()
    return {key.lstrip("+"): plain("", value) for key, _, value in (str(each).partition("=") for each in given)}


def _results(job: Path) -> dict[str, Any]:
    from torchmlpr.app.run_folder import METRICS

    if (job / ERROR).is_file():
        return {"error": (job / ERROR).read_text(encoding="utf-8").strip()}
    if not (job / METRICS).is_file():
        return {"error": "It did not finish."}
    metrics = json.loads((job / METRICS).read_bytes())
    likelihood = {name: metrics.get(name) for name in ("log_marginal_likelihood", "likelihood_kind")}
    return metrics.get("scores", {}) | likelihood | {"seconds": metrics.get("fit", {}).get("seconds")}
