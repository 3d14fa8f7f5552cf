"""The update of a family's own parameters, such as a dispersion."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to

from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import moves, scales
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.update import Scales, Sweep, Update

_MOVES = 3

Values = dict[str, Array]
_Path = Callable[[Array], tuple[Values, Array, Any]]
"""From a shift to the parameters, the change in log σ, and the log of the parameters' prior."""


class _State(NamedTuple):
    values: Values
    steps: Values


def _moves_sigma(target: Target) -> bool:
    """Whether σ can move while the prior of θ stays as it is."""
    prior = target.prior
    return target.noise.known is None and (prior.learns_scale or not prior.noise_scaled)


def _names(target: Target) -> list[str]:
    return [*target.family.hyperpriors(), *["sigma"] * _moves_sigma(target)]


class FamilyParameters(Update):
    """Random walks given eta, with nothing augmented. The rest of the sweep sees the new values.

    σ follows each parameter so that the family's ``spread`` stays put, and then takes its own walk.
    """

    is_prelude = True

    def needs(self, target: Target) -> dict[str, Needs]:
        return dict.fromkeys(_names(target), Needs(moves=_MOVES))

    def start(self, target: Target) -> _State:
        laws = target.family.hyperpriors().items()
        values = {name: biject_to(law.support)(jnp.zeros(())) for name, law in laws}
        return _State(values, dict.fromkeys(_names(target), moves.first_step()))

    def step(self, sweep: Sweep, own: _State, randoms: dict[str, Randoms]) -> tuple[Sweep, _State]:
        target, values, steps = sweep.target, own.values, dict(own.steps)
        eta = target.Z @ sweep.theta + target.basis @ sweep.gamma
        for name in _names(target):
            path = _path(target, values, name)
            shift, accepted = moves.random_walks(
                randoms[name].moves, jnp.int32(_MOVES), steps[name], _log_ratio(sweep, eta, path)
            )
            values, sigma_shift, _ = path(shift)
            sweep = sweep._replace(scales=_with_sigma(sweep, sigma_shift))
            steps[name] = moves.adapt(steps[name], accepted, sweep.adaptation_rate)
        return sweep._replace(target=target.with_parameters(values)), _State(values, steps)

    def report(self, own: _State) -> Values:
        return own.values


def _path(target: Target, values: Values, name: str) -> _Path:
    if name == "sigma":
        return lambda shift: (values, shift, 0.0)
    law = target.family.hyperpriors()[name]
    to_support = biject_to(law.support)

    def path(shift: Array) -> tuple[Values, Array, Any]:
        free = to_support.inv(values[name]) + shift
        value = to_support(free)
        new = values | {name: value}
        old_spread, new_spread = (target.family.replace(**x).spread() for x in (values, new))
        prior = law.log_prob(value) + to_support.log_abs_det_jacobian(free, value)
        return new, _moves_sigma(target) * jnp.log(old_spread / new_spread), prior

    return path


def _with_sigma(sweep: Sweep, shift: Array) -> Scales:
    return sweep.scales.shifted(-shift * sweep.target.prior.noise_scaled, shift)


def _log_ratio(sweep: Sweep, eta: Array, path: _Path) -> moves.LogRatio:
    target, (shape, rate) = sweep.target, sweep.target.noise.parameters()

    def terms(shift: Array) -> tuple[Array, Array]:
        values, sigma_shift, prior = path(shift)
        now = _with_sigma(sweep, sigma_shift)
        prior += (
            target.noise.log_taper(now.log_sigma) - 2 * shape * sigma_shift - rate / now.sigma**2
        )
        prior += scales.hyperprior_ratio(
            target.prior, sweep.scales, now.log_scale - sweep.scales.log_scale
        )
        return target.with_parameters(values).log_density(eta, now.sigma), prior

    before = terms(jnp.zeros(()))

    def log_ratio(shift: Array) -> Array:
        rows, prior = terms(shift)
        return jnp.sum(rows - before[0]) + (prior - before[1])

    return log_ratio
