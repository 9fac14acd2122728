import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import kernels as reference
from torch.testing import assert_close

from torchmlpr import GPRegressor, InputError, kernels
from torchmlpr.core.derivatives import call_with
from torchmlpr.kernels import (
    RBF,
    Constant,
    Deep,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
    Stationary,
    White,
    parse,
)
from torchmlpr.kernels.distance import squared_distances

EXPRESSIONS = [
    "rbf(lengthscale=0.7, variance=2)",
    "rbf(ard=False)",
    "matern(nu=0.5)",
    "matern(nu=1.5)",
    "matern",
    "rational_quadratic(alpha=0.6)",
    "periodic(period=fixed(1.7))",
    "linear(center=0.3)",
    "polynomial(degree=3)",
    "constant",
    "white",
    "rbf(dims=[0]) + linear",
    "(rbf + white) * periodic(period=2) * linear(dims=[-1])",
    "rbf(dims=[])",
]


def test_every_kernel_class_is_under_contract():
    tested = {type(module) for expression in EXPRESSIONS for module in parse(expression).modules()}
    public = [getattr(kernels, name) for name in kernels.__all__]
    classes = {item for item in public if isinstance(item, type) and issubclass(item, kernels.Kernel)}
    assert classes - tested == {kernels.Kernel, Stationary, Deep}  # each has tests of its own


@pytest.mark.parametrize("columns", [1, 2, 5])
@pytest.mark.parametrize("expression", EXPRESSIONS)
class TestContract:
    @pytest.fixture
    def x(self, rng, columns):
        rows = rng.standard_normal((11, columns))
        return torch.tensor(np.vstack([rows, rows[:1]]))  # with a repeated row

    @pytest.fixture
    def kernel(self, expression, x):
        return GPRegressor(expression).condition(x, torch.arange(12.0).sin()).kernel

    def test_is_a_covariance(self, kernel, x):
        matrix = kernel(x).detach()
        assert_close(matrix, matrix.T)
        assert_close(kernel.diag(x), matrix.diagonal())
        assert_close(kernel(x[:4], x[4:]), matrix[:4, 4:])
        assert torch.linalg.eigvalsh(matrix)[0] > -1e-10

    def test_gradients_are_right_at_zero_distance(self, kernel, x):
        free = {name: value for name, value in kernel.named_parameters() if value.requires_grad}
        values = [value.detach().clone().requires_grad_() for value in free.values()]

        def matrix(inputs, *parameters):
            return call_with(kernel, dict(zip(free, parameters, strict=True)), lambda: kernel(inputs))

        assert torch.autograd.gradcheck(matrix, [x.requires_grad_(), *values], fast_mode=True)

    def test_survives_copying_casting_and_printing(self, kernel, x):
        for twin in (copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel)), parse(str(kernel))):
            assert_close(twin(x), kernel(x), rtol=1e-11, atol=1e-12)
        assert copy.deepcopy(kernel).float()(x).dtype == torch.float32

    def test_works_before_it_has_met_data(self, expression, x):
        assert_close(parse(str(parse(expression)))(x), parse(expression)(x))


