"""Risk and interval coverage of the lasso, the Laplace posterior mean and ridge, by sparsity."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import header, row
from experiments import average, finish, start
from jax import Array
from matplotlib.figure import Figure

import bayeslasso_jax as bl
from bayeslasso_jax import priors

SIGNAL_TO_NOISE = 4.0
PROB = 0.95
METHODS = ("lasso (mode)", "Laplace mean", "ridge")


class Scores(NamedTuple):
    """One entry per method. The mode is a point, so its coverage is NaN."""

    risk: Array
    signals_covered: Array
    zeros_covered: Array
    status: Array


def trial(key: Array, k: Array, *, n: int, p: int, draws: int) -> Scores:
    design_key, sign_key, noise_key, chain_key = jax.random.split(key, 4)
    X = jax.random.normal(design_key, (n, p))
    is_signal = jnp.arange(p) < k
    truth = jax.random.rademacher(sign_key, (p,), float) * is_signal * jnp.sqrt(SIGNAL_TO_NOISE / k)
    y = X @ truth + jax.random.normal(noise_key, (n,))

    cv = bl.cross_validate(X, y, folds=5, num_lams=25, min_ratio=0.005)
    scores = [(jnp.sum((cv.path.coef[cv.index_min] - truth) ** 2), jnp.nan, jnp.nan, cv.status)]
    for prior in (priors.Laplace(), priors.Gaussian()):
        posterior = bl.sample(
            chain_key, X, y, prior, num_chains=1, num_warmup=draws // 4, num_samples=draws
        )
        coef = posterior.coef[0]
        lower, upper = jnp.quantile(coef, jnp.array([1 - PROB, 1 + PROB]) / 2, axis=0)
        covered = (lower <= truth) & (truth <= upper)
        coverage = (jnp.mean(covered, where=where) for where in (is_signal, ~is_signal))
        scores.append((jnp.sum((coef.mean(0) - truth) ** 2), *coverage, posterior.status))
    return Scores(*(jnp.array(column) for column in zip(*scores, strict=True)))


def draw(ks: np.ndarray, p: int, averages: list[tuple[np.ndarray, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    axes = figure.subplots(1, 3)
    titles = ("Risk", f"{PROB:.0%} intervals: signals covered", "Zeros covered")
    for ax, title, (mean, se) in zip(axes, titles, averages, strict=True):
        for method, means, errors in zip(METHODS, mean, se, strict=True):
            ax.errorbar(ks, means, errors, marker=".", label=method)
        ax.set(title=title, xlabel=f"signals among {p} columns", xscale="log")
        ax.set_xticks(ks, map(str, ks))
        ax.minorticks_off()
    axes[0].set_ylabel("squared error of the coefficients")
    axes[0].legend(frameon=False)
    for ax in axes[1:]:
        ax.axhline(PROB, color="grey", linestyle=":")
        ax.set_ylim(0, 1.02)
    return figure


def main() -> None:
    args = start("risk", __doc__)
    n, p, repeats, draws = (24, 12, 8, 200) if args.quick else (60, 40, 100, 1000)
    ks = np.array([1, 4, p] if args.quick else [1, 2, 5, 10, 20, p])
    keys = jax.random.split(jax.random.key(args.seed), len(ks) * repeats)
    flat = bl.batched(partial(trial, n=n, p=p, draws=draws))(keys, np.repeat(ks, repeats))
    scores = Scores(*(x.T.reshape(len(METHODS), len(ks), repeats) for x in flat))
    failed = scores.status != bl.Status.OK
    # A data set on which one method failed is dropped for all, to keep the comparison paired.
    ok = ~failed.any(0)
    averages = [average(values, ok) for values in scores[:3]]

    print(f"{repeats} problems of {n} × {p} for each sparsity; mean ± one standard error")
    header("signals", "method", "risk", "signals covered", "zeros covered", "failed")
    for j, k in enumerate(ks):
        for i, method in enumerate(METHODS):
            pairs = ((mean[i, j], se[i, j]) for mean, se in averages)
            cells = ("–" if np.isnan(mean) else f"{mean:.3f} ± {se:.3f}" for mean, se in pairs)
            row(k, method, *cells, failed[i, j].sum())
    print(f"\nCoverage is of central {PROB:.0%} intervals. The mode has no interval of its own.")
    finish(draw(ks, p, averages), args.out, ok)


if __name__ == "__main__":
    main()
