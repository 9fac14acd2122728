"""Titsias's bound in each library, for Matern 5/2 with a lengthscale per column, variance 1 and noise 0.1.

Each returns a function that evaluates it once, with its gradient for the hyperparameters and the inducing points.
"""

from typing import Any

import numpy as np
from contestants import Step, step_of
from harness import Array


def torchmlpr_step(x: Array, y: Array, points: Array, lengthscale: float, device: str) -> Step:
    import warnings

    from torchmlpr import GPRegressor
    from torchmlpr.inference import Sparse

    kernel, inference = f"matern(lengthscale={lengthscale}, variance=1)", Sparse(points, trainable=True)
    with warnings.catch_warnings(action="ignore"):
        model = GPRegressor(kernel, noise_variance=0.1, mean="zero", inference=inference).to(device).condition(x, y)
    return step_of(model)


def gpytorch_step(x: Array, y: Array, points: Array, lengthscale: float, device: str) -> Step:
    import gpytorch
    import torch

    class Model(gpytorch.models.ExactGP):
        def forward(self, inputs: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(inputs.new_zeros(len(inputs)), self.kernel(inputs))

    inputs, targets, inducing = (torch.tensor(each, device=device) for each in (x, y, points))
    model = Model(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
    base = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(2.5, ard_num_dims=x.shape[1]))
    model.kernel = gpytorch.kernels.InducingPointKernel(base, inducing, model.likelihood)
    model.double().to(device)
    base.outputscale, base.base_kernel.lengthscale, model.likelihood.noise = inputs.new_tensor([1.0, lengthscale, 0.1])
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def step() -> float:
        model.zero_grad()
        loss = -len(x) * likelihood(model(inputs), targets)
        loss.backward()
        return loss.item() + 0 * base.raw_outputscale.grad.item()

    return step


def gpy_step(x: Array, y: Array, points: Array, lengthscale: float, device: str) -> Step:
    import GPy

    kernel = GPy.kern.Matern52(x.shape[1], lengthscale=np.full(x.shape[1], lengthscale), ARD=True)
    model = GPy.core.SparseGP(x, y[:, None], points.copy(), kernel, GPy.likelihoods.Gaussian(variance=0.1))
    start = model.optimizer_array.copy()
    return lambda: float(np.squeeze(model._objective_grads(start)[0]))
