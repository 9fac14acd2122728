import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, spearmanr
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from torchmlpr import Trainer
from torchmlpr.sklearn import GPLVM, PPCA, BayesLinear


@pytest.fixture
def plane(rng):
    return rng.standard_normal((120, 2)) @ rng.standard_normal((2, 8)) + 0.2 * rng.standard_normal((120, 8)) + 3


def test_the_attributes_of_ppca_describe_its_density_and_its_maps(plane):
    fitted = PPCA().fit(plane)
    w, mean = fitted.components_, fitted.mean_
    covariance = w.T @ w + fitted.noise_variance_ * np.eye(8)
    density, z = multivariate_normal(mean, covariance).logpdf(plane), (plane - mean) @ np.linalg.solve(covariance, w.T)
    assert fitted.score_samples(plane) == pytest.approx(density)
    assert fitted.score(plane) == pytest.approx(density.mean())
    assert fitted.transform(plane) == pytest.approx(z)
    assert fitted.inverse_transform(z) == pytest.approx(z @ w + mean)


def test_a_search_and_auto_both_find_two_components(plane):
    search = GridSearchCV(PPCA(), {"n_components": [1, 2, 5, 8]}, cv=3, error_score="raise").fit(plane)
    automatic = PPCA("auto").fit(plane)
    assert (search.best_params_["n_components"], automatic.n_components_, automatic.n_components) == (2, 2, "auto")


def test_rows_with_gaps_pass_through_a_pipeline_as_frames(plane, rng):
    gappy = np.where(rng.random(plane.shape) < 0.1, np.nan, plane)
    x, y = pd.DataFrame(gappy, index=range(500, 620), columns=list("abcdefgh")), plane.sum(1)
    pipeline = make_pipeline(PPCA(), BayesLinear()).set_output(transform="pandas").fit(x, y)
    assert list(pipeline[-1].feature_names_in_) == ["ppca0", "ppca1"]
    assert pipeline[0].transform(x).index.equals(x.index)
    assert pipeline[0].inverse_transform(pipeline[0].transform(x)) == pytest.approx(plane, abs=1.0)
    assert pipeline.score(x, y) > 0.9


def test_a_gplvm_follows_a_curve_that_a_line_cannot(rng):
    t = rng.uniform(-2, 2, 80)
    x = np.c_[t, np.sin(2 * t), np.cos(2 * t), t**2 / 2, np.tanh(3 * t)] + 0.05 * rng.standard_normal((80, 5))
    fitted = GPLVM(1, trainer=Trainer(max_steps=100)).set_output(transform="pandas").fit(x[:60])
    placed = fitted.transform(x[60:])
    assert abs(spearmanr(np.r_[fitted.embedding_[:, 0], placed.gplvm0], t).statistic) > 0.99
    assert fitted.inverse_transform(placed) == pytest.approx(x[60:], abs=0.25)
    assert fitted.score(x[60:]) > PPCA(1).fit(x[:60]).score(x[60:]) + 3
