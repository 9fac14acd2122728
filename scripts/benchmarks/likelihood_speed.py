"""The speed of classes and counts: python scripts/benchmarks/likelihood_speed.py {small,large} [options]

It needs the peers extra. Each contestant runs alone in a fresh process, and its time covers the whole fit.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from collections.abc import Callable, Iterator
from queue import Empty
from typing import Any

import numpy as np
from harness import Array, alone, print_machine
from scipy import special, stats

TEST_ROWS = 5000
Rows = tuple[Array, Array]
Scores = Iterator[tuple[float, float]]  # the seconds spent so far, and the test NLPD then


def rows(kind: str, count: int) -> tuple[Rows, Rows]:
    """Training and test rows with 8 columns, of which two interact, one has no effect, and the others are curved."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count + TEST_ROWS, 8))
    a, b, c, d, e, g, h, _ = x.T
    f = np.sin(1.5 * a) + 0.5 * b * c / (1 + 0.2 * b**2 + 0.2 * c**2) + np.tanh(d + e) + 0.3 * np.cos(2 * g) + 0.2 * h
    y = (rng.poisson(np.exp(f)) if kind == "counts" else rng.binomial(1, special.expit(2 * f))).astype(float)
    return (x[:count], y[:count]), (x[count:], y[count:])


def nlpd(kind: str, y: Array, mean: Array, variance: Array) -> float:
    """Of a peer's normal f, through the log or the logit link."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    f = mean + np.sqrt(variance.clip(0)) * nodes[:, None]
    chances = stats.poisson.pmf(y, np.exp(f)) if kind == "counts" else special.expit((2 * y - 1) * f)
    return float(-np.log(weights @ chances / weights.sum()).mean())


def log_loss(y: Array, second: Array) -> float:
    return float(-np.log(np.where(y == 1, second, 1 - second)).mean())


def ours(kind: str, training: Rows, test: Rows) -> Scores:
    from torchmlpr import GPClassifier, GPRegressor, Trainer

    began, model = time.perf_counter(), GPRegressor(likelihood="poisson") if kind == "counts" else GPClassifier()
    model.fit(*training, trainer=Trainer(progress=False, device="cpu"))
    yield time.perf_counter() - began, -model.predict(test[0]).log_prob(test[1]).mean().item()


def scikit_learn(kind: str, training: Rows, test: Rows) -> Scores:
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    began = time.perf_counter()
    model = GaussianProcessClassifier(1.0 * kernels.Matern(np.full(8, 8**0.5), nu=2.5)).fit(*training)
    yield time.perf_counter() - began, log_loss(test[1], model.predict_proba(test[0])[:, 1])


def gpy(kind: str, training: Rows, test: Rows, *, laplace: bool = False) -> Scores:
    import GPy

    began, kernel = time.perf_counter(), GPy.kern.Matern52(8, lengthscale=np.full(8, 8**0.5), ARD=True)
    method = GPy.inference.latent_function_inference.Laplace() if laplace else None
    model = GPy.models.GPClassification(training[0], training[1][:, None], kernel, inference_method=method)
    model.optimize()
    yield time.perf_counter() - began, log_loss(test[1], model.predict(test[0])[0][:, 0])


def gpy_laplace(kind: str, training: Rows, test: Rows) -> Scores:
    return gpy(kind, training, test, laplace=True)


def svgp(kind: str, training: Rows, test: Rows) -> Scores:
    """GPyTorch's, in float32: 512 learned inducing points, batches of 1,024, natural gradients and Adam."""
    import gpytorch
    import torch
    from gpytorch import variational

    class Model(gpytorch.models.ApproximateGP):
        def forward(self, inputs: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(inputs), self.kernel(inputs))

    class Linked(gpytorch.likelihoods._OneDimensionalLikelihood):
        def forward(self, f: torch.Tensor, **_: Any) -> Any:
            return torch.distributions.Poisson(f.exp()) if kind == "counts" else torch.distributions.Bernoulli(logits=f)

    torch.manual_seed(0)
    spent, began, (x, y) = 0.0, time.perf_counter(), (torch.tensor(each).float() for each in training)
    model = Model(None)
    model.variational_strategy = variational.VariationalStrategy(
        model, x[:512], variational.NaturalVariationalDistribution(512)
    )
    model.mean, model.kernel = (
        gpytorch.means.ConstantMean(),
        gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(2.5, ard_num_dims=8)),
    )
    model.kernel.base_kernel.lengthscale = 8**0.5
    bound = gpytorch.mlls.VariationalELBO(Linked(), model, len(x))
    optimisers = (
        gpytorch.optim.NGD(model.variational_parameters(), len(x), 0.05),
        torch.optim.Adam(model.hyperparameters(), 0.03),
    )
    while True:
        for number, batch in enumerate(torch.randperm(len(x)).split(1024), start=1):
            model.zero_grad()
            (-bound(model(x[batch]), y[batch])).backward()
            for each in optimisers:
                each.step()
            if number % 32 == 0:
                spent += time.perf_counter() - began
                with torch.no_grad():
                    f = [model(part) for part in torch.tensor(test[0]).float().split(1024)]
                    mean, variance = (
                        torch.cat([getattr(each, name) for each in f]).double().numpy() for name in ("mean", "variance")
                    )
                yield spent, nlpd(kind, test[1], mean, variance)
                began = time.perf_counter()


