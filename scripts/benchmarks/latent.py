"""PPCA and the GPLVM: python scripts/benchmarks/latent.py DATA_FOLDER [PART ...]"""

import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import Array, alone, median_seconds, read, run_parts
from scipy.stats import multivariate_normal, spearmanr
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from torchmlpr import GPLVM, PPCA, Trainer
from torchmlpr.callbacks import TensorBoard


def low_rank(rows: int, columns: int, rank: int = 10) -> Array:
    generator = np.random.default_rng(0)
    signal = generator.standard_normal((rows, rank)) @ generator.standard_normal((rank, columns))
    return signal + generator.standard_normal((rows, columns))


def neighbour_errors(z: object, labels: Array, new: object = None, new_labels: Array | None = None) -> int:
    """How many rows have another label than their nearest training row; by default the training rows themselves."""
    distances = torch.cdist(torch.as_tensor(z if new is None else new), torch.as_tensor(z))
    if new is None:
        distances.fill_diagonal_(np.inf)
    return int((labels[distances.argmin(1)] != (labels if new is None else new_labels)).sum())


def agreement(folder: Path) -> None:
    sets = {"digits": (load_digits().data, 20), "oil_flow": (read(folder, "oil_flow")[0], 2)}
    for name, (y, q) in (sets | {"wide": (low_rank(50, 400), 10)}).items():
        solved, climbed = PPCA(q).fit(y), PPCA(q, init="random").fit(y)
        w, best = solved.loadings.numpy(), solved.log_marginal_likelihood().item()
        covariance = w @ w.T + solved.noise_variance.item() * np.eye(len(w))
        dense = multivariate_normal(solved.mean.numpy(), covariance).logpdf(y).sum()
        gaps = (abs(other / best - 1) for other in (climbed.log_marginal_likelihood().item(), dense))
        print("{}: a random start ends {:.1e} from the closed form, and that is {:.1e} from SciPy".format(name, *gaps))


def _pca_time(ours: bool, rows: int, columns: int) -> tuple[float, float]:
    y = low_rank(rows, columns)
    seconds = median_seconds(lambda: (PPCA(10) if ours else PCA(10)).fit(y), 7)
    exact, moved = (
        PPCA(10).fit(each).loadings.square().sum(0).numpy()
        if ours
        else PCA(10, random_state=0).fit(each).explained_variance_
        for each in (y, y + 1e6)
    )
    return seconds, float(np.abs(moved / exact - 1).max())


def pca(folder: Path) -> None:
    for shape in ((100_000, 200), (500, 20_000)):
        (ours, our_error), (theirs, their_error) = (alone(_pca_time, side, *shape) for side in (True, False))
        print(f"{shape[0]:,} × {shape[1]:,}: {ours:.3f} s, {ours / theirs:.2f} times scikit-learn's {theirs:.3f} s")
        print(f"  an offset of 1e6 moves our variances by {our_error:.1e}, and theirs by {their_error:.1e}")


def imputation(folder: Path) -> None:
    y = load_digits().data
    hidden = np.random.default_rng(0).random(y.shape) < 0.2
    shown = np.where(hidden, np.nan, y)
    filled = PPCA(20).fit(shown).impute()[torch.from_numpy(hidden)]
    ours = np.sqrt(np.mean((filled.mean.numpy() - y[hidden]) ** 2))
    means = np.sqrt(np.mean((np.nanmean(shown, 0) - y)[hidden] ** 2))
    lower, upper = (each.numpy() for each in filled.interval(0.95))
    covered = np.mean((lower <= y[hidden]) & (y[hidden] <= upper))
    print(f"RMSE {ours:.3f}, {1 - ours / means:.1%} below the column means' {means:.3f}; coverage {covered:.1%}")


