"""Updates of the factors by which each group's scale differs from the common one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics.arrays import select, sum_by
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import moves, scales, systems
from bayeslasso_jax.posterior.gibbs.moves import Variates
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import Factor, Form
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update
from bayeslasso_jax.priors.hyperpriors import group_factor, log_density_of_log

_MOVES, _MOST_STRETCHED, _LONGEST_STEP = 6, 6, 6.0


def _count(target: Target) -> int:
    return len(target.prior.groups.labels)


def _prior_ratio(logs: Array, shift: Array) -> Array:
    law = group_factor()
    return log_density_of_log(law, logs + shift) - log_density_of_log(law, logs)


def _in_rows(variates: Variates) -> Variates:
    """With a row for each move, and a column for each group."""
    return Variates(*(part.reshape(_MOVES, -1) for part in variates))


def collapsed_needs(target: Target) -> Needs:
    return Needs(uniforms=(Length(2, 2),), moves=1)


def move_collapsed(
    sweep: Sweep, form_at: Callable[[Array], Form], randoms: Randoms
) -> tuple[Sweep, Form]:
    """Move one group's factor with θ integrated out, and return the form at the outcome.

    With p > n the data fix the total of the prior variances far better than its division, so a
    learned scale moves the other way by as much as keeps that total.
    """
    target, now, prior, variates = (
        sweep.target,
        sweep.scales,
        sweep.target.prior,
        randoms.moves.at(0),
    )
    (place, size), index = randoms.uniforms[0], prior.group_index
    group = index[(place * target.columns.true).astype(int)]
    shift, variances = (
        _LONGEST_STEP * 0.04**size * variates.stride(),
        target.masked(sweep.spread() ** 2, 0),
    )
    share = jnp.sum(jnp.where(index == group, variances, 0)) / jnp.sum(variances)
    common = -0.5 * jnp.log1p(share * jnp.expm1(2 * shift)) * prior.learns_scale
    new = now.shifted(common, 0)._replace(log_groups=now.log_groups.at[group].add(shift))
    forms = [form_at(sweep._replace(scales=at).spread()) for at in (now, new)]

    def cost(factor: Factor) -> Array:
        return factor.half_logdet + factor.misfit / (2 * now.sigma**2)

    # Both go through one loop, so that the factorisation is compiled once.
    factors = lax.map(
        lambda flag: forms[0].or_else(forms[1], flag).factorise(jnp.ones(())), jnp.arange(2) > 0
    )
    gain = -jnp.diff(cost(factors))[0] + scales.hyperprior_ratio(prior, now, common)
    taken = (
        variates.accepts(gain + _prior_ratio(now.log_groups[group], shift)) & factors.sound.all()
    )
    sweep = sweep._replace(failed=sweep.failed | factors.is_deferred)
    return sweep._replace(scales=select(taken, new, now)), forms[0].or_else(forms[1], taken)


def summed_moves(target: Target) -> int:
    return 0 if target.prior.groups is None else _MOVES * _count(target)


def move_summed(sweep: Sweep, share: Array, log_slab: Array, variates: Variates) -> Sweep:
    """Move every factor given θ, with the indicators of ``LaplacePlusSparse`` summed out.

    A small group's large effects may all stand out, or all be its background. Given the
    indicators, no factor could pass from the one account to the other. ``share`` is by column.
    """
    target, now = sweep.target, sweep.scales
    index, small = target.prior.group_index, sweep.spread() ** 2
    squares = (sweep.theta / now.sigma) ** 2

    def height(shift: Array) -> Array:
        narrow = small * jnp.exp(2 * shift[index])
        alone, both = (
            -0.5 * (jnp.log(v) + squares / v) for v in (narrow, narrow + jnp.exp(2 * log_slab))
        )
        terms = jnp.logaddexp(jnp.log1p(-share) + alone, jnp.log(share) + both)
        return sum_by(target.masked(terms, 0), index, len(shift))

    level, step = height(0 * now.log_groups), jnp.full_like(now.log_groups, _LONGEST_STEP / 3)
    shift, _ = moves.random_walks(
        _in_rows(variates),
        jnp.int32(_MOVES),
        step,
        lambda shift: height(shift) - level + _prior_ratio(now.log_groups, shift),
    )
    return sweep._replace(scales=now._replace(log_groups=now.log_groups + shift))


class GroupScales(Update):
    """Update every factor given θ, with the local variances integrated out where the prior allows.

    Then trade all the factors against the common scale, which changes nothing that θ sees.
    """

    def needs(self, target: Target) -> list[Needs]:
        return [Needs(moves=_MOVES * _count(target)), Needs(moves=_MOVES)]

    def step(self, sweep: Sweep, own: None, randoms: list[Randoms]) -> tuple[Sweep, None]:
        target, now, prior, total = (
            sweep.target,
            sweep.scales,
            sweep.target.prior,
            _count(sweep.target),
        )
        terms = jax.vmap(prior.energy)(sweep.theta / now.absolute(prior), sweep.variances)
        # A coefficient that is held at zero says nothing about the scale.
        counted = target.masked((sweep.variances > 0).astype(sweep.theta.dtype), 0)
        size, linear, quadratic = (
            sum_by(counted * x, prior.group_index, total) for x in (1, *terms)
        )

        def given_theta(shift: Array) -> Array:
            cost = size * shift + linear * jnp.expm1(-shift) + quadratic * jnp.expm1(-2 * shift) / 2
            return _prior_ratio(now.log_groups, shift) - cost

        step, variates = 2 * lax.rsqrt(size + 1), _in_rows(randoms[0].moves)
        logs = (
            now.log_groups + moves.random_walks(variates, jnp.int32(_MOVES), step, given_theta)[0]
        )
        if not prior.learns_scale:
            return sweep._replace(scales=now._replace(log_groups=logs)), None

        def traded(shift: Array) -> Array:
            return scales.hyperprior_ratio(prior, now, shift) + jnp.sum(_prior_ratio(logs, -shift))

        step = jnp.full((), 2 / (total + 1) ** 0.5, logs.dtype)
        shift, _ = moves.random_walks(randoms[1].moves, jnp.int32(_MOVES), step, traded)
        return sweep._replace(scales=now.shifted(shift, 0)._replace(log_groups=logs - shift)), None


class GroupStretch(Update):
    """Multiply a group's θ and its factor by one number, as judged by the Gaussian regression.

    The many coefficients of a large group pin its scale, even where the data hardly do. So if there
    are more groups than a sweep has time for, each is chosen in proportion to its size. The state
    is each group's step.
    """

    def needs(self, target: Target) -> Needs:
        count = min(_count(target), _MOST_STRETCHED)
        return Needs(uniforms=(Length(count, count),), moves=_MOVES * count)

    def start(self, target: Target) -> Array:
        return jnp.full(_count(target), moves.first_step())

    def step(self, sweep: Sweep, own: Array, randoms: Randoms) -> tuple[Sweep, Array]:
        target, index, (uniform,) = sweep.target, sweep.target.prior.group_index, randoms.uniforms
        chosen = jnp.arange(len(uniform), dtype=index.dtype)
        if _count(target) > len(uniform):
            chosen = index[(uniform * target.columns.true).astype(int)]

        def stretch(state: tuple, turn: tuple[Array, Variates]) -> tuple[tuple, None]:
            (theta, residual, logs, steps), (group, variates) = state, turn
            part = jnp.where(index == group, theta, 0)
            fitted = systems.fitted(sweep.system, part)
            squares, cross = fitted @ fitted, fitted @ residual

            def log_ratio(shift: Array) -> Array:
                growth = jnp.expm1(shift)
                gain = growth * (cross - growth * squares / 2) / sweep.scales.sigma**2
                return gain + _prior_ratio(logs[group], shift)

            shift, accepted = moves.random_walks(
                variates, jnp.int32(_MOVES), steps[group], log_ratio
            )
            steps = steps.at[group].set(moves.adapt(steps[group], accepted, sweep.adaptation_rate))
            growth = jnp.expm1(shift)
            return (
                theta + growth * part,
                residual - growth * fitted,
                logs.at[group].add(shift),
                steps,
            ), None

        start = sweep.theta, sweep.residual, sweep.scales.log_groups, own
        turns = chosen, Variates(*(part.T for part in _in_rows(randoms.moves)))
        (theta, residual, logs, own), _ = lax.scan(stretch, start, turns)
        now = sweep.scales._replace(log_groups=logs)
        return sweep._replace(theta=theta, residual=residual, scales=now), own
