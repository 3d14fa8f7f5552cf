"""What a penalty does, and how it was chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.inputs.labels import read_names
from bayeslasso_jax.mode.cross_validation import CrossValidation
from bayeslasso_jax.mode.results import Path
from bayeslasso_jax.plots.canvas import BLUE, GREEN, GREY, ORANGE, prepare, shorten
from bayeslasso_jax.posterior.normal_means import LaplacePosterior, ridge_shrink
from bayeslasso_jax.tuning.descent import History, Tuned
from bayeslasso_jax.tuning.marginal import EmpiricalBayes

_PENALTY = "penalty λ (weaker to the right)"
_GROUPS_IN_COLOUR = 10


def coefficient_path(
    path: Path | CrossValidation,
    names: Sequence[str] | None = None,
    *,
    top: int = 10,
    standardize: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against λ; the ``top`` that grow largest are named, and the rest are grey.

    Given the result of ``cross_validate``, its two choices of λ are marked too.

    Args:
        path: the result of ``lasso_path`` or of ``cross_validate``.
        names: one for each column; by default those of the fitted frame.
        top: how many coefficients to name, ranked by their effects per standard deviation.
        standardize: draw those effects. By default, if the columns' sds differ twofold or more.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> ax = coefficient_path(bl.cross_validate(X, y), ["dose", "age"], top=1)
        >>> ax.get_legend().get_texts()[0].get_text()
        'dose'
        >>> plt.close(ax.figure)
    """
    checks.require_count("top", top, 0)
    fits = path.path if isinstance(path, CrossValidation) else path
    shown = _positive_descending(fits.lams)
    lams, coef = np.asarray(fits.lams)[shown], _by_variable(fits.coef)[shown].T
    names = read_names("names", names, fits.names)
    labels = [f"x{j}" for j in range(len(coef))] if names is None else names
    if len(labels) != len(coef):
        raise ValueError(f"names has {len(labels)} names, but there are {len(coef)} coefficients")
    sd = np.ones(len(coef)) if fits.column_sd is None else np.asarray(fits.column_sd)
    size = np.abs(coef).max(1) * sd
    entered = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]

    if standardize is None:
        standardize = entered.size > 0 and sd[entered].max() >= 2 * sd[entered].min()
    quantity = "coefficient" if fits.coef.ndim == 2 else "spread over the classes"
    if standardize:
        coef, quantity = coef * sd[:, None], f"{quantity} × the column's sd"

    ax = prepare(ax, _PENALTY, quantity)
    ax.axhline(0, color=GREY, linewidth=0.6)
    others = [np.column_stack([lams, coef[j]]) for j in entered[top:]]
    ax.add_collection(LineCollection(others, colors=GREY, linewidths=0.6, alpha=0.4))
    named = entered[:top][np.argsort(-coef[entered[:top], -1])]
    lines = [ax.plot(lams, coef[j], label=shorten(labels[j]))[0] for j in named]
    if isinstance(path, CrossValidation):
        lines += _mark_choices(ax, path)
    _penalty_axis(ax)
    ax.set_title(f"{len(entered):,} of {len(coef):,} variables enter", loc="left", size="medium")
    if lines:
        legend = ax.legend(
            lines, [""] * len(lines), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
        )
        # Set afterwards, because a legend hides labels that start with an underscore.
        for text, line in zip(legend.get_texts(), lines, strict=True):
            text.set(text=line.get_label(), parse_math=False, fontsize="small")
    return ax