def oil(folder: Path) -> None:
    (y, labels), (new, new_labels) = read(folder, "oil_flow"), read(folder, "oil_flow_test")
    print(f"PCA: {neighbour_errors(PCA(2).fit_transform(y), labels)} errors")
    start, model = GPLVM().condition(y).latent.numpy(), GPLVM().fit(y)
    print(f"GPLVM: {neighbour_errors(model.latent, labels)} errors")
    nudges = (0.01 * np.random.default_rng(seed).standard_normal(start.shape) for seed in range(5))
    errors = [neighbour_errors(GPLVM(init=start + nudge).fit(y).latent, labels) for nudge in nudges]
    print(f"  from five perturbed starts: {errors}, median {statistics.median(errors)}")

    placed = model.transform(new).mean
    nearest = model.latent[torch.cdist(torch.from_numpy(new), torch.from_numpy(y)).argmin(1)]
    before, after = (model.inverse_transform(z).log_prob(new).sum(1).mean() for z in (nearest, placed))
    print(f"  new rows: {neighbour_errors(model.latent, labels, placed, new_labels)} errors in {len(new):,}")
    print(f"  their log density given z: {after:.2f}, against {before:.2f} at the nearest training row's point")
    print(f"  with z integrated out: {model.log_prob(new).mean():.2f}; PPCA {PPCA().fit(y).log_prob(new).mean():.2f}")


def variational(folder: Path) -> None:
    y, labels = read(folder, "oil_flow")
    model = GPLVM(10, inference="variational").fit(y)
    print(f"{neighbour_errors(model.latent[:, :2], labels)} errors in the two most relevant of ten dimensions")
    print(f"  relevance {model.relevance.numpy().round(3)}, after {model.fit_result.seconds:.0f} s")


def _fit_time(ours: bool, y: Array, labels: Array) -> tuple[float, int]:
    if ours:
        GPLVM().fit(y[:30])  # imports are not timed
        began = time.perf_counter()
        z = GPLVM().fit(y).latent
    else:
        import GPy

        began = time.perf_counter()
        model = GPy.models.GPLVM(y - y.mean(0), 2)
        model.optimize(max_iters=1000)
        z = np.array(model.X)
    return time.perf_counter() - began, neighbour_errors(z, labels)


def gpy(folder: Path) -> None:
    data = read(folder, "oil_flow")
    (ours, errors), (theirs, their_errors) = (alone(_fit_time, side, *data) for side in (True, False))
    print(f"{ours:.1f} s with {errors} errors; GPy {theirs:.1f} s with {their_errors}: {theirs / ours:.1f}× ours")


def logging(folder: Path) -> None:
    y, labels = read(folder, "oil_flow")
    with tempfile.TemporaryDirectory() as scratch:
        GPLVM().fit(y[:30], trainer=Trainer(callbacks=[TensorBoard(scratch)]))  # imports are not timed
        seconds = []
        for number in range(6):
            trainer = Trainer(callbacks=[TensorBoard(Path(scratch, str(number)), labels=labels)] * (number % 2))
            began = time.perf_counter()
            GPLVM().fit(y, trainer=trainer)
            seconds.append(time.perf_counter() - began)
    plain, logged = np.median(np.reshape(seconds, (3, 2)), 0)
    print(f"The fit takes {plain:.1f} s, and {logged:.1f} s with TensorBoard: {logged / plain - 1:.1%} more")


def spiral(folder: Path) -> None:
    t, found = np.linspace(0, 4 * np.pi, 100), []
    for seed in range(10):
        y = np.c_[t * np.sin(t), t * np.cos(t)] @ np.random.default_rng(seed).standard_normal((10, 2)).T
        found.append(abs(spearmanr(GPLVM(1, init="best").fit(y).latent[:, 0], t).statistic))
    print(f"rank correlations with t: {np.round(found, 3)}")


def _large(rows: int, whole: bool) -> tuple[float, float]:
    generator = np.random.default_rng(0)
    y = np.sin(generator.standard_normal((rows, 3)) @ generator.standard_normal((3, 50)) / 2)
    y += 0.1 * generator.standard_normal(y.shape)
    model = GPLVM(5, inference="variational").condition(y)
    if whole:
        seconds = model.fit(y, trainer=Trainer()).fit_result.seconds
    else:
        seconds = median_seconds(lambda: model.loss().backward(), 7)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def scaling(folder: Path) -> None:
    for rows in (5_000, 10_000, 20_000, 40_000):
        print(f"{rows:,} × 50, five dimensions: {alone(_large, rows, False)[0]:.3f} s a step")
    print(
        "A whole fit to 20,000 rows: {:.0f} s, and the process peaks at {:.2f} GB".format(*alone(_large, 20_000, True))
    )


if __name__ == "__main__":
    run_parts(__doc__, agreement, pca, imputation, oil, variational, gpy, logging, spiral, scaling)
