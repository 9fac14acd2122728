"""Scores and comparisons of counts and of censored values."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

from torchmlpr import BayesLinear, FitWarning, GPRegressor, InputError, compare
from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.evaluation import row_losses, score_stream
from torchmlpr.evaluation.findings import probability_transform


@pytest.fixture
def claims(rng):
    x = pd.DataFrame({"age": rng.uniform(0, 2, 80), "years": rng.uniform(5, 20, 80)})
    return x, rng.poisson(x.years * np.exp(x.age))


def test_a_censored_row_is_scored_only_on_what_is_known():
    y, sides = [0.5, 0.5, -3.0, -3.0, 0.5], [1, -1, 1, -1, 0]
    losses = row_losses(NormalPrediction(torch.zeros(5).double(), torch.ones(5).double()), y, censored=sides)
    chances = [stats.norm.sf(0.5), stats.norm.cdf(0.5), stats.norm.sf(-3), stats.norm.cdf(-3), stats.norm.pdf(0.5)]
    assert losses.nlpd.to_numpy() == pytest.approx(-np.log(chances))
    below, above = (
        [integrate.quad(lambda t: stats.norm.cdf(t) ** 2, -9, sign * each)[0] for each in y] for sign in (1, -1)
    )
    assert losses.crps.to_numpy() == pytest.approx(
        [below[0], above[1], below[2], above[3], below[4] + above[4]], abs=1e-4
    )
    assert losses.mae.tolist() == [0.5, 0, 0, 3, 0.5] and losses.coverage.tolist() == [1, 1, 1, 0, 1]


def test_quantiles_of_counts_and_of_censored_values_are_uniform_under_the_right_model(claims):
    x, y = claims
    prediction = (
        BayesLinear(likelihood="poisson").fit(x[["age"]], y, exposure=x.years).predict(x[["age"]]).expand((20, 80))
    )
    draws = prediction.sample(generator=torch.Generator().manual_seed(1))
    for levels in (
        probability_transform(prediction, draws),
        probability_transform(prediction, draws.clamp_max(3), draws >= 3),
    ):
        assert stats.kstest(levels.flatten(), "uniform").pvalue > 0.01


def test_models_of_counts_are_ranked_by_log_score_beside_baselines_of_their_kind(claims):
    result = compare({"gp": GPRegressor(likelihood="poisson")}, *claims, exposure="years", cv=2)
    assert result.metric == "nlpd" and result.ranking()[-1] == "mean baseline"
    truth = -stats.poisson.logpmf(claims[1], claims[0].years * np.exp(claims[0].age)).mean()
    assert result.scores("linear baseline")["nlpd"].value == pytest.approx(truth, abs=0.06)


@pytest.mark.filterwarnings('ignore:"normal"')
def test_a_probability_is_not_ranked_against_a_density_by_log_score(claims):
    models = {"normal": BayesLinear(), "poisson": BayesLinear(likelihood="poisson")}
    result = compare(models, *claims, exposure="years", cv=2)
    assert (result.metric, result.best) == ("crps", "poisson") and "NLPD cannot be compared" in str(result)
    assert any('"normal" cannot use exposure' in note.message for note in result.notes)
    for ask in (result.ranking, result.table, lambda metric: result.paired("normal", "poisson", metric=metric)):
        with pytest.raises(InputError, match="probability and others a density"):
            ask("nlpd")


def test_an_impossible_target_is_named_by_its_row_in_the_whole(claims):
    x, y = claims
    with pytest.warns(FitWarning, match='row 71 of "y" is -1'):
        result = compare(
            {"a": BayesLinear(likelihood="poisson"), "b": BayesLinear()}, x, np.where(x.index == 71, -1, y)
        )
    assert "a" in result.failures and "b" in result.losses


def test_a_stream_of_counts_is_scored_with_its_exposure(claims):
    (x, y), new = claims, slice(60, None)
    model = BayesLinear(likelihood="poisson").fit(x[["age"]][:60], y[:60], exposure=x.years[:60])
    result = score_stream(model, x[["age"]][new], y[new], exposure=x.years[new], batch_size=10)
    truth = -stats.poisson.logpmf(y, x.years * np.exp(x.age))[new].mean()
    assert result.scores["nlpd"].value == pytest.approx(truth, abs=0.1) and len(result.model.y) == 80
