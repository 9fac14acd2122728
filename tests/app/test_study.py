import json
from pathlib import Path

import pytest

from torchmlpr.studies.catalogue import STUDIES

SMALL = (
    "baselines.repeats=2 baselines.highest_order=2 peeking.looks=[1,2] peeking.repeats=5 error-bars.repeats=1 "
    "error-bars.trials=10 error-bars.rows=200 error-bars.refits=2 online.rows=40 normal.draws=100 normal.bins=5 "
    "clt.draws=100 clt.terms=[2] clt.tail_terms=[2] covariance.draws=100 covariance.collapse=[1] "
    "linear-posterior.counts=[2] linear-posterior.repeats=2 estimators.sizes=[20] estimators.repeats=2 "
    "gp-prior.lengthscales=[1] gp-prior.draws=10 "
    "occam.prior_variance=2 occam.other_variances=[1] occam.draws=[100]"
)


def results(folder):
    return json.loads(Path(folder, "results.json").read_text(encoding="utf-8"))


def test_all_studies_write_their_folders_and_an_index_and_the_spiral_is_recovered(command):
    outcome = command("study", "study=all", "out=all", "device=cpu", *(f"study.{each}" for each in SMALL.split()))
    assert (outcome.status, outcome.err) == (0, "")
    index = Path("all/report.html").read_text(encoding="utf-8")
    for name in STUDIES:
        folder = Path("all", name)
        page, written = (folder / "report.html").read_text(encoding="utf-8"), results(folder)
        assert f'href="{name}/report.html"' in index
        assert page.count('src="data:image/png') == page.count("src=") == len(list(folder.glob("figures/*.png"))) > 0
        assert written["study"] == name
        assert all(sentence in outcome.out for sentence in written["sentences"])
    assert results("all/normal")["settings"]["draws"] == 100

    spiral = results("all/spiral")["results"]  # at its full size, since a smaller one is hardly quicker
    assert spiral["ppca"]["largest_error"] < 1e-6
    assert spiral["ppca"]["relative_gradient_gap"] < 1e-10
    assert spiral["rank_correlation"]["best"] >= 0.98 > spiral["rank_correlation"]["ppca"]


def test_the_seed_and_the_settings_decide_the_results_and_the_sentences(command):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert command("study", "study=gp-posterior", "study.points=5", f"seed={seed}", f"out={out}").status == 0
    assert results("a") == results("b")
    assert results("a")["results"]["y"] != results("c")["results"]["y"]
    assert results("a")["sentences"] != results("c")["sentences"]
    page = Path("a/report.html").read_text(encoding="utf-8")
    assert "is given 5 points" in page
    assert "misses the 5 points" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a study with study=NAME. Choose from all, baselines"),
        ("study=peaking", 'Did you mean "peeking"?'),
        ("study=normal study.name=other", 'There is no study "other"'),
        ("study=normal study.draw=5", 'Did you mean "draws"?'),
        ("study=normal study.draws=many", "draws must be a whole number"),
        ("study=normal ~study.draws", 'The setting "draws" is missing'),
        ("study=normal device=abacus", "device must be"),
        ("study=all study.gp-prior.variance=-1", "gp-prior: variance must be a number"),
    ],
)
def test_bad_input_ends_with_one_line_before_any_work(command, arguments, message):
    outcome = command("study", *arguments.split())
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
