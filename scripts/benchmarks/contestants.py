"""The same model in each library: Matern 5/2 with a lengthscale per column, plus learned noise.

A `*_step` returns a function that evaluates the loss and its gradient once, at unit lengthscales and variance
and a noise variance of 0.1. A `*_fit` fits with the library's defaults and returns the log marginal likelihood.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Array, standardised

Step = Callable[[], float]


def torchmlpr_step(x: Array, y: Array, device: str = "cpu") -> Step:
    from torchmlpr import GPRegressor

    model = GPRegressor("matern(lengthscale=1, variance=1)", noise_variance=0.1, mean="zero", inference="exact")
    return step_of(model.to(device).condition(x, y))


def step_of(model: Any) -> Step:
    def step() -> float:
        model.zero_grad()
        loss = -model.log_marginal_likelihood()
        loss.backward()
        return loss.item() + 0 * model.log_noise_variance.grad.item()  # reading it waits for a GPU

    return step


def gpytorch_step(x: Array, y: Array, device: str = "cpu") -> Step:
    import gpytorch
    import torch

    class Model(gpytorch.models.ExactGP):
        def forward(self, inputs: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(inputs.new_zeros(len(inputs)), self.kernel(inputs))

    inputs, targets = torch.tensor(x, device=device), torch.tensor(y, device=device)
    model = Model(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
    model.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(2.5, ard_num_dims=x.shape[1]))
    model.double().to(device)
    for name, value in {
        "kernel.outputscale": 1.0,
        "kernel.base_kernel.lengthscale": 1.0,
        "likelihood.noise": 0.1,
    }.items():
        model.initialize(**{name: torch.tensor(value, dtype=torch.float64, device=device)})
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def step() -> float:
        model.zero_grad()
        with gpytorch.settings.max_cholesky_size(len(x) + 1), gpytorch.settings.fast_computations(False, False, False):
            loss = -len(x) * likelihood(model(inputs), targets)
            loss.backward()
        return loss.item() + 0 * model.kernel.raw_outputscale.grad.item()

    return step


def _gpy(x: Array, y: Array, **options: float) -> Any:
    import GPy

    return GPy.models.GPRegression(x, y[:, None], GPy.kern.Matern52(x.shape[1], ARD=True), **options)


def gpy_step(x: Array, y: Array) -> Step:
    model = _gpy(x, y, noise_var=0.1)
    start = model.optimizer_array.copy()
    return lambda: float(model._objective_grads(start)[0])


def _scikit_learn(columns: int, noise: float, **options: Any) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(np.ones(columns), nu=2.5) + kernels.WhiteKernel(noise)
    return GaussianProcessRegressor(kernel, **options)


def scikit_learn_step(x: Array, y: Array) -> Step:
    model = _scikit_learn(x.shape[1], 0.1, optimizer=None).fit(x, y)
    return lambda: -float(model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True)[0])


def torchmlpr_fit(x: Array, y: Array) -> float:
    import torch

    from torchmlpr import GPRegressor

    model = GPRegressor().fit(x, y)
    assert len(model.y) == len(y), "likelihoods of different rows cannot be compared"
    with torch.no_grad():
        return model.log_marginal_likelihood().item()


def _in_data_units(likelihood: float, y: Array) -> float:
    return float(likelihood - len(y) * np.log(y.std()))


def gpy_fit(x: Array, y: Array) -> float:
    model = _gpy(standardised(x), standardised(y))
    model.optimize()
    return _in_data_units(model.log_likelihood(), y)


def scikit_learn_fit(x: Array, y: Array) -> float:
    with warnings.catch_warnings(action="ignore"):
        model = _scikit_learn(x.shape[1], 1.0).fit(standardised(x), standardised(y))
    return _in_data_units(model.log_marginal_likelihood_value_, y)
