"""How many rows the lasso needs to find exactly the right variables, with the right signs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from common import header, row
from experiments import average, finish, start
from jax import Array
from matplotlib.figure import Figure

import bayeslasso_jax as bl

NOISE = 0.05
MARGIN = 4.0
"""λ over the largest correlation that noise alone gives, so that noise plays almost no part."""


def threshold(k: np.ndarray, p: int) -> np.ndarray:
    """The n at which recovery becomes likely, as p grows."""
    return 2 * k * np.log(p - k)


def trial(key: Array, n: Array, k: Array, *, most_rows: int, p: int) -> tuple[Array, Array]:
    design_key, sign_key, noise_key = jax.random.split(key, 3)
    X = jax.random.normal(design_key, (most_rows, p))
    truth = jax.random.rademacher(sign_key, (p,), float) * (jnp.arange(p) < k)
    y = X @ truth + NOISE * jax.random.normal(noise_key, (most_rows,))
    # Zero weights drop rows without changing a shape, so one program serves every n.
    weights = (jnp.arange(most_rows) < n).astype(float)
    lam = MARGIN * NOISE * jnp.sqrt(2 * n * jnp.log(p))
    fit = bl.lasso(X, y, lam, sample_weight=weights, fit_intercept=False)
    return jnp.all(jnp.sign(fit.coef) == truth), fit.status


def draw(ns: np.ndarray, ks: np.ndarray, p: int, rate: np.ndarray, se: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for k, sizes, rates, errors in zip(ks, ns, rate, se, strict=True):
        left.errorbar(sizes, rates, errors, marker=".", label=f"k = {k}")
        right.errorbar(sizes / threshold(k, p), rates, errors, marker=".")
    left.set(xlabel="n", ylabel="share recovered exactly", title=f"k signals among {p} columns")
    left.legend(frameon=False)
    right.axvline(1, color="grey", linestyle=":")
    right.set(xlabel="n / 2k log(p − k)", title="The same, rescaled")
    return figure


def main() -> None:
    args = start("recovery", __doc__)
    p, repeats = (32, 20) if args.quick else (128, 100)
    ks = np.array([2, 4] if args.quick else [2, 4, 8, 16])
    ratios = np.linspace(0.25, 2.0, 8)
    ns = np.rint(np.outer(threshold(ks, p), ratios)).astype(int)

    n, k, _ = np.broadcast_arrays(ns[..., None], ks[:, None, None], np.arange(repeats))
    keys = jax.random.split(jax.random.key(args.seed), n.size)
    study = bl.batched(partial(trial, most_rows=int(ns.max()), p=p))
    recovered, status = (x.reshape(n.shape) for x in study(keys, n.ravel(), k.ravel()))
    ok = status == bl.Status.OK
    rate, se = average(recovered, ok)

    print(f"Share of {repeats} problems whose signed support is recovered, with p = {p}")
    header("n / 2k log(p − k)", *(f"k = {k}" for k in ks), "failed")
    for j, ratio in enumerate(ratios):
        cells = (f"{rate[i, j]:.2f} (n = {ns[i, j]})" for i in range(len(ks)))
        row(ratio, *cells, np.sum(~ok[:, j]))
    finish(draw(ns, ks, p, rate, se), args.out, ok)


if __name__ == "__main__":
    main()
