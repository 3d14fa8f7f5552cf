"""What the posterior says, and whether its chains can be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.mode import Solution
from bayeslasso_jax.plots.canvas import BLUE, GREY, ORANGE, new_axes, prepare, shorten
from bayeslasso_jax.posterior import Posterior
from bayeslasso_jax.posterior.questions.draws import interval_ends

_COEFFICIENTS_TRACED = 3
_TITLES = {"sigma": "noise sd (sigma)", "scale": "prior scale"}


def intervals(
    posterior: Posterior,
    lasso: Any = None,
    *,
    prob: float = 0.95,
    top: int = 20,
    standardize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Posterior means and central intervals, with the lasso's estimates over them.

    Args:
        posterior: the result of ``sample``, or an estimator's ``posterior_``.
        lasso: the result of ``lasso``, or one coefficient per column.
        prob: the probability in the thin interval; the thick one holds half.
        top: how many variables to show, ranked by |mean| times the column's standard deviation.
        standardize: show effects per standard deviation, for columns in different units.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, jax, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> posterior = bl.sample(jax.random.key(0), X, y)
        >>> ax = intervals(posterior, prob=0.9)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['x0', 'x1']
        >>> plt.close(ax.figure)
    """
    checks.require_count("top", top, 1)
    ends, (order, spread) = interval_ends(prob), _rank(posterior)
    shown, p = order[:top], len(order)
    unit = spread[shown] if standardize else 1
    draws = np.asarray(posterior.coef)[..., shown] * unit
    if lasso is not None:
        own = lasso.names if isinstance(lasso, Solution) else None
        lasso = labels.match_entries("lasso", getattr(lasso, "coef", lasso), posterior.names, own)
        lasso = checks.as_float("lasso", lasso, (p,))

    xlabel = "effect of one standard deviation" if standardize else "coefficient"
    ax = prepare(ax, xlabel, "", height=1.5 + 0.25 * len(shown))
    rows = np.arange(len(shown))
    ax.axvline(0, color=GREY, linewidth=0.8)
    outer, inner = (np.quantile(draws, q, axis=(0, 1)) for q in (ends, interval_ends(0.5)))
    ax.hlines(rows, *outer, color=BLUE, linewidth=1.2, label=f"{100 * prob:g}% interval")
    ax.hlines(rows, *inner, color=BLUE, linewidth=3.5, label="50%")
    ax.plot(draws.mean((0, 1)), rows, "o", color=BLUE, markerfacecolor="white", label="mean")
    if lasso is not None:
        # Just under the bar, so that it cannot hide the mean.
        ax.plot(np.asarray(lasso)[shown] * unit, rows + 0.3, "^", color=ORANGE, ms=5, label="lasso")
    names = posterior.feature_names
    ax.set_yticks(rows, [shorten(names[j]) for j in shown], parse_math=False)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    if p > top:
        ax.set_xlabel(f"{xlabel} (the {top} strongest of {p:,} variables)")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize="small")
    return ax


def traces(
    posterior: Posterior, names: Sequence[str | int] | None = None, *, ax: Any = None
) -> np.ndarray:
    """Each chain's draws in order, on one axes per quantity. Mixed chains overlap and do not drift.

    Args:
        posterior: the result of ``sample``, or an estimator's ``posterior_``.
        names: "intercept", "sigma", "scale", or columns by name or position; a column that has one
            of those three names is given by position. By default: sigma and the scale if they were
            sampled, and the three strongest variables.
        ax: one axes for each name. With the default names, as many are drawn as there are axes.

    Returns:
        An array of the axes, one for each name.

    Example:
        >>> import bayeslasso_jax as bl, jax, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> posterior = bl.sample(jax.random.key(0), X, y)
        >>> axes = traces(posterior, ["sigma", "x0"])
        >>> [len(ax.lines) for ax in axes]  # One line for each chain.
        [4, 4]
        >>> plt.close(axes[0].figure)
    """
    scalars = posterior.scalars()
    if names is None:
        count = _COEFFICIENTS_TRACED if ax is None else np.size(ax)
        names = [*(n for n in scalars if n != "intercept"), *_rank(posterior)[0][:count].tolist()]
        names = names if ax is None else names[:count]
    series = [_series(posterior, name) for name in ([names] if isinstance(names, str) else names)]
    axes = new_axes(len(series), 0.6 + 1.2 * len(series)) if ax is None else np.ravel(ax)
    if len(axes) != len(series):
        raise ValueError(f"ax must hold {len(series)} axes, one per name, but holds {len(axes)}")
    for panel, (label, draws) in zip(axes, series, strict=True):
        prepare(panel, "draw" if panel is axes[-1] else "", "")
        panel.plot(draws.T, linewidth=0.4, alpha=0.7, rasterized=True)
        panel.set_title(label, loc="left", size="medium", parse_math=False)
        panel.margins(x=0)
    return axes


def _series(posterior: Posterior, name: str | int) -> tuple[str, np.ndarray]:
    scalars, features = posterior.scalars(), posterior.feature_names
    if isinstance(name, str):
        if name in scalars:
            return _TITLES.get(name, name), np.asarray(scalars[name])
        if name not in features:
            raise ValueError(f"{name!r} is not a column's name, nor one of {list(scalars)}")
        name = features.index(name)
    return f"coefficient of {shorten(features[name])}", posterior.unrounded("coef")[..., name]


def _rank(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """The columns from the strongest effect to the weakest, and their standard deviations."""
    if posterior.coef.ndim != 3:
        raise ValueError("The plot needs one posterior, not a batch")
    spread = posterior.column_sd
    effect = np.abs(np.asarray(posterior.coef).mean((0, 1))) * spread
    return np.argsort(-effect, kind="stable"), spread
