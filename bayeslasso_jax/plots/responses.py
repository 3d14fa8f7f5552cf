"""Choices and response times against a model of them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes

from bayeslasso_jax.brownian import Wiener
from bayeslasso_jax.plots.canvas import BLUE, ORANGE, prepare

_PREDICTED_TRIALS = 200_000
_FEWEST = 5
"""Responses that a condition needs at a barrier for its quantiles to be drawn."""


def _predictions(fit: Any, count: int) -> np.ndarray:
    """Replicates of the whole experiment, as [replicate, trial, (time, choice)]."""
    if isinstance(fit, Wiener):
        if fit.batch_shape not in ((), (1,), (count,)):
            raise ValueError(
                f"fit must have one set of parameters, or one for each of the {count} trials; its "
                f"batch shape is {fit.batch_shape}"
            )
        shape = (-(-_PREDICTED_TRIALS // count),) + (count,) * (fit.batch_shape != (count,))
        return np.asarray(fit.sample(jax.random.key(0), shape)).reshape(-1, count, 2)
    if np.shape(fit)[-2:] != (count, 2):
        raise ValueError(
            f"fit must be a Wiener, or predicted trials of shape (..., {count}, 2); got a "
            f"{type(fit).__name__} of shape {np.shape(fit)}"
        )
    return np.asarray(fit, float).reshape(-1, count, 2)


def _points(trials: np.ndarray, groups: np.ndarray, at_upper: bool, levels: Any) -> np.ndarray:
    """For each condition, the share of this choice and then its quantiles, by rising share."""
    rows = []
    for group in range(groups.max() + 1):
        time, choice = trials[:, groups == group].reshape(-1, 2).T
        chosen = np.isfinite(time) & ((choice > 0) == at_upper)
        if chosen.sum() >= _FEWEST:
            rows.append([chosen.mean(), *np.quantile(time[chosen], levels)])
    return np.reshape(sorted(rows), (-1, 1 + len(levels)))


def quantile_probability(
    trials: ArrayLike,
    fit: Wiener | ArrayLike,
    conditions: Any = None,
    *,
    quantiles: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9),
    ax: Axes | None = None,
) -> Axes:
    """Quantiles of the response time against the probability of the choice: data and a fit.

    Each condition gives a column of points for each choice that was made at least five times.
    Unanswered trials count in the probabilities, but have no column.

    Args:
        trials: the data, as from ``Wiener.trials``.
        fit: a ``Wiener`` with one set of parameters or one for each trial, from which 200,000
            trials are drawn. Or any model's predicted trials, of shape (..., trials, 2).
        conditions: a label for each trial; by default all are of one condition.
        quantiles: the levels to draw.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, matplotlib.pyplot as plt
        >>> trials = bl.Wiener.trials(np.linspace(0.4, 2.0, 20), np.arange(20) % 2)
        >>> ax = quantile_probability(trials, np.stack([trials, trials]))
        >>> ax.get_ylabel()
        'response time'
        >>> plt.close(ax.figure)
    """
    data = np.asarray(trials, float)
    if data.ndim != 2 or data.shape[1] != 2 or not len(data):
        raise ValueError(f"trials must have shape (n, 2), as from Wiener.trials; got {data.shape}")
    labels = np.zeros(len(data)) if conditions is None else np.asarray(conditions)
    if labels.shape != (len(data),) or (labels != labels).any():
        raise ValueError(f"conditions must have a label for each of the {len(data)} trials")
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if not (levels.size and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(f"quantiles must be between 0 and 1; got {quantiles}")
    groups, predicted = np.unique(labels, return_inverse=True)[1], _predictions(fit, len(data))
    for name, values in ("trials", data), ("fit", predicted):
        if np.isnan(values[..., 0]).any():
            raise ValueError(f"{name} has a response time that is NaN; an unanswered one is inf")

    ax = prepare(ax, "probability of the choice", "response time")
    styles: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "fit": (predicted, {"marker": ".", "linewidth": 1}),
        "data": (data[None], {"marker": "o", "linestyle": "", "markerfacecolor": "none"}),
    }
    for side, at_upper, colour in ("upper", True, BLUE), ("lower", False, ORANGE):
        for name, (values, style) in styles.items():
            points = _points(values, groups, at_upper, levels)
            if len(points):
                lines = ax.plot(points[:, 0], points[:, 1:], color=colour, **style)
                lines[0].set_label(f"{side}: {name}")
    ax.set_xlim(-0.02, 1.02)
    if ax.lines:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