def gpboost(kind: str, training: Rows, test: Rows) -> Scores:
    """Its Vecchia–Laplace approximation. Each fit starts afresh, with three times as many iterations as the last."""
    import gpboost

    for iterations in (1, 3, 9, 27, 81):
        began, likelihood = time.perf_counter(), "poisson" if kind == "counts" else "bernoulli_logit"
        settings = {"cov_function": "matern_ard", "cov_fct_shape": 2.5, "gp_approx": "vecchia"}
        model = gpboost.GPModel(gp_coords=training[0], likelihood=likelihood, **settings)
        model.fit(training[1], X=np.ones((len(training[1]), 1)), params={"maxit": iterations})
        spent = time.perf_counter() - began
        f = model.predict(
            gp_coords_pred=test[0], X_pred=np.ones((TEST_ROWS, 1)), predict_var=True, predict_response=False
        )
        yield spent, nlpd(kind, test[1], f["mu"], f["var"])


def once(contestant: Callable[..., Scores], kind: str, count: int) -> tuple[float, float, float]:
    """Its seconds, its NLPD and the process's peak gigabytes."""
    with warnings.catch_warnings(action="ignore"):
        return *next(contestant(kind, *rows(kind, count))), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def report(contestant: Callable[..., Scores], kind: str, count: int, queue: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        for result in contestant(kind, *rows(kind, count)):
            queue.put(result)


def race(contestant: Callable[..., Scores], kind: str, count: int, goal: float, limit: float) -> str:
    """How long a peer takes to reach a test NLPD, if it does within so many seconds."""
    context = multiprocessing.get_context("spawn")
    process, best = context.Process(target=report, args=(contestant, kind, count, queue := context.Queue())), np.inf
    process.start()
    try:
        while (result := queue.get(timeout=1.25 * limit))[0] < limit:
            if (best := min(best, result[1])) <= goal:
                return f"reaches it in {result[0]:.0f} s"
    except Empty:
        pass
    finally:
        process.kill()
    return f"has not reached it in {limit:.0f} s; " + (
        f"its best is {best:.4f}" if best < np.inf else "no fit had ended"
    )


def small(options: argparse.Namespace) -> None:
    seconds, loss, _ = alone(once, ours, "classes", options.rows or 1000)
    print(f"{'torchmlpr':<14} {seconds:6.2f} s  log loss {loss:.4f}")
    for peer in (scikit_learn, gpy, gpy_laplace):
        theirs, their_loss, _ = alone(once, peer, "classes", options.rows or 1000)
        print(f"{peer.__name__:<14} {theirs:6.2f} s  log loss {their_loss:.4f}  {theirs / seconds:.1f} times ours")


def large(options: argparse.Namespace) -> None:
    for kind in options.kinds:
        seconds, loss, memory = alone(once, ours, kind, count := options.rows or 100_000)
        print(f"{kind}: torchmlpr {seconds:.1f} s, {memory:.2f} GB, NLPD {loss:.4f}", flush=True)
        for peer in (each for each in (svgp, gpboost) if each.__name__ in options.peers):
            print(f"  {peer.__name__} {race(peer, kind, count, loss, options.patience * seconds)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["small", "large"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--kinds", nargs="*", default=["counts", "classes"])
    parser.add_argument("--peers", nargs="*", default=["svgp", "gpboost"])
    parser.add_argument("--patience", type=float, default=4, help="a peer is stopped after this many times our time")
    print_machine()
    {"small": small, "large": large}[(arguments := parser.parse_args()).part](arguments)
