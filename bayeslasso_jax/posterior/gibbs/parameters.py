"""The update of a family's own parameters, such as a dispersion."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to

from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import moves
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update

_MOVES = 3


class _State(NamedTuple):
    value: Array
    step: Array


class FamilyParameters(Update):
    """Random walks given eta, with nothing augmented. The rest of the sweep sees the new values."""

    def needs(self, target: Target) -> dict[str, Needs]:
        return {name: Needs(moves=_MOVES) for name in target.family.hyperpriors()}

    def start(self, target: Target) -> dict[str, _State]:
        laws = target.family.hyperpriors().items()
        return {
            k: _State(biject_to(law.support)(jnp.zeros(())), moves.first_step()) for k, law in laws
        }

    def step(
        self, sweep: Sweep, own: dict[str, _State], randoms: dict[str, Randoms]
    ) -> tuple[Sweep, dict[str, _State]]:
        target, own = sweep.target, dict(own)
        eta = target.Z @ sweep.theta + target.basis @ sweep.gamma
        for name in target.family.hyperpriors():
            own[name] = _move(sweep, eta, name, own, randoms[name])
        return sweep._replace(target=target.with_parameters(self.report(own))), own

    def report(self, own: dict[str, _State]) -> dict[str, Array]:
        return {name: state.value for name, state in own.items()}


def _move(sweep: Sweep, eta: Array, name: str, own: dict[str, _State], randoms: Randoms) -> _State:
    law, values = sweep.target.family.hyperpriors()[name], {k: v.value for k, v in own.items()}
    to_support = biject_to(law.support)
    free = to_support.inv(values[name])

    def terms(shift: Array) -> tuple[Array, Array]:
        value = to_support(free + shift)
        rows = sweep.target.with_parameters(values | {name: value}).log_density(
            eta, sweep.scales.sigma
        )
        return rows, law.log_prob(value) + to_support.log_abs_det_jacobian(free + shift, value)

    before = terms(jnp.zeros_like(free))

    def log_ratio(shift: Array) -> Array:
        rows, prior = terms(shift)
        return jnp.sum(rows - before[0]) + (prior - before[1])

    shift, accepted = moves.random_walks(
        randoms.moves, jnp.int32(_MOVES), own[name].step, log_ratio
    )
    return _State(
        to_support(free + shift), moves.adapt(own[name].step, accepted, sweep.adaptation_rate)
    )
