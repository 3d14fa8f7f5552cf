"""The indicators of a sparse prior, drawn under an ``Approximation`` and then corrected.

A proposal that is reversible for the approximate posterior needs only the change in the error to be
accepted by. The background moves with the effects, by its regression on them, so it is as good as
integrated out, and eta changes little.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import corrected, indicators
from bayeslasso_jax.posterior.gibbs.approximation import Approximation, Point
from bayeslasso_jax.posterior.gibbs.indicators import Effects
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import KernelForm, System
from bayeslasso_jax.posterior.gibbs.update import Sweep

Proposal = Callable[[System, Array, Array, Randoms], Effects]
"""``indicators.update``, from a system, its Zᵀy, the indicators and the random numbers."""


def needs(target: Target) -> list[Needs]:
    return [indicators.needs(target, indicators.capacity(target)), Needs(moves=1)]


def update(
    sweep: Sweep,
    near: Approximation,
    spread: Array | None,
    old: tuple[Array, Array],
    propose: Proposal,
    randoms: Any,
    forced: Any = False,
) -> tuple[Sweep, Effects]:
    """``spread`` is the background's, if there is one, and ``old`` the indicators and effects."""
    target, root, cross, variates = (
        sweep.target,
        near.system.Z,
        near.linear.theta,
        randoms[1].moves.at(0),
    )
    white = root
    if spread is not None:
        form, one = KernelForm(near.system, spread), jnp.ones(())
        factor = form.factorise(one)
        sweep = sweep._replace(failed=sweep.failed | factor.is_deferred)
        white = linalg.solve_lower(factor.lower, jnp.eye(len(root))) @ root
        cross = cross - (white @ (spread**2 * cross)) @ white
    included, values = _reversibly(
        propose,
        near.system._replace(Z=white, gram=None, cross=None),
        cross,
        old[0],
        randoms[0],
        variates.coin,
    )
    change = values - old[1]
    if spread is not None:
        change -= spread**2 * ((white @ change) @ white)
    at = near.point(sweep.theta, sweep.gamma)
    new = Point(values if spread is None else at.theta + change, at.g)
    gain = near.error(target, near.eta(target, new)) - near.error(target, near.eta(target, at))
    taken = variates.accepts(gain) | (forced & jnp.isfinite(gain))
    at, included, values = corrected.choose(taken, (new, included, values), (at, *old))
    effects = Effects(
        included,
        values,
        near.system.y,
        jnp.ones(()),
        included.astype(values.dtype),
        jnp.bool_(True),
    )
    return corrected.moved_to(sweep, near, at), effects


def _reversibly(
    propose: Proposal, system: System, cross: Array, included: Array, randoms: Randoms, coin: Array
) -> tuple[Array, Array]:
    """Only the swaps, or only the scan, which is as likely to run backwards as forwards."""
    scanning, shuffling, choosing = randoms.uniforms
    swaps = coin > 2 / 3

    def turn(values: Array) -> Array:
        return jnp.where(coin < 1 / 3, values[..., ::-1], values)

    uniforms = [jnp.where(swaps, jnp.inf, turn(scanning)), shuffling, jnp.where(swaps, choosing, 0)]
    effects = propose(
        system._replace(Z=turn(system.Z)),
        turn(cross),
        turn(included),
        randoms._replace(uniforms=uniforms),
    )
    return turn(effects.included), turn(effects.values)
