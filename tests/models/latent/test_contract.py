"""The rules that every latent model keeps."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import GPLVM, PPCA, FitWarning, InputError, Trainer, load

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")
BRIEF = Trainer(max_steps=6)


@pytest.fixture(params=[PPCA, partial(GPLVM, inference="exact"), partial(GPLVM, inference="variational", inducing=8)])
def make(request):
    return request.param


def results(model, y):
    placed, filled = model.transform(y), model.impute(y)
    return [placed.mean, placed.variance, filled.mean, filled.variance, model.log_prob(y), model.latent]


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6)])
def test_results_follow_the_units(make, scale, shift, flat, punctured):
    y = punctured(flat)
    plain, moved = make().fit(y, trainer=BRIEF), make().fit(scale * y + shift, trainer=BRIEF)
    close = partial(assert_close, rtol=1e-4, atol=1e-4)
    close(moved.latent, plain.latent)
    close((moved.impute().mean - shift) / scale, plain.impute().mean)
    close(moved.impute().stddev / scale, plain.impute().stddev)
    close(moved.log_marginal_likelihood() + np.isfinite(y).sum() * np.log(scale), plain.log_marginal_likelihood())


def test_one_dominant_column_is_named_and_standardize_undoes_it(make, flat):
    units = np.array([1, 1, 1e3, 1, 1e-2, 1])
    with pytest.warns(FitWarning, match='"x2" holds .* standardize=True'):
        make().condition(flat * units)
    plain, scaled = (make(standardize=True).fit(y, trainer=BRIEF) for y in (flat, flat * units))
    assert_close(
        scaled.inverse_transform([[1, 2]]).stddev, plain.inverse_transform([[1, 2]]).stddev * torch.tensor(units)
    )
    assert_close(scaled.log_prob(flat * units), plain.log_prob(flat) - np.log(units).sum(), rtol=1e-5, atol=1e-5)
    assert_close(scaled.log_marginal_likelihood(), plain.log_marginal_likelihood() - 60 * np.log(units).sum())


@pytest.mark.parametrize("share", [0, 0.1])
def test_every_kind_of_copy_gives_the_same_results(make, share, flat, punctured, tmp_path):
    y = pd.DataFrame(punctured(flat, share), columns=list("abcdef"))
    model, fresh = make(standardize=True).fit(y, trainer=BRIEF), make(standardize=True)
    expected = results(model, y[:9])
    model.save(tmp_path / "model")
    fresh.load_state_dict(model.state_dict())
    for other in (load(tmp_path / "model"), fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(results(other, y[:9][list("fedcba")].assign(extra="text")), expected)
        assert other.summary() == model.summary()
    with pytest.raises(InputError, match='"c"'):
        model.transform(y.drop(columns="c"))


def test_a_row_alone_is_as_in_a_batch_and_no_rows_are_no_error(make, flat, punctured):
    model, y = make().fit(flat, trainer=BRIEF), punctured(flat[:8], 0.3)
    assert_close(results(model, y[3:4])[:5], [each[3:4] for each in results(model, y)[:5]])
    assert model.transform(y[:0]).mean.shape == (0, 2)
    assert model.log_prob(np.full((1, 6), np.nan)).tolist() == [0]


def test_a_fit_leaves_no_trace_and_starts_afresh(make, flat):
    y, state = flat.copy(), torch.get_rng_state()
    model = make().fit(y[:30, :4] * 5, trainer=BRIEF).fit(y, trainer=BRIEF)
    assert_close(model.latent, make().fit(flat.tolist(), trainer=BRIEF).latent)
    assert (y == flat).all()
    assert torch.equal(state, torch.get_rng_state())
    assert not any(each.requires_grad for each in [*results(model, y[:2]), model.sample(2)])
    assert model.sample((4, 3)).shape == (4, 3, 6)


def test_your_own_loop_and_no_stale_results(make, flat):
    model = make()
    adam = torch.optim.Adam(model.parameters(), lr=0.01)
    model.noise_variance = 1.0
    before, first = model.condition(flat).loss().item(), model.log_prob(flat[:3])
    for _ in range(5):
        adam.zero_grad()
        model.loss().backward()
        adam.step()
    fresh = make()
    fresh.load_state_dict(model.state_dict())
    assert model.loss().item() < before
    assert_close(model.log_prob(flat[:3]), fresh.log_prob(flat[:3]))
    assert not torch.allclose(model.log_prob(flat[:3]), first)


def test_gradients_reach_the_points_and_on_request_the_parameters(make, flat):
    model, z = make().condition(flat), torch.zeros(1, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: model.inverse_transform(z).mean, z)
    model.inverse_transform(z).variance.sum().add(z.sum()).backward()
    assert model.log_noise_variance.grad is None
    model.inverse_transform(z, differentiable=True).variance.sum().backward()
    assert model.log_noise_variance.grad > 0


def test_other_rows_keep_what_was_learned(make, flat):
    model = make().fit(flat[:40], trainer=BRIEF)
    noise, placed = model.noise_variance.item(), model.transform(flat).mean
    assert_close(model.condition(flat).latent, placed)
    assert model.noise_variance.item() == noise
    before = model.loss().item()
    assert model.fit(flat, trainer=BRIEF, warm_start=True).loss().item() < before


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
@pytest.mark.parametrize("trouble", ["constant column", "all constant", "wide", "copies", "empty", "float32"])
def test_degenerate_tables_give_finite_answers(make, trouble, flat, rng):
    y = {
        "constant column": np.c_[flat, np.full(60, 0.1)],
        "all constant": np.full((10, 4), 0.1),
        "wide": rng.standard_normal((5, 30)),
        "copies": np.tile(flat[:5], (6, 1)),
        "empty": np.r_[np.c_[flat, np.full(60, np.nan)], np.full((1, 7), np.nan)],
        "float32": flat,
    }[trouble]
    model = (make().float() if trouble == "float32" else make()).fit(y, trainer=Trainer(max_steps=20))
    assert all(each.isfinite().all() for each in (model.latent, model.log_prob(y), model.transform(y).stddev))


@pytest.mark.parametrize(
    ("components", "change", "cause"),
    [
        (7, lambda y: y, "n_components is 7, but y has only 6 columns"),
        (4, lambda y: y[:4], "only 4 rows"),
        (1, lambda y: y[:1], "1 row with values, too few"),
        (1, lambda y: y[:0], "0 rows with values, too few"),
        (1, lambda y: y * np.nan, "0 rows with values"),
        (2, lambda y: np.r_[y, [[0, 0, np.inf, 0, 0, 0]]], "row 60, column 2 is inf"),
        (2, lambda y: pd.DataFrame(y).assign(kind="a"), '"kind" holds text'),
    ],
)
def test_bad_data_are_explained_and_nothing_is_lost(make, components, change, cause, rng):
    model = make(components).condition(good := rng.standard_normal((20, 9)))
    with pytest.raises(InputError, match=cause):
        model.fit(change(rng.standard_normal((60, 6))))
    assert_close(model.log_prob(good[:2]), make(components).condition(good).log_prob(good[:2]))


def test_a_fit_inside_inference_mode_is_the_same_fit(make, flat):
    model = make()
    with torch.inference_mode():
        with pytest.raises(InputError, match="Make it outside"):
            make().fit(flat)
        model.fit(flat, trainer=BRIEF)
        inside = model.log_prob(flat[:3])
    assert_close(inside, make().fit(flat, trainer=BRIEF).log_prob(flat[:3]))
    assert model.fit_result.loss == pytest.approx(model.loss().item())
