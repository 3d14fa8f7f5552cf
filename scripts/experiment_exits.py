"""Exact exit draws against the closed forms, over a grid of drifts and barriers."""

import sys
from functools import partial

import jax
import numpy as np
from common import header, row
from experiments import average, finish, start
from jax import Array
from matplotlib.figure import Figure
from scipy import stats

import bayeslasso_jax as bl

DEPTH = 1.0
"""The lower barrier is at −DEPTH."""
UPPERS = np.array([0.5, 1.0, 2.0])
MEMBERS = 100
FALSE_ALARM = 1e-3
"""The chance that a correct sampler fails any of the comparisons."""


def closed_forms(drift: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """P(upper) and the mean time, from the martingales and not from the code under test."""
    still, width = drift == 0, upper + DEPTH
    moving = np.where(still, 1, drift)
    drifting = np.expm1(-2 * moving * DEPTH) / np.expm1(-2 * moving * width)
    prob = np.where(still, DEPTH / width, drifting)
    return np.stack([prob, np.where(still, upper * DEPTH, (prob * width - DEPTH) / moving)])


def trial(key: Array, drift: Array, upper: Array, *, draws: int) -> tuple[Array, Array]:
    time, at_upper = bl.BrownianExit(-DEPTH, upper, drift).sample(key, draws)
    return at_upper.mean(dtype=float), time.mean()


def draw(drifts: np.ndarray, means: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes, fine = figure.subplots(1, 2), np.linspace(drifts[0], drifts[-1], 200)
    for i, upper in enumerate(UPPERS):
        for ax, exact, mean in zip(axes, closed_forms(fine, upper), means[:, i], strict=True):
            ax.plot(fine, exact, color=f"C{i}", label=f"[−{DEPTH:g}, {upper:g}]")
            ax.plot(drifts, mean, "o", color=f"C{i}")
    axes[0].set(xlabel="drift", ylabel="probability of the upper barrier")
    axes[1].set(xlabel="drift", ylabel="mean exit time")
    axes[0].legend(frameon=False)
    figure.suptitle("Closed forms (lines) and simulation (points)")
    return figure


def main() -> None:
    args = start("exits", __doc__)
    num_drifts, draws = (5, 500) if args.quick else (9, 10_000)
    drifts = np.linspace(-1.5, 1.5, num_drifts)
    upper, drift, _ = np.meshgrid(UPPERS, drifts, np.arange(MEMBERS), indexing="ij")
    keys = jax.random.split(jax.random.key(args.seed), drift.size)
    flat = bl.batched(partial(trial, draws=draws))(keys, drift.ravel(), upper.ravel())
    results = np.reshape(flat, (2, *drift.shape))
    ok = np.isfinite(results).all(0)
    means, se = average(results, ok)
    exact = closed_forms(drifts, UPPERS[:, None])
    z = (means - exact) / se

    print(f"{MEMBERS * draws:,} draws a row, from 0, with the lower barrier at −{DEPTH:g}")
    header("upper", "drift", "P(upper)", "exact", "z", "mean time", "exact", "z", "failed")
    for i, j in np.ndindex(len(UPPERS), num_drifts):
        parts = zip(means[:, i, j], exact[:, i, j], z[:, i, j], strict=True)
        cells = (cell for m, e, gap in parts for cell in (f"{m:.4f}", f"{e:.4f}", f"{gap:+.1f}"))
        row(UPPERS[i], drifts[j], *cells, np.sum(~ok[i, j]))
    worst, limit = np.abs(z).max(), stats.t.isf(FALSE_ALARM / (2 * z.size), MEMBERS - 1)
    print(f"\nThe largest gap is {worst:.1f} standard errors, and chance allows {limit:.1f}.")
    finish(draw(drifts, means), args.out, ok)
    if not (worst <= limit and ok.all()):
        sys.exit("The draws do not agree with the closed forms.")


if __name__ == "__main__":
    main()
