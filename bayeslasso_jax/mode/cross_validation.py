"""Cross-validation. A fold is a set of zero sample weights, so every fold has the same shapes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.inputs.data import centre
from bayeslasso_jax.mode import path
from bayeslasso_jax.mode.problem import Inputs, read_inputs, takes_options
from bayeslasso_jax.mode.results import Path
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.tracing import compiled, is_traced, runs_in_lockstep


class CrossValidation(NamedTuple):
    """Held-out deviance along a path: the mean squared error, or twice the mean log loss."""

    lams: Array
    loss: Array
    se: Array
    lam_min: Array
    """The largest λ with the least loss."""
    lam_1se: Array
    """The largest λ whose loss is within one standard error of the least."""
    fold_loss: Array
    path: Path
    """The fit to all the rows."""
    index_min: Array
    index_1se: Array
    status: Array


class FoldLosses(NamedTuple):
    """One row per fold: the mean deviance and the status at each λ, and the weight held out."""

    loss: Array
    status: Array
    weight: Array

    def mean(self) -> Array:
        return jnp.sum(self.weight[:, None] * self.loss, 0) / jnp.sum(self.weight)


@takes_options
@direct_in_float64
def cross_validate(
    X: Any,
    y: Any,
    lams: Any = None,
    folds: Any = 10,
    *,
    num_lams: int = 100,
    min_ratio: Any = None,
    seed: int = 0,
    **options: Any,
) -> CrossValidation:
    """Choose λ by K-fold cross-validation, with glmnet's loss, standard error and rules.

    Each fold is centred and scaled on its own, and keeps lam/n and l2/n fixed.

    Args:
        folds: a count, for folds shuffled by ``seed`` (and stratified for a binomial outcome); one
            fold id per row; or a boolean matrix (folds, n) that marks the rows held out.
        lams, num_lams, min_ratio, options: as for ``lasso_path``.
    """
    inputs = read_inputs(X, y, **options)
    held_out = fold_masks(inputs, match_folds(folds, X, y), seed)
    if len(held_out) < 2:
        raise ValueError("folds must mark at least two folds, to give a standard error")
    whole = path.publish(path.fit_on_grid(inputs, lams, num_lams, min_ratio), inputs, X)
    result = _choose(whole.lams, whole.status, fold_losses(inputs, whole.lams, held_out))
    path.raise_for(result.status, X)
    return result._replace(path=whole)


def match_folds(folds: Any, X: Any, y: Any) -> Any:
    """Fold ids, or a frame that has a column for each row, in the order of the data's rows."""
    index = labels.row_index(X, y)
    if labels.row_index(folds) is not None and folds.ndim == 2:
        return labels.match_rows("folds", folds.T, index).T
    return labels.match_rows("folds", folds, index)


def fold_masks(inputs: Inputs, folds: Any, seed: int) -> Any:
    """The rows that each fold holds out, as a boolean matrix (folds, n)."""
    y, weights = inputs.data.y, inputs.sample_weight
    n = len(y)
    if np.ndim(folds) == 2:
        masks = checks.as_numeric("folds", folds)
        if masks.shape[1] != n or masks.dtype != bool:
            raise ValueError(f"folds as a matrix must be boolean, with shape (folds, {n})")
    elif is_traced(folds):
        raise ValueError(
            "folds sets the shape of the result, so a count or ids cannot be traced. Close over "
            "it, or pass a boolean matrix (folds, n) that marks the rows held out."
        )
    elif np.ndim(folds) == 0:
        checks.require_count("folds", folds, 2)
        if folds > n:
            raise ValueError(f"folds is {folds}, but there are only {n} rows")
        # Deal shuffled rows out in turn, one class after another and rows without weight last.
        strata = 2 * (weights == 0) + (y == 1) * (not inputs.family.quadratic)
        xp: Any = jnp if is_traced(strata) else np
        order = xp.lexsort((np.random.default_rng(seed).permutation(n), xp.asarray(strata)))
        masks = xp.argsort(order) % folds == np.arange(folds)[:, None]
    else:
        ids = np.asarray(folds)
        if ids.shape != (n,):
            raise ValueError(f"folds must have one id per row, {n}, but has shape {ids.shape}")
        checks.require("folds", ids, lambda v: v == v, "free of missing ids")
        masks = np.unique(ids)[:, None] == ids
    if not is_traced((masks, y, weights)):
        for k, kept in enumerate(np.asarray(weights) * ~np.asarray(masks)):
            if not kept.any() or inputs.family.is_degenerate(np.asarray(y), kept):
                left = "only one class" if kept.any() else "no rows"
                raise ValueError(f"folds: holding out fold {k} leaves {left} to train on")
    return masks


