"""``tune``: gradient descent on the cross-validated loss, in log-hyperparameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.mode import path
from bayeslasso_jax.mode.cross_validation import fold_losses, fold_masks, match_folds, train_without
from bayeslasso_jax.mode.options import read_inputs, takes_options
from bayeslasso_jax.mode.problem import Inputs, prepare
from bayeslasso_jax.mode.results import Solution
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.tuning.groups import read_groups

Parameters = dict[str, Array]

_OUTER_SPLITS = 5
_COARSE_LAMS = 11
_COARSE_L2 = (1e-3, 2e-2, 0.3, 5.0)
"""Multiples of a typical column's sum of squares."""


class History(NamedTuple):
    """Every point at which the cross-validated loss was computed: a coarse path, then the steps.

    Attributes:
        loss, lam, l2: at each point.
        is_step: whether a point is a step of the descent.
        best: the index of the point returned.
        unseen_loss: with groups, the loss after each step on rows that the descent was run without.
    """

    loss: Array
    lam: Array
    l2: Array
    is_step: Array
    best: Array
    unseen_loss: Array | None


class Tuned(NamedTuple):
    """The best hyperparameters that ``tune`` saw.

    Attributes:
        lam, l2, penalty_weights: their values.
        solution: the ``Solution`` on all the rows.
        loss: the cross-validated loss. It was minimised, so it is optimistic.
        history: a ``History``.
    """

    lam: Array
    l2: Array
    penalty_weights: Array
    solution: Solution
    loss: Array
    history: History


@takes_options
@direct_in_float64
def tune(
    X: Any,
    y: Any,
    *,
    tune_l2: bool = False,
    groups: Any = None,
    folds: Any = 10,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 40,
    lam: Any = None,
    guard: bool = True,
    seed: int = 0,
    **options: Any,
) -> Tuned:
    """Minimise ``cv_loss`` over λ and, if asked, l2 and the penalty weights.

    The descent starts from the best point of a coarse path, and the best point seen is returned.
    Without ``tune_l2`` that path is the default grid of ``cross_validate``, so the result is never
    worse than that grid's.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,).
        tune_l2: also tune the ridge penalty.
        groups: one label per column, to tune a penalty weight for each label, or "features" for a
            weight each. They multiply any ``penalty_weights`` given.
        folds, seed: as for ``cross_validate``.
        optimizer: any optax optimiser; by default a decaying, normalised step. It is given the log
            of the loss as a function of the logs of the hyperparameters.
        num_steps: how many gradient steps to take.
        lam: one more starting point to try.
        guard: many weights can fit the noise in the folds. So with ``groups`` the descent is first
            run five times, each without some of the folds, and it is cut off at the step that does
            best on the rows left out, or at the start unless that gain exceeds its standard error.
            False skips this and takes a sixth of the time.

    Returns:
        A ``Tuned``.

    Example:
        >>> X, y = np.arange(6.0)[:, None], [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
        >>> tuned = tune(X, y, folds=3, num_steps=2)
        >>> tuned.solution.coef.round(2).tolist()
        [2.0]
    """
    checks.require_count("num_steps", num_steps, 1)
    inputs = read_inputs(X, y, **options)
    checks.as_float("l2", inputs.l2, ())
    held_out = fold_masks(inputs, match_folds(folds, X, y), seed)
    groups = labels.match_entries("groups", groups, labels.column_names(X))
    index, count = (None, 0) if groups is None else read_groups(groups, inputs.data.X.shape[1])
    guard = guard and groups is not None
    if guard and len(held_out) < 3:
        raise ValueError("Tuning groups needs at least three folds, or guard=False")

    lams, l2 = _coarse_path(inputs, tune_l2)
    if lam is not None:
        checks.require_positive("lam", lam)
        lams = jnp.append(lams, path.read_lam(lam))
        l2 = jnp.append(l2, jnp.where(inputs.l2 > 0, inputs.l2, l2[0])) if tune_l2 else l2
    coarse = fold_losses(inputs._replace(l2=l2), lams, held_out)
    path.raise_for(coarse.status.min(1), X)

    lam, l2, weights, history = _search(
        inputs,
        held_out,
        index,
        (coarse.mean(), lams, jnp.broadcast_to(l2, lams.shape)),
        optimizer=optimizer,
        num_steps=num_steps,
        num_groups=count,
        tune_l2=tune_l2,
        guard=guard,
    )
    solution = path.fit_one(inputs._replace(l2=l2, penalty_weights=weights), lam[None])
    solution = path.publish(solution, inputs, X)
    return Tuned(lam, l2, weights, solution, history.loss[history.best], history)


def _default_optimizer(num_steps: int) -> optax.GradientTransformation:
    """Like Adam, but with one normaliser for all the weights (NovoGrad).

    Adam would move a weight that the folds say little about as fast as one that matters, and
    stopping early could then no longer hold the former near 1.
    """
    return optax.chain(
        optax.scale_by_novograd(b1=0.5, b2=0.9, eps=1e-12),
        optax.stateless_with_tree_map(lambda step, _: step * step.size**0.5),
        optax.scale_by_learning_rate(optax.cosine_decay_schedule(0.15, num_steps, 0.02)),
    )


