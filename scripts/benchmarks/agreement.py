"""Agreement with scikit-learn and with a published model: python scripts/benchmarks/agreement.py DATA_FOLDER"""

import argparse
from pathlib import Path

import numpy as np
import torch
from harness import Array, synthetic
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from torchmlpr import GPRegressor
from torchmlpr.data import read_table
from torchmlpr.kernels import RBF, Matern, Periodic, RationalQuadratic


def against_scikit_learn() -> None:
    x, y = synthetic(1200)
    x, y, new, lengthscale = x[:1000], y[:1000], x[1000:], np.linspace(1, 4, 8)
    ours = GPRegressor(Matern(lengthscale=lengthscale, variance=1.5), noise_variance=0.01, mean="zero").condition(x, y)
    kernel = 1.5 * kernels.Matern(lengthscale, nu=2.5) + kernels.WhiteKernel(0.01)
    theirs = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y)
    likelihood, prediction = ours.log_marginal_likelihood(), ours.predict(new)
    order = [ours.kernel.log_variance, ours.kernel.log_lengthscale, ours.log_noise_variance]
    found = likelihood, torch.hstack(torch.autograd.grad(likelihood, order)), prediction.mean, prediction.stddev
    expected: tuple[Array, ...] = (
        *theirs.log_marginal_likelihood(kernel.theta, eval_gradient=True),
        *theirs.predict(new, return_std=True),
    )
    for name, value, reference in zip(("likelihood", "gradient", "mean", "stddev"), found, expected, strict=True):
        error = np.max(np.abs(value.detach().numpy() - reference) / np.abs(reference))
        print(f"{name:<11} differs from scikit-learn's by at most {error:.1e}, relative")


def mauna_loa(folder: Path) -> None:
    """The model of Rasmussen and Williams, section 5.4.3, at their rounded hyperparameters."""
    table = read_table(folder / "mauna_loa_co2_1958_2003.csv")
    kernel = (
        RBF(67, variance=66**2)
        + RBF(90, variance=2.4**2) * Periodic(1, lengthscale=1.3)
        + RationalQuadratic(1.2, alpha=0.78, variance=0.66**2)
        + RBF(1.6 / 12, variance=0.18**2)
    )
    model, data = GPRegressor(kernel, noise_variance=0.19**2, mean="zero"), (table.year, table.co2 - table.co2.mean())
    print(f"Mauna Loa, as published: {model.condition(*data).log_marginal_likelihood().item():.3f}")
    print(f"Mauna Loa, after fit:    {model.fit(*data).log_marginal_likelihood().item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    against_scikit_learn()
    mauna_loa(parser.parse_args().folder)
