"""Which columns stand out, and whether predicted probabilities can be taken at their word."""

from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.plots.canvas import BLUE, GREEN, GREY, ORANGE, prepare, shorten
from bayeslasso_jax.posterior import Posterior

_COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00")
_MARKERS = "osD"
_SETS_NAMED = 10
_TICKS_NAMED = 30
_ROWS_PER_BIN = 15


def inclusion(posterior: Posterior, *, prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """Each column's inclusion probability, with the credible sets in colour.

    Unshrunk columns are left out, since they are in by choice.

    Args:
        posterior: the result of ``sample`` under a sparse prior.
        prob: the probability that each set holds a real effect.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, jax, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> ax = inclusion(bl.sample(jax.random.key(0), X, y, bl.priors.SpikeAndSlab()))
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['x0']
        >>> plt.close(ax.figure)
    """
    sets, chance = posterior.credible_sets(prob), posterior.inclusion
    names = posterior.feature_names
    shown = np.setdiff1d(np.arange(len(chance)), posterior.prior.unshrunk)
    ax = prepare(ax, "column", "inclusion probability")
    ax.vlines(shown, 0, chance[shown], color=GREY, linewidth=0.8, rasterized=len(shown) > 500)
    marks = []
    for k, members in enumerate(sets):
        style: Any = {
            "color": _COLOURS[k % len(_COLOURS)],
            "marker": _MARKERS[k // 5 % len(_MARKERS)],
        }
        marks += ax.plot(members, chance[members], linestyle="", markersize=5, **style)
    if sets:
        labels = [_set_label(members, chance, names) for members in sets[:_SETS_NAMED]]
        title = f"{100 * prob:g}% credible sets"
        title += f" ({_SETS_NAMED} of {len(sets)})" * (len(sets) > _SETS_NAMED)
        options: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        legend = ax.legend(marks[:_SETS_NAMED], [" "] * len(labels), title=title, **options)
        # Set afterwards, because a legend drops a name that begins with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, parse_math=False, size="small")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(shown) <= _TICKS_NAMED:
        ax.set_xticks(shown, [shorten(names[j]) for j in shown], rotation=90, parse_math=False)
    ax.set_ylim(0, 1.05)
    return ax


def _set_label(members: np.ndarray, chance: np.ndarray, names: tuple[str, ...]) -> str:
    likeliest, others = shorten(names[members[np.argmax(chance[members])]]), len(members) - 1
    return likeliest + f" or {others} other{'s' * (others > 1)}" * (others > 0)


def calibration(y: Any, probability: Any, *, bins: int = 10, ax: Axes | None = None) -> Axes:
    """How often an outcome was 1, against its predicted probability, with 95% intervals.

    Args:
        y: outcomes of 0 or 1.
        probability: their held-out predictions, such as ``posterior.kfold().prediction.mean``.
        bins: the most groups of equal size; each has at least 15 rows, if there are so many.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = calibration([0, 0, 1, 1], [0.1, 0.3, 0.7, 0.9])
        >>> ax.lines[-1].get_xydata().tolist()
        [[0.5, 0.5]]
        >>> plt.close(ax.figure)
    """
    checks.require_count("bins", bins, 1)
    y = np.asarray(checks.as_float("y", y, (np.size(y),)))
    probability = np.asarray(checks.as_float("probability", probability, y.shape), float)
    checks.require("y", y, lambda v: (v == 0) | (v == 1), "0 or 1")
    checks.require("probability", probability, lambda v: (v >= 0) & (v <= 1), "from 0 to 1")
    # Ties are shuffled, or rows that are sorted by outcome would fill the groups unevenly.
    order = np.lexsort((np.random.default_rng(0).permutation(len(y)), probability))
    groups = np.array_split(order, max(min(bins, len(y) // _ROWS_PER_BIN), 1))
    predicted = [probability[rows].mean() for rows in groups]
    ones, sizes = np.array([(y[rows].sum(), len(rows)) for rows in groups]).T
    ends = scipy.stats.beta.ppf([[0.025], [0.975]], ones + 0.5, sizes - ones + 0.5)
    top = min(1.05 * max(ends.max(), *predicted), 1)
    ax = prepare(ax, "predicted probability", "share that happened")
    ax.plot([0, top], [0, top], color=GREY, linewidth=0.8)
    ax.vlines(predicted, *ends, color=BLUE, linewidth=1.2)
    ax.plot(predicted, ones / sizes, "o", color=BLUE)
    return ax
