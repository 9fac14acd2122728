"""The block Kalman filter against the dense formulas, on a random walk plus an autoregression plus a regression."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from torchmlpr.inference import state_space
from torchmlpr.inference.state_space import State, StateSpace, drawn, innovations, smoothed, state_after

ROWS = 110


@pytest.fixture
def case(monkeypatch):
    monkeypatch.setattr(state_space, "SEGMENT", 64)
    generator = torch.Generator().manual_seed(0)
    gaps, slope, noise, y, chance = torch.rand(5, ROWS, generator=generator, dtype=torch.float64)
    gaps[0], gaps[40], gaps[50:53] = 0, 500, 0
    t, ones = gaps.cumsum(0), torch.ones_like(y)
    start = State(y.new_zeros(3, 1), y.new_tensor([4, 0, 2]).diag())
    terms = y.new_tensor([0, 0.7, 0]), y.new_tensor([0, 0.5]), y.new_tensor([[1, 0, 1], [0, 1, 0]])
    space = StateSpace(
        start, *terms, torch.stack([ones, ones, slope], 1), gaps, 0.1 * gaps, noise, (chance > 0.2) * ones, y
    )
    return space, 4 + 0.1 * t.minimum(t[:, None]) + 0.7 * (-0.5 * (t - t[:, None]).abs()).exp() + 2 * slope.outer(slope)


def test_the_likelihood_and_its_gradient(case):
    space, kernel = case
    seen, noise = space.seen > 0, space.noise.clone().requires_grad_()
    dense = torch.distributions.MultivariateNormal(0 * noise[seen], (kernel + noise.diag())[seen][:, seen])
    ours, theirs = (
        innovations(replace(space, noise=noise)).log_likelihood(space.seen),
        dense.log_prob(space.values[seen]),
    )
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, noise), torch.autograd.grad(theirs, noise))


@pytest.mark.parametrize("first", [0, 37])
def test_the_smoother(case, first):
    space, kernel = case
    seen, inverse = space.seen > 0, torch.zeros_like(kernel)
    inverse[seen.outer(seen)] = (kernel + space.noise.diag())[seen][:, seen].inverse().flatten()
    steps, pull = torch.ones_like(kernel).triu(), inverse @ space.values
    expected = (
        kernel @ pull,
        (kernel - kernel @ inverse @ kernel).diag(),
        pull,
        inverse.diag(),
        (steps @ inverse @ steps.T).diag(),
    )
    assert_close(tuple(smoothed(space, first)), tuple(each[first:] for each in expected))


def test_draws_have_the_conditional_mean_and_covariance(case):
    space, kernel = case
    space, joint = replace(space, seen=torch.ones_like(space.seen)), kernel + space.noise.diag()
    weights, normal = joint[60:, :60] @ joint[:60, :60].inverse(), torch.eye(51, dtype=torch.float64)[1:]
    found = drawn(space, state_after(space, slice(60)), slice(60, None), normal)
    root = found[:, 1:] - found[:, :1]
    assert_close(found[:, 0], weights @ space.values[:60])
    assert_close(root @ root.T, joint[60:, 60:] - weights @ joint[:60, 60:])


def test_a_member_of_a_batch_that_fails_spoils_no_other(case):
    space = case[0]
    both = replace(space, noise=torch.stack([space.noise, -space.noise]), rates=space.rates.expand(2, -1))
    found = innovations(both).log_likelihood(space.seen)
    assert found[1].isnan()
    assert_close(found[0], innovations(space).log_likelihood(space.seen))
