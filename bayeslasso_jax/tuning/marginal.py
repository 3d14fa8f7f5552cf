"""Empirical Bayes: the prior scale that maximises the marginal likelihood."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.status import Status, raise_on_failure
from bayeslasso_jax.posterior.density.request import Request, read_frame, read_request
from bayeslasso_jax.posterior.density.target import compress, prepare
from bayeslasso_jax.posterior.entry import refuse_derivatives
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler
from bayeslasso_jax.posterior.gibbs.strategies import Strategy, read_strategy
from bayeslasso_jax.posterior.sampling.starts import neutral_start
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.priors.sparse import SparsePrior
from bayeslasso_jax.tuning.groups import read_groups

_SWEEPS_PER_STEP = 4


class EmpiricalBayes(NamedTuple):
    """The fitted scales, with one entry per group in the order of the labels.

    Attributes:
        prior: ready for ``sample``. With groups, its weights carry their differences in scale.
        scales: the estimates.
        se: their Monte Carlo standard errors, from the spread between the chains.
        settled: False if a scale is still drifting or the chains disagree, as at an optimum of 0.
        history: the scales after each step, with axes [chain, step, group].
        status: a ``Status``. Under a trace, anything but OK comes with NaN.
    """

    prior: Prior
    scales: Array
    se: Array
    settled: Array
    history: Array
    status: Array


@direct_in_float64
def empirical_bayes(
    key: Array,
    X: Any,
    y: Any,
    prior: Prior | None = None,
    sigma2: Any = None,
    *,
    groups: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    num_steps: int = 600,
    num_chains: int = 6,
    family: str | Family = "gaussian",
    fit_intercept: bool = True,
    offset: Any = None,
    sample_weight: Any = None,
    unshrunk: Any = None,
    fill_missing: bool = False,
    strategy: str | None = None,
) -> EmpiricalBayes:
    """Fit the prior's scale by stochastic gradient ascent on the marginal likelihood.

    By Fisher's identity that gradient is the posterior mean of the gradient of the log prior, which
    a few Gibbs sweeps estimate at each step. Each chain ascends on its own and averages its second
    half, so the chains give independent estimates and hence the error.

    Args:
        key, X, y: as for ``sample``.
        num_steps: gradient steps of each chain.
        num_chains: two or more.
        prior: by default Laplace. A number as its scale is the starting point. A hyperprior sets
            only the start.
        groups: one label per column, or "features", to fit a scale for each.
        optimizer: any optax optimiser that needs only gradients; by default Adam, with a decaying
            step. It works on log(scale).
        sigma2, family, fit_intercept, offset, sample_weight, unshrunk, fill_missing, strategy: as
            for ``sample``; σ² is integrated out.

    Returns:
        An ``EmpiricalBayes``.

    Example:
        >>> X = np.arange(12.0)[:, None]
        >>> y = 2 * X[:, 0] + np.tile([0.3, -0.3, -0.3, 0.3], 3)
        >>> empirical_bayes(jax.random.key(0), X, y, num_steps=20).scales.shape
        (1,)
    """
    checks.require_count("num_steps", num_steps, 8)
    checks.require_count("num_chains", num_chains, 2)
    if getattr(prior, "groups", None) is not None:
        raise ValueError(
            "A prior with groups learns their scales in sample. To fit them here, give the groups "
            "to empirical_bayes, not to the prior."
        )
    encoded, prior = read_frame(X, y, prior, family, fit_intercept, unshrunk, fill_missing)
    X, groups = encoded.X, encoded.groups(groups)
    # A frame's categories are groups, unless the caller has others.
    groups = prior.groups if groups is None else groups
    request = refuse_derivatives(
        read_request(X, y, prior, sigma2, family, fit_intercept, None, offset, sample_weight)
    )
    if isinstance(request.prior, SparsePrior):
        raise ValueError(
            f"empirical_bayes fits one kind of scale, and {type(request.prior).__name__} has more "
            "to learn; pass it to sample, which learns all of it"
        )
    n, p = request.data.X.shape
    names = labels.column_names(X)
    groups = labels.match_entries("groups", groups, names)
    index, count = read_groups(np.zeros(p) if groups is None else groups, p)
    result = _ascend(
        jax.random.split(checks.as_key(key), num_chains),
        request,
        index,
        read_strategy(strategy, n, p, request),
        optimizer=optimizer,
        num_steps=num_steps,
        num_groups=count,
    )
    raise_on_failure(result.status)
    return result._replace(prior=result.prior.replace(names=names))


def _default_optimizer(num_steps: int) -> optax.GradientTransformation:
    decay = optax.exponential_decay(0.25, num_steps // 2, 0.1, end_value=0.025)
    return optax.adam(decay, b1=0.5, b2=0.98)


@compiled("optimizer", "num_steps", "num_groups")
def _ascend(
    keys: Array,
    request: Request,
    index: Array,
    strategy: Strategy,
    *,
    optimizer: Any,
    num_steps: int,
    num_groups: int,
) -> EmpiricalBayes:
    optimizer = optimizer or _default_optimizer(num_steps)
    target, coordinates, resolved = prepare(request)
    # The prior's own groups serve only to standardise each category's levels as one.
    ungrouped = {"groups": None, "group_index": None}
    target, resolved = (
        target._replace(prior=target.prior.replace(**ungrouped)),
        resolved.replace(**ungrouped),
    )
    target = compress(target)
    start = neutral_start(target, keys[0]).log_scale
    prior = target.prior.replace(scale=jnp.exp(start))
    fixed = target._replace(prior=prior)
    sampler = GibbsSampler.build(fixed, strategy, num_steps // 2 * _SWEEPS_PER_STEP)
    shrunk = coordinates.widths > 0
    sizes = jnp.zeros(num_groups).at[index].add(1.0 * shrunk)

    def sweep(state: Any, inputs: tuple) -> tuple[Any, Array]:
        state = sampler.sweep(state, *inputs)
        u = state.theta / state.scales.absolute(prior)
        linear, quadratic = jax.vmap(prior.energy)(u, state.variances)
        return state, jnp.where(shrunk, linear + quadratic - 1, 0)

    def chain(key: Array) -> tuple[Array, Array]:
        def at(logs: Array, state: Any) -> Any:
            return state._replace(scales=state.scales._replace(log_scale=logs[index]))

        def step(carry: tuple, count: Array) -> tuple[tuple, Array]:
            logs, memory, state = carry
            sweeps = count * _SWEEPS_PER_STEP + jnp.arange(_SWEEPS_PER_STEP)
            randoms = jax.vmap(lambda k: sampler.draw_randoms(jax.random.fold_in(key, k + 1)))(
                sweeps
            )
            state, scores = lax.scan(sweep, state, (randoms, sweeps))
            uphill = jnp.zeros(num_groups).at[index].add(jnp.mean(scores, 0))
            updates, memory = optimizer.update(-uphill / jnp.maximum(sizes, 1), memory, logs)
            logs = jnp.asarray(optax.apply_updates(logs, updates))
            return (logs, memory, at(logs, state)), logs

        logs = jnp.full(num_groups, start)
        first = sampler.start(key, neutral_start(fixed, jax.random.fold_in(key, 0)))
        carry = (logs, optimizer.init(logs), at(logs, first))
        (_, _, state), visited = lax.scan(step, carry, jnp.arange(num_steps))
        return visited, state.failed

    visited, failed = jax.vmap(chain)(keys)
    status = jnp.where(jnp.any(failed), Status.FACTORISATION_FAILED.value, Status.OK.value)
    status = jnp.where(target.status == 0, status, target.status)
    prior = resolved
    if request.prior.scale is None:
        # The default's weights are the columns' sds; move their common size into the scale.
        unit = jnp.mean(jnp.log(prior.weights), where=shrunk)
        prior, visited = prior.replace(weights=prior.weights * jnp.exp(-unit)), visited - unit
    visited = jnp.where(status == 0, visited, jnp.nan)

    def mean_and_error(values: Array) -> tuple[Array, Array]:
        return jnp.mean(values, 0), jnp.std(values, 0, ddof=1) / np.sqrt(len(keys))

    third, fourth = (part.mean(1) for part in jnp.array_split(visited[:, num_steps // 2 :], 2, 1))
    logs, error = mean_and_error((third + fourth) / 2)
    drift, drift_error = mean_and_error(fourth - third)
    settled = (jnp.abs(drift) < 0.02 + 3 * drift_error) & (error < 0.1)
    common = sizes @ logs / jnp.maximum(jnp.sum(sizes), 1)
    prior = prior.replace(
        scale=jnp.exp(common), weights=prior.weights * jnp.exp(common - logs)[index]
    )
    scales = jnp.exp(logs)
    return EmpiricalBayes(prior, scales, scales * error, settled, jnp.exp(visited), status)