def fold_losses(inputs: Inputs, lams: Array, held_out: Array) -> FoldLosses:
    """Outside a trace a CPU takes the folds in turn, so as to compile only the rungs it needs."""
    inputs = _about_the_mean(inputs)
    if runs_in_lockstep() or is_traced((inputs, lams, held_out)):
        return _all_folds(inputs, lams, held_out)
    return _stack([_one_fold(inputs, lams, mask) for mask in np.asarray(held_out)])


@compiled()
def _all_folds(inputs: Inputs, lams: Array, held_out: Array) -> FoldLosses:
    one = functools.partial(_one_fold, inputs, lams)
    return jax.vmap(one)(held_out) if runs_in_lockstep() else jax.lax.map(one, held_out)


def _one_fold(inputs: Inputs, lams: Array, mask: Array) -> FoldLosses:
    training, scaled = train_without(inputs, lams, mask)
    return _score(inputs, path.fit_path(training, scaled), mask)


@compiled()
def _about_the_mean(inputs: Inputs) -> Inputs:
    """Held-out predictions c + Xβ would lose digits to a large offset in X or y."""
    data, weights = inputs.data, inputs.sample_weight
    X, _ = centre(data.X, weights, inputs.fit_intercept)
    y, _ = centre(data.y, weights, inputs.fit_intercept & inputs.family.quadratic)
    return inputs._replace(data=data._replace(X=X, y=y))


def train_without(inputs: Inputs, lams: Array, mask: Array) -> tuple[Inputs, Array]:
    """The problem without the rows in ``mask``, at the same penalty per row."""
    weights, lams, l2 = _reweigh(inputs.sample_weight, lams, inputs.l2, mask)
    return inputs._replace(sample_weight=weights, l2=l2), lams


@compiled()
def _reweigh(weights: Array, lams: Array, l2: Array, mask: Array) -> tuple[Array, Array, Array]:
    kept = jnp.where(mask, 0, weights)
    share = jnp.sum(kept) / jnp.sum(weights)
    return kept, lams * share, l2 * share


@compiled()
def _score(inputs: Inputs, fit: Path, mask: Array) -> FoldLosses:
    weights = jnp.where(mask, inputs.sample_weight, 0)
    total = jnp.sum(weights)
    eta = fit.coef @ inputs.data.X.T + fit.intercept[:, None]
    deviance = 2 * inputs.family.loss(inputs.data.y, eta) @ weights
    return FoldLosses(deviance / jnp.where(total > 0, total, 1), fit.status, total)


@compiled()
def _stack(folds: list[FoldLosses]) -> FoldLosses:
    return jax.tree.map(lambda *fields: jnp.stack(fields), *folds)


@compiled()
def _choose(lams: Array, path_status: Array, folds: FoldLosses) -> Any:
    """All of the result but its path."""
    loss = folds.mean()
    spread = folds._replace(loss=(folds.loss - loss) ** 2).mean()
    se = jnp.sqrt(spread / (jnp.count_nonzero(folds.weight) - 1))
    index_min = jnp.argmax(jnp.where(loss <= jnp.min(loss), lams, -1))
    index_1se = jnp.argmax(jnp.where(loss <= loss[index_min] + se[index_min], lams, -1))
    status = jnp.maximum(jnp.max(folds.status), jnp.max(path_status))
    lam_min, lam_1se = (jnp.where(status == 0, lams[k], jnp.nan) for k in (index_min, index_1se))
    no_path: Any = None
    return CrossValidation(
        lams, loss, se, lam_min, lam_1se, folds.loss, no_path, index_min, index_1se, status
    )
