"""The rules of every model, on inputs that hypothesis draws. The draws are the same in every run."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from torchmlpr import GPLVM, PPCA, BayesLinear, BayesLogistic, GPRegressor, kernels, load
from torchmlpr.data import read_table

pytestmark = pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
quick = settings(max_examples=8, derandomize=True, deadline=None, database=None)

seeds = st.integers(0, 2**16)
scales = st.integers(-9, 9).map(lambda power: 1.7 * 10.0**power)
shifts = st.floats(-1e4, 1e4)  # in standard deviations
positive = st.floats(1e-2, 1e2)
leaves = st.one_of(
    st.builds(kernels.RBF, st.none() | positive, variance=st.none() | positive.map(kernels.fixed), ard=st.booleans()),
    st.builds(kernels.Matern, st.sampled_from([0.5, 1.5, 2.5]), dims=st.sampled_from([None, [0], [1, 0]])),
    st.builds(kernels.RationalQuadratic, alpha=positive),
    st.builds(kernels.Periodic, positive),
    st.builds(kernels.Polynomial, st.integers(1, 3)),
    *map(st.builds, (kernels.Linear, kernels.Constant, kernels.White)),
)
expressions = st.recursive(
    leaves,
    lambda parts: st.builds(lambda a, b, add: a + b if add else a * b, parts, parts, st.booleans()),
    max_leaves=4,
)

SUPERVISED = {
    "exact": lambda: GPRegressor("matern + linear"),
    "sparse": lambda: GPRegressor(inference="sparse(10)"),
    "vecchia": lambda: GPRegressor(inference="vecchia(5, prediction_neighbours=10)"),
    "linear": lambda: BayesLinear("polynomial(2)"),
    "logistic": BayesLogistic,
}
LATENT = {"ppca": PPCA, "gplvm": GPLVM}


def table(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((25, 4)) * [1, 2, 3, 4]
    return pd.DataFrame(x, columns=list("abcd")), np.sin(x[:, 0]) + x[:, 1] + 0.3 * rng.standard_normal(25)


def taught(name, x, y):
    if name in LATENT:
        return LATENT[name]().condition(x)
    return SUPERVISED[name]().condition(x, y > np.median(y) if name == "logistic" else y)


def answer(model, x):
    """Means and deviations. A latent model gives them for the column "a", from the others."""
    if isinstance(model, PPCA | GPLVM):
        prediction = model.impute(x.assign(a=np.nan))[:, model.columns.names.index("a")]
    else:
        prediction = model.predict(x)
    return prediction.mean, prediction.stddev


@pytest.mark.parametrize("name", [*SUPERVISED, *LATENT])
@quick
@given(seeds, st.tuples(scales, scales), shifts, scales, shifts)
def test_units_change_the_answer_by_exactly_themselves(name, seed, pair, shift, factor, offset):
    (x, y), new = table(seed), table(seed + 1)[0][:4]
    per_column = [pair[0]] * 4 if name in LATENT else [*pair, 1, pair[0]]
    mean, stddev = answer(taught(name, (x + shift) * per_column, (y + offset) * factor), (new + shift) * per_column)
    factor, offset = (pair[0], shift) if name in LATENT else (1, 0) if name == "logistic" else (factor, offset)
    assert_close((mean / factor - offset, stddev / factor), answer(taught(name, x, y), new), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["exact", "linear", "logistic", "ppca"])
@quick
@given(seeds, st.permutations(range(25)), st.permutations(list("abcd")))
def test_the_order_of_rows_and_columns_is_nothing(name, seed, rows, columns):
    (x, y), new = table(seed), table(seed + 1)[0][:4]
    shuffled = taught(name, x.iloc[rows][columns], y[rows])
    assert_close(answer(shuffled, new), answer(taught(name, x, y), new), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", [*SUPERVISED, *LATENT])
@quick
@given(seeds, st.text(min_size=1).filter(lambda text: text not in "abc"))
def test_a_saved_model_is_the_same_model_whatever_its_columns_are_called(name, seed, text):
    x, y = table(seed)
    model = taught(name, x := x.rename(columns={"d": text}), y)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        assert_close(answer(load(Path(folder, "model")), x), answer(model, x), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("inference", ["exact", "sparse(10)", "vecchia(5)"])
@quick
@given(seeds, expressions, st.sampled_from([0, 1e-10, 1e-3]))
def test_variances_are_finite_and_never_negative(inference, seed, kernel, noise):
    x, y = table(seed)
    model = GPRegressor(kernel, noise_variance=noise, inference=inference).condition(x[["a", "b"]].round(), y)
    variance = model.predict(pd.concat([x, x.round()]), latent=True).variance
    assert (variance.isfinite() & (variance >= 0)).all()


@settings(quick, max_examples=40)
@given(seeds, expressions, st.sampled_from([2, 5]))
def test_an_expression_reads_back_as_the_same_valid_kernel(seed, kernel, width):
    x = np.random.default_rng(seed).standard_normal((12, width))
    matrix = GPRegressor(kernel).condition(x, x[:, 0]).kernel(x).detach()
    again = kernels.parse(str(kernel))
    assert str(again) == str(kernel)
    assert_close(again(x), matrix, rtol=1e-8, atol=1e-8 * matrix.abs().max())
    assert torch.linalg.eigvalsh(matrix)[0] > -1e-10 * matrix.trace()


@settings(quick, max_examples=30)
@given(
    st.lists(st.tuples(st.floats(allow_infinity=False), st.integers(-(10**6), 10**6)), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", "."), (" ", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_numbers_read_back_exactly_however_they_were_saved(rows, marks, encoding):
    written = pd.DataFrame([(0.5, 1), *rows], columns=["Größe", "n"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.txt")
        written.to_csv(path, sep=marks[0], decimal=marks[1], encoding=encoding, index=False, na_rep="NA")
        pd.testing.assert_frame_equal(read_table(path), written.astype(float), check_exact=True)