def _coarse_path(inputs: Inputs, tune_l2: bool) -> tuple[Array, Array]:
    if not tune_l2:
        return path.default_lams(inputs), inputs.l2
    problem, _ = prepare(inputs)
    squares = jnp.exp(-jnp.mean(jnp.log(problem.ridge), where=problem.usable & (problem.ridge > 0)))
    lams = path.default_lams(inputs, _COARSE_LAMS + 1, 1e-3)[1:]
    l2 = jnp.nan_to_num(squares, nan=1) * jnp.array(_COARSE_L2)
    return jnp.tile(lams, len(l2)), jnp.repeat(l2, len(lams))


def _apply(inputs: Inputs, index: Array | None, logs: Parameters) -> tuple[Inputs, Array]:
    if "l2" in logs:
        inputs = inputs._replace(l2=jnp.exp(logs["l2"]))
    if index is not None:
        given, finite = inputs.penalty_weights, jnp.isfinite(inputs.penalty_weights)
        weights = jnp.where(finite, given, 1) * jnp.exp(logs["weights"])[index]
        inputs = inputs._replace(penalty_weights=jnp.where(finite, weights, given))
    return inputs, jnp.exp(logs["lam"])[None]


@compiled("optimizer", "num_steps", "num_groups", "tune_l2", "guard")
def _search(
    inputs: Inputs,
    held_out: Array,
    index: Array | None,
    coarse: tuple[Array, Array, Array],
    *,
    optimizer: optax.GradientTransformation | None,
    num_steps: int,
    num_groups: int,
    tune_l2: bool,
    guard: bool,
) -> tuple[Array, Array, Array, History]:
    first = jnp.nanargmin(coarse[0])
    start = {"lam": jnp.log(jnp.maximum(coarse[1][first], jnp.finfo(coarse[1].dtype).tiny))}
    if tune_l2:
        start["l2"] = jnp.log(coarse[2][first])
    if index is not None:
        start["weights"] = jnp.zeros(num_groups)
    stepper = optax.with_extra_args_support(optimizer or _default_optimizer(num_steps))

    def descend(unseen: Array) -> tuple[Parameters, Array, Array | None]:
        """Each point visited without the rows in ``unseen``, its loss, and its loss on them."""

        def objective(logs: Parameters) -> Array:
            seen, lams = train_without(*_apply(inputs, index, logs), unseen)
            return jnp.log(fold_losses(seen, lams, held_out).mean()[0])

        def step(carry: tuple, _: None) -> tuple[tuple, tuple]:
            logs, state = carry
            value, gradient = jax.value_and_grad(objective)(logs)
            gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
            updates, state = stepper.update(
                gradient, state, logs, value=value, grad=gradient, value_fn=objective
            )
            judged = None
            if guard:
                judged = fold_losses(*_apply(inputs, index, logs), unseen[None]).mean()[0]
            return (optax.apply_updates(logs, updates), state), (logs, jnp.exp(value), judged)

        return lax.scan(step, (start, stepper.init(start)), length=num_steps + 1)[1]

    # The last split leaves nothing out. All go through one loop, so as to compile it once.
    splits = min(_OUTER_SPLITS, len(held_out)) * guard
    unseen = [jnp.any(held_out[k::splits], 0) for k in range(splits)]
    visited, losses, judged = lax.map(descend, jnp.stack([*unseen, jnp.zeros_like(held_out[0])]))
    visited, losses = jax.tree.map(lambda x: x[-1], (visited, losses))
    allowed, unseen_loss = jnp.isfinite(losses), None
    if judged is not None:
        unseen_loss = jnp.mean(judged[:-1], 0)
        stop = jnp.nanargmin(unseen_loss)
        gain = judged[:-1, 0] - judged[:-1, stop]
        stop = jnp.where(jnp.mean(gain) > jnp.std(gain, ddof=1) / np.sqrt(splits), stop, 0)
        allowed &= jnp.arange(num_steps + 1) <= stop

    # Step 0 is the best coarse point again, so it is not listed twice.
    step = jnp.argmin(jnp.where(allowed, losses, jnp.inf))
    step = jnp.where(losses[step] < coarse[0][first], step, 0)
    l2 = jnp.exp(visited["l2"]) if tune_l2 else jnp.full(num_steps + 1, inputs.l2)
    fields = zip(coarse, (losses, jnp.exp(visited["lam"]), l2), strict=True)
    loss, lams, l2 = (jnp.append(before, after[1:]) for before, after in fields)
    best = jnp.where(step > 0, len(coarse[0]) + step - 1, first)
    history = History(loss, lams, l2, jnp.arange(len(loss)) >= len(coarse[0]), best, unseen_loss)
    chosen, _ = _apply(inputs, index, jax.tree.map(lambda x: x[step], visited))
    return lams[best], l2[best], chosen.penalty_weights, history