def cv_curve(cv: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The held-out loss against λ, with one standard error either side and both choices marked.

    Args:
        cv: the result of ``cross_validate``.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> ax = cv_curve(bl.cross_validate(X, y))
        >>> ax.get_ylabel()
        'held-out loss'
        >>> plt.close(ax.figure)
    """
    shown = _positive_descending(cv.lams)
    lams, loss, se = (np.asarray(values)[shown] for values in (cv.lams, cv.loss, cv.se))
    ax = prepare(ax, _PENALTY, "held-out loss")
    ax.plot(lams, loss, color=BLUE)
    ax.fill_between(lams, loss - se, loss + se, color=BLUE, alpha=0.2, linewidth=0)
    _mark_choices(ax, cv)
    _penalty_axis(ax)
    ax.legend(edgecolor="none", framealpha=0.9)
    return ax


def _by_variable(coef: Any) -> np.ndarray:
    """With several classes, a variable's largest coefficient less its least."""
    coef = np.asarray(coef)
    return coef if coef.ndim == 2 else np.ptp(coef, axis=1)


def _positive_descending(lams: Any) -> np.ndarray:
    """The places of the λs that a log axis can show."""
    lams = np.asarray(lams)
    if lams.ndim != 1 or not np.any(lams > 0):
        raise ValueError("The plot needs one path, not a batch, with at least one positive lam")
    return np.argsort(-lams)[: np.count_nonzero(lams > 0)]


def _penalty_axis(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)


def _mark_choices(ax: Axes, cv: CrossValidation) -> list[Any]:
    lams, kept = np.asarray(cv.lams), np.count_nonzero(_by_variable(cv.path.coef), axis=1)
    choices = [("least loss", int(cv.index_min), "--"), ("one s.e.", int(cv.index_1se), ":")]
    return [
        ax.axvline(lams[k], color="black", linewidth=1, ls=style, label=f"{rule}: keeps {kept[k]}")
        for rule, k, style in choices
    ]


def tuning_history(result: Tuned | History | EmpiricalBayes, *, ax: Axes | None = None) -> Axes:
    """The loss at each step of ``tune``, or each chain's scales in ``empirical_bayes``.

    Args:
        result: that of ``tune``, its ``history``, or that of ``empirical_bayes``.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> ax = tuning_history(bl.tune(X, y, folds=2, num_steps=3))
        >>> ax.get_xlabel()
        'gradient step'
        >>> plt.close(ax.figure)
    """
    if isinstance(result, EmpiricalBayes):
        return _scale_history(result, prepare(ax, "gradient step", "prior scale"))
    history = result.history if isinstance(result, Tuned) else result
    loss, is_step = np.asarray(history.loss), np.asarray(history.is_step)
    start, best = np.nanmin(loss[~is_step]), int(history.best)
    ax = prepare(ax, "gradient step", "held-out loss")
    ax.plot(np.append(start, loss[is_step]), ".-", color=BLUE, label="cross-validated")
    ax.axhline(start, color=GREY, linestyle=":", label="best on the starting grid")
    if history.unseen_loss is not None:
        ax.plot(np.asarray(history.unseen_loss), color=GREEN, label="on rows not tuned on")
    ax.plot(is_step[: best + 1].sum(), loss[best], "o", color=ORANGE, label="returned")
    ax.locator_params(axis="x", integer=True)
    ax.legend(edgecolor="none", framealpha=0.9)
    return ax


def _scale_history(result: EmpiricalBayes, ax: Axes) -> Axes:
    history, scales = np.asarray(result.history), np.asarray(result.scales)
    if len(scales) > _GROUPS_IN_COLOUR:
        opacity = max(0.03, _GROUPS_IN_COLOUR / len(scales))
        ax.plot(np.median(history, 0), color=BLUE, linewidth=0.6, alpha=opacity, rasterized=True)
        ax.set_title(f"{len(scales):,} groups, median of the chains", loc="left", size="medium")
    else:
        for group, scale in enumerate(scales):
            ax.plot(history[..., group].T, color=f"C{group}", linewidth=0.6, alpha=0.5)
            label = f"group {group}" if len(scales) > 1 else "estimate"
            ax.axhline(scale, color=f"C{group}", linestyle="--", label=f"{label}: {scale:.3g}")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    ax.set_yscale("log")
    return ax


def shrinkage(sigma: float = 1.0, scale: float = 1.0, *, ax: Axes | None = None) -> Axes:
    """Estimates of θ from one y ~ N(θ, sigma²), against y.

    They are the mode and the mean under a Laplace(0, scale) prior, and ridge's estimate under the
    Gaussian prior of the same variance.

    Args:
        sigma: the noise standard deviation.
        scale: of the Laplace prior.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> ax = shrinkage(sigma=1.0, scale=0.5)
        >>> ax.lines[1].get_label()
        'Laplace prior: mode (lasso)'
        >>> plt.close(ax.figure)
    """
    checks.require_positive("sigma", sigma)
    checks.require_positive("scale", scale)
    y = np.linspace(-1, 1, 401) * (2 * sigma**2 / scale + 3 * sigma)
    posterior = LaplacePosterior(y, sigma, scale)
    ax = prepare(ax, "observation y", "estimate of θ")
    ax.plot(y, y, color=GREY, linestyle=":", label="no shrinkage")
    ax.plot(y, posterior.mode, color=ORANGE, label="Laplace prior: mode (lasso)")
    ax.plot(y, posterior.mean, color=BLUE, label="Laplace prior: mean")
    ridge = ridge_shrink(y, sigma, 2**0.5 * scale)
    ax.plot(y, ridge, color=GREEN, linestyle="--", label="Gaussian prior (ridge)")
    ax.legend(frameon=False)
    return ax
