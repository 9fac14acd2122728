"""BayesLinear's agreement, digits, coverage and speed: python scripts/benchmarks/linear.py DATA_FOLDER"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from harness import Array, alone, median_seconds, print_machine, read, synthetic
from sklearn.linear_model import BayesianRidge

from torchmlpr import BayesLinear, FitWarning, GPRegressor, Trainer


def agreement() -> None:
    x, y = synthetic(300)
    batch, stream = (BayesLinear(prior_variance=2, noise_variance=0.1) for _ in range(2))
    gp = GPRegressor("linear(variance=2, center=0) + constant(2)", noise_variance=0.1, mean="zero").condition(x, y)
    batch.condition(x, y)
    for row in range(len(x)):
        stream.update(x[row : row + 1], y[row : row + 1])

    def results(model: BayesLinear | GPRegressor) -> Array:
        prediction = model.predict(x + 1, latent=True)
        return np.r_[model.log_marginal_likelihood().item(), prediction.mean.numpy(), prediction.variance.numpy()]

    for name, other in {"the matching GP": gp, "row-by-row updates": stream}.items():
        print(f"Against {name}: at most {np.abs(results(other) / results(batch) - 1).max():.1e}, relative")


def certified_digits(folder: Path) -> None:
    for name, certified in json.loads((folder / "nist_certified.json").read_text()).items():
        (x, y), degree = read(folder, f"nist_{name}"), certified["polynomial_degree"] or 1
        ways = {"columns": (None, x)}
        if degree > 1:
            ways = {"basis": (f"polynomial({degree})", x), "powers as columns": (None, x ** np.arange(1, degree + 1))}
        for way, (basis, inputs) in ways.items():
            weights = BayesLinear(basis, estimate="ml").fit(inputs, y).weights.mean.roll(1).numpy()
            print(f"NIST {name}, {way}: {-np.log10(np.abs(weights / certified['coefficients'] - 1).max()):.1f} digits")


def coverage(rows: int, sets: int = 500) -> None:
    """Five columns with standard normal weights and noise; both variances are learned."""
    generator, inside = np.random.default_rng(0), []
    for _ in range(sets):
        x = generator.standard_normal((rows + 100, 5))
        y = x @ generator.standard_normal(5) + generator.standard_normal() + generator.standard_normal(len(x))
        place = BayesLinear().fit(x[:rows], y[:rows]).predict(x[rows:]).cdf(y[rows:])
        inside.append(((place - 0.5).abs() < 0.475).double().mean().item())
    print(f"95% intervals after {rows} rows cover {np.mean(inside):.1%} ± {np.std(inside) / sets**0.5:.1%}")


def seconds(name: str) -> float:
    x, y = synthetic(1_000_000, columns=50)
    y += x[:, 0]
    if name == "torchmlpr":
        return median_seconds(lambda: BayesLinear().fit(x, y, trainer=Trainer(device="cpu")), repeats=5)
    return median_seconds(lambda: BayesianRidge().fit(x, y), repeats=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore", FitWarning)
    print_machine()
    agreement()
    certified_digits(parser.parse_args().folder)
    for count in (30, 100):
        coverage(count)
    ours, theirs = alone(seconds, "torchmlpr"), alone(seconds, "BayesianRidge")
    print(f"1,000,000 × 50: torchmlpr {ours:.2f} s, BayesianRidge {theirs:.2f} s, {theirs / ours:.1f}× ours")