SCALES = [0.5, 2.0, 1.0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(SCALES, variance=3), 3 * reference.RBF(SCALES)),
        *((Matern(nu, lengthscale=SCALES), reference.Matern(SCALES, nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (RationalQuadratic(1.3, alpha=0.4), reference.RationalQuadratic(1.3, 0.4)),
        (Polynomial(3, offset=4), reference.DotProduct(2) ** 3),
        (2 * Linear() + Constant(5) + White(0.1), 2 * reference.DotProduct(0) + 5 + reference.WhiteKernel(0.1)),
    ],
)
def test_formulas_match_scikit_learn(ours, theirs, rng):
    x = rng.standard_normal((9, 3))
    np.testing.assert_allclose(ours(x).detach(), theirs(x), rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(ours(x, x).detach(), theirs(x, x), rtol=1e-12, atol=1e-13)


def test_periodic_formula(rng):
    x, period, lengthscale = rng.standard_normal((9, 2)), np.array([0.7, 3.0]), np.array([1.5, 0.6])
    expected = 2 * np.exp(-2 * (np.sin(np.pi * (x[:, None] - x) / period) ** 2 / lengthscale**2).sum(-1))
    np.testing.assert_allclose(Periodic(period, lengthscale=lengthscale, variance=2)(x).detach(), expected, rtol=1e-11)


@pytest.mark.parametrize("columns", [1, 8, 40])
def test_distances_keep_their_digits_between_close_rows(columns, rng):
    x = torch.tensor(1e4 * rng.standard_normal((60, columns)))
    x[1], x[2] = x[0], x[0] + 1e-6
    assert_close(squared_distances(x, x), (x[:, None] - x).square().sum(-1), rtol=1e-10, atol=0)


def test_a_category_has_one_lengthscale_and_equidistant_levels(table):
    kernel = (
        GPRegressor("rbf(dims=[site], lengthscale=2, variance=1)")
        .condition(table[["dose", "site"]], table.growth)
        .kernel
    )
    same = table.site.to_numpy()[:, None] == table.site.to_numpy()
    assert kernel.lengthscale.shape == (1,)
    np.testing.assert_allclose(kernel(table).detach(), np.where(same, 1, np.exp(-1 / 8)))


def test_only_the_first_factor_has_a_free_variance(wave):
    kernel = GPRegressor("rbf * periodic * matern(variance=2)").condition(*wave).kernel
    assert [factor.log_variance.requires_grad for factor in kernel] == [True, False, True]
    assert kernel[1].variance.item() == 1


class Cauchy(Stationary):
    def profile(self, r):
        return 1 / (1 + r**2)


def test_a_profile_is_all_that_a_stationary_kernel_needs(surface):
    ours = GPRegressor(Cauchy()).fit(*surface)
    same_family = GPRegressor("rq(alpha=fixed(1))").fit(*surface)
    assert ours.fit_result.loss == pytest.approx(same_family.fit_result.loss, abs=0.05)


def test_a_deep_kernel_is_its_base_kernel_on_the_features(rng):
    network, x = torch.nn.Linear(2, 3), torch.tensor(rng.standard_normal((7, 4)))
    assert_close(Deep(network, kernel=Matern(), dims=[1, 3])(x), Matern()(network(x[:, [1, 3]].float())))


def test_a_network_runs_once_per_evaluation_and_is_trained_but_never_reset(rng):
    network, calls, x = torch.nn.Linear(2, 1, bias=False).double(), [], rng.standard_normal((300, 2))
    network.weight.data = torch.tensor([[1.0, 0.5]], dtype=torch.float64)
    network.register_forward_hook(lambda *_: calls.append(1))
    model = GPRegressor(Deep(network)).condition(x, y := np.sin(x.sum(1)) + 0.05 * rng.standard_normal(300))
    assert network.weight.tolist() == [[1.0, 0.5]]
    calls.clear()
    model.loss().backward()
    assert len(calls) == 1
    model.fit(x, y)
    assert (network.weight[0, 0] / network.weight[0, 1]).item() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("rbff", 'Did you mean "rbf"'),
        ("rbf(lenghtscale=1)", 'Did you mean "lengthscale"'),
        ("rbf - linear", "not a kernel"),
        ("rbf +", "cannot be read"),
        ("matern(nu=2)", "nu must be"),
        ("rbf(1, 2)", "by name"),
        ("rbf(lengthscale=1/0)", "not a value"),
        ("__import__('os').getcwd()", "not a kernel"),
        ("rbf(lengthscale=open('x'))", "not a value"),
    ],
)
def test_a_bad_expression_is_explained(expression, cause):
    with pytest.raises(InputError, match=cause):
        parse(expression)


@pytest.mark.parametrize(("dims", "cause"), [([7], "column 7"), (["dos"], 'Did you mean "dose"')])
def test_bad_dims_are_explained(dims, cause, table):
    with pytest.raises(InputError, match=cause):
        GPRegressor(RBF(dims=dims)).fit(table[["dose", "day"]], table.growth)
