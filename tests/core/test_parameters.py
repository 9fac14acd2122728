import copy
import pickle

import pytest
import torch

from torchmlpr import GPRegressor, InputError, Trainer, fixed
from torchmlpr.kernels import RBF


def test_assignment_keeps_the_parameter_and_broadcasts(surface):
    kernel = GPRegressor(RBF()).condition(*surface).kernel
    parameter = kernel.log_lengthscale
    kernel.lengthscale = 2.0
    assert kernel.log_lengthscale is parameter
    assert kernel.lengthscale.tolist() == pytest.approx([2, 2, 2])
    with pytest.raises(InputError, match="lengthscale has 2 values"):
        kernel.lengthscale = [1, 2]


@pytest.mark.parametrize("value", [0, -1, float("nan"), "long", [[1, 2], [3]]])
def test_a_bad_value_is_named(value):
    with pytest.raises(InputError, match="lengthscale"):
        RBF(lengthscale=value)


def test_a_passed_value_is_a_start_unless_it_is_held(wave):
    assert GPRegressor(RBF(0.5)).fit(*wave).kernel.lengthscale.item() > 1
    for model in (GPRegressor(RBF(fixed(0.5))), GPRegressor(RBF(0.5)).fix("kernel.lengthscale")):
        assert model.fit(*wave).kernel.lengthscale.item() == pytest.approx(0.5)
        assert model.free("kernel.lengthscale").fit(*wave).kernel.lengthscale.item() > 1


def test_fix_after_a_fit_holds_the_fitted_value(wave):
    model = GPRegressor(RBF(0.5)).fit(*wave)
    fitted = model.kernel.lengthscale.item()
    assert model.fix().fit(wave[0][:30], wave[1][:30]).kernel.lengthscale.item() == pytest.approx(fitted)


def test_a_variance_of_zero_is_held_until_another_is_assigned():
    model = GPRegressor(noise_variance=0).free()
    assert not model.log_noise_variance.requires_grad
    model.noise_variance = 0.1
    assert model.log_noise_variance.requires_grad


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match='Did you mean "lengthscale"'):
        RBF().fix("lenghtscale")


def test_fit_starts_afresh_unless_warm(wave):
    model = GPRegressor().fit(*wave)
    history = model.fit_result.history
    assert model.fit(*wave).fit_result.history == pytest.approx(history)
    assert model.fit(*wave, warm_start=True).fit_result.history[0] == pytest.approx(history[-1], abs=0.01)


def test_later_conditions_keep_the_values(wave):
    model = GPRegressor(mean="linear").fit(*wave, trainer=Trainer(device="cpu"))
    before = model.hyperparameters()
    assert model.condition(10 * wave[0][:9], 10 * wave[1][:9]).hyperparameters() == before


def test_an_optimiser_built_before_the_data_stays_valid(surface):
    model = GPRegressor()
    early_graph = model.kernel.lengthscale  # keeps autograd's record of the old shape alive
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
    first = model.condition(*surface).loss().item()
    for _ in range(30):
        optimiser.zero_grad()
        model.loss().backward()
        optimiser.step()
    assert model.loss().item() < first - 10
    assert early_graph.shape == ()
    assert len(set(model.kernel.log_lengthscale.grad.tolist())) == 3


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("kernel.lengthscale[0] = 3.0", [3, 2]),
        ("kernel.lengthscale[1] *= 3", [1, 6]),
        ("kernel.lengthscale *= 2", [2, 4]),
        ("kernel.lengthscale.mul_(2).add_(1)", [3, 5]),
        ("kernel.lengthscale.fill_(3)", [3, 3]),
        ("kernel.lengthscale[1].fill_(3)", [1, 3]),
        ("kernel.lengthscale.data.fill_(3)", [3, 3]),
        ("kernel.lengthscale.data[0] = 3", [3, 2]),
        ("kernel.lengthscale.data *= 2", [2, 4]),
        ("kernel.lengthscale.data = torch.tensor([4.0, 5.0])", [4, 5]),
        ("kernel.lengthscale.detach().view(2, 1)[1] = 3", [1, 3]),
        ("torch.nn.init.constant_(kernel.lengthscale, 3)", [3, 3]),
        ("for entry in kernel.lengthscale.data: entry.add_(1)", [2, 3]),
        ("old = kernel.lengthscale; kernel.lengthscale = 7; old[0] = 3", [3, 7]),
        ("kernel.lengthscale.clone().fill_(3)", [1, 2]),
        ("kernel.lengthscale[[0, 1]].fill_(3)", [1, 2]),
        ("own = kernel.lengthscale.detach(); own /= 2", [1, 2]),
        ("torch.nn.Parameter(kernel.lengthscale.detach()).data.fill_(3)", [1, 2]),
    ],
)
@pytest.mark.parametrize("held", [False, True])
def test_an_edit_in_place_is_an_assignment_and_a_copy_is_not_linked(edit, expected, held):
    kernel = RBF(fixed([1, 2]) if held else [1, 2])
    exec(edit, {"kernel": kernel, "torch": torch})
    assert kernel.lengthscale.tolist() == pytest.approx(expected)
    assert kernel.log_lengthscale.requires_grad != held


def test_edits_in_place_reach_predictions_and_are_checked(wave):
    edited, assigned = (GPRegressor().condition(*wave) for _ in range(2))
    edited.noise_variance.fill_(0.5), edited.mean.constant.fill_(-2)
    assigned.noise_variance, assigned.mean.constant = 0.5, -2
    assert torch.equal(edited.predict([30.0]).quantile(0.9), assigned.predict([30.0]).quantile(0.9))
    with pytest.raises(InputError, match="lengthscale must be positive"):
        edited.kernel.lengthscale[0] = -1


def test_a_value_prints_copies_and_pickles_as_a_plain_tensor():
    value = RBF(fixed(2.0)).lengthscale
    assert (f"{value:.2f}", repr(value)) == ("2.00", "tensor(2., dtype=torch.float64)")
    for other in (copy.deepcopy(value), pickle.loads(pickle.dumps(value)), value * 1):
        assert type(other) is torch.Tensor and other == 2
