"""Cross-validation. A fold is a set of zero sample weights, so every fold has the same shapes."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.designs import as_design
from bayeslasso_jax.designs.dense import centre
from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.mode import path
from bayeslasso_jax.mode.options import read_inputs, takes_options
from bayeslasso_jax.mode.problem import Inputs
from bayeslasso_jax.mode.results import Path
from bayeslasso_jax.mode.runs import lams_at_once
from bayeslasso_jax.numerics import cores
from bayeslasso_jax.numerics.arrays import uses_numpy, xp
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import compiled, portable
from bayeslasso_jax.numerics.tracing import is_traced

_WORTH_A_THREAD = 20_000


class CrossValidation(NamedTuple):
    """Held-out mean deviance along a path, such as the squared error or twice the log loss.

    Attributes:
        lams: the penalties tried.
        loss, se: the mean over the folds at each λ, and its standard error.
        lam_min, index_min: the largest λ with the least loss, and its place.
        lam_1se, index_1se: the largest λ whose loss is within one standard error of the least.
        fold_loss: the loss of each fold, shape (folds, λs).
        path: the ``Path`` fitted to all the rows.
        status: a ``Status``. Under a trace, anything but OK comes with NaN.
    """

    lams: Array
    loss: Array
    se: Array
    lam_min: Array
    lam_1se: Array
    fold_loss: Array
    path: Path
    index_min: Array
    index_1se: Array
    status: Array


class FoldLosses(NamedTuple):
    """One row per fold: the mean deviance and the status at each λ, and the weight held out."""

    loss: Array
    status: Array
    weight: Array

    def mean(self) -> Array:
        return (self.weight[:, None] * self.loss).sum(0) / self.weight.sum()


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
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,).
        lams: the penalties. By default glmnet's grid: geometric, down from ``lam_max``.
        num_lams: the length of the default grid.
        min_ratio: its last value over its first: 1e-4, or 1e-2 if n < p.
        folds: a count, for folds that are shuffled and, for classes, stratified; one fold id per
            row; or a boolean matrix (folds, n) that marks the rows held out.
        seed: of the shuffle.

    Returns:
        A ``CrossValidation``.

    Example:
        >>> X, y = np.arange(6.0)[:, None], [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
        >>> cv = cross_validate(X, y, lams=[10.0, 1.0], folds=3)
        >>> float(cv.lam_min)
        1.0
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
    return make_folds(inputs.data.y, inputs.sample_weight, inputs.family, folds, seed)


def make_folds(y: Any, weights: Any, family: Family, folds: Any, seed: int) -> Any:
    """The rows that each fold holds out, as a boolean matrix (folds, n)."""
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
        strata = family.stratify(y), weights == 0
        library: Any = jnp if is_traced(strata) else np
        shuffled = np.random.default_rng(seed).permutation(n)
        order = library.lexsort((shuffled, *map(library.asarray, strata)))
        masks = library.argsort(order) % folds == np.arange(folds)[:, None]
    else:
        ids = np.asarray(folds)
        if ids.shape != (n,):
            raise ValueError(f"folds must have one id per row, {n}, but has shape {ids.shape}")
        checks.require("folds", ids, lambda v: v == v, "free of missing ids")
        masks = np.unique(ids)[:, None] == ids
    if not is_traced((masks, y, weights)):
        for k, kept in enumerate(np.asarray(weights) * ~np.asarray(masks)):
            degenerate = family.is_degenerate(np.asarray(y), kept)
            if not kept.any() or (not is_traced(degenerate) and degenerate):
                left = family.describe_degenerate(np.asarray(y), kept) if kept.any() else "no rows"
                raise ValueError(f"folds: holding out fold {k} leaves {left} to train on")
    return masks


def fold_losses(inputs: Inputs, lams: Array, held_out: Array, together: bool = False) -> FoldLosses:
    """Outside a trace a CPU takes each fold on its own, to climb only the rungs it needs.

    ``together`` takes more memory, and gives second derivatives on JAX 0.10; see ``lost_rule``.
    """
    inputs = _about_the_mean(inputs)
    batches = inputs.solver.takes_batches
    if batches or is_traced((inputs, lams, held_out)):
        return _all_folds(inputs, lams, held_out, together=together or batches)
    # A small fold is mostly Python, which threads would only take turns at.
    threads = None if math.prod(inputs.data.X.shape) >= _WORTH_A_THREAD else 1
    one = functools.partial(_one_fold, inputs, lams)
    return _stack(cores.side_by_side(one, list(np.asarray(held_out)), threads))


@compiled("together")
def _all_folds(inputs: Inputs, lams: Array, held_out: Array, *, together: bool) -> FoldLosses:
    one = functools.partial(_one_fold, inputs, lams)
    return jax.vmap(one)(held_out) if together else jax.lax.map(one, held_out)


def _one_fold(inputs: Inputs, lams: Array, mask: Array) -> FoldLosses:
    training, scaled = train_without(inputs, lams, mask)
    return _score(inputs, path.fit_path(training, scaled), mask)


@portable()
def _about_the_mean(inputs: Inputs) -> Inputs:
    """Held-out predictions c + Xβ would lose digits to a large offset in X or y."""
    data, weights = inputs.data, inputs.sample_weight
    X, _ = as_design(data.X).centred(weights, inputs.fit_intercept)
    y = centre(data.y, weights, inputs.fit_intercept)[0] if inputs.family.is_location else data.y
    return inputs._replace(data=data._replace(X=X, y=y))


def train_without(inputs: Inputs, lams: Array, mask: Array) -> tuple[Inputs, Array]:
    """The problem without the rows in ``mask``, at the same penalty per row."""
    weights, lams, l2 = _reweigh(inputs.sample_weight, lams, inputs.l2, mask)
    return inputs._replace(sample_weight=weights, l2=l2), lams


@portable()
def _reweigh(weights: Array, lams: Array, l2: Array, mask: Array) -> tuple[Array, Array, Array]:
    kept = xp.where(mask, 0, weights)
    share = xp.sum(kept) / xp.sum(weights)
    return kept, lams * share, l2 * share


@portable()
def _score(inputs: Inputs, fit: Path, mask: Array) -> FoldLosses:
    data, family, total = inputs.data, inputs.family, xp.sum(inputs.sample_weight * mask)
    design, loss = (
        as_design(data.X),
        family.bind(data.y, inputs.sample_weight, data.offset_for(family)),
    )

    def deviances(coef: Array, intercept: Array) -> Array:
        eta = design.times(coef.reshape(-1, design.shape[1])) + intercept.reshape(-1, 1)
        return 2 * loss.held_out(eta.reshape(len(coef), -1), mask)

    size = lams_at_once(data.y.size) if uses_numpy() else len(fit.lams)
    pieces = [slice(k, k + size) for k in range(0, len(fit.lams), size)]
    deviance = xp.concatenate([deviances(fit.coef[own], fit.intercept[own]) for own in pieces])
    return FoldLosses(deviance / xp.where(total > 0, total, 1), fit.status, total)


@portable()
def _stack(folds: list[FoldLosses]) -> FoldLosses:
    return jax.tree.map(lambda *fields: xp.stack(fields), *folds)


@portable()
def _choose(lams: Array, path_status: Array, folds: FoldLosses) -> Any:
    """All of the result but its path."""
    loss = folds.mean()
    spread = folds._replace(loss=(folds.loss - loss) ** 2).mean()
    se = xp.sqrt(spread / (xp.count_nonzero(folds.weight) - 1))
    index_min = xp.argmax(xp.where(loss <= xp.min(loss), lams, -1))
    index_1se = xp.argmax(xp.where(loss <= loss[index_min] + se[index_min], lams, -1))
    status = xp.maximum(xp.max(folds.status), xp.max(path_status))
    lam_min, lam_1se = (xp.where(status == 0, lams[k], xp.nan) for k in (index_min, index_1se))
    no_path: Any = None
    return CrossValidation(
        lams, loss, se, lam_min, lam_1se, folds.loss, no_path, index_min, index_1se, status
    )
