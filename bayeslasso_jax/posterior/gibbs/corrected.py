"""Exact updates of θ and γ for a likelihood that no latent variable makes Gaussian.

Given the local variances, an ``Approximation`` makes the posterior Gaussian. Each move here would
be exact for that, and is accepted or refused by how its error changes. The approximation follows
the chain during the warm-up and is then fixed, so no sweep has to form a Hessian.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import moves, scales
from bayeslasso_jax.posterior.gibbs.approximation import Approximation, Point, loss_of
from bayeslasso_jax.posterior.gibbs.fixed_work import is_deferring, repeat
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import Factor, Form, GramForm
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update

_MOST_KICKS, _KICKS_IN_LOCKSTEP, _TARGET_ACCEPTANCE = 24, 8, 0.8
_MOST_NEWTON_STEPS, _HALVINGS = 30, 40
EARLY = 40
"""Sweeps of the warm-up during which the chain may still be far from where it will settle."""


class State(NamedTuple):
    approximation: Approximation
    mean_eta: Array
    angle: Array
    """How far a trajectory turns between two kicks."""
    scale_step: Array


class _Gaussian(NamedTuple):
    """The posterior of θ under the approximation, with every spread multiplied by ``stretch``."""

    form: Form
    factor: Factor
    stretch: Array

    @classmethod
    def of(cls, form: Form, stretch: Any = 1.0) -> "_Gaussian":
        return cls(form, form.factorise(stretch), stretch)

    @property
    def spread(self) -> Array:
        return self.form.stretched(self.stretch)

    def respond(self, force: Array, kick: Any = 0.0) -> Array:
        """The covariance times (force + kick/spread)."""
        return self.spread * self.form.solve(self.factor, self.stretch, self.spread * force + kick)

    def deviation(self, by_column: Array, by_row: Array) -> Array:
        """A draw about the mean, from standard normal numbers."""
        return self.respond(by_row @ self.form.system.Z, by_column)


class Corrected(Update):
    """Hamiltonian Monte Carlo for θ and γ, then a move of the scale that carries θ along."""

    form: type[Form] = static()
    moves_scale: bool = static(default=True)
    patient: bool = static(default=False)
    """Keep the first approximation through the ``EARLY`` sweeps."""

    def _about(self, target: Target, centre: Array) -> Approximation:
        return Approximation.about(target, centre, self.form is GramForm)

    def _blank(self, target: Target) -> Approximation:
        target = target.with_parameters(dict.fromkeys(target.family.hyperpriors(), jnp.ones(())))
        shapes = jax.eval_shape(lambda: self._about(target, jnp.zeros(len(target.y))))
        return jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)

    def needs(self, target: Target) -> dict[str, Needs]:
        # Padding is not always last among the rows of a root, so each of those gets its own number.
        rows, q = len(self._blank(target).system.y), target.basis.shape[1]
        draw = target.columns, Length(rows, rows)
        return {
            "trajectory": Needs((*draw, Length(q, q)), (Length(3, 3),)),
            "scale": Needs(draw, moves=1),
        }

    def start(self, target: Target) -> State:
        blank = self._blank(target)
        return State(blank, blank.centre, jnp.full((), 0.5, float), moves.first_step())

    def step(
        self, sweep: Sweep, own: State, randoms: Any, extra: Array | None = None
    ) -> tuple[Sweep, State]:
        sweep, own = self._follow(sweep, own, extra)
        target, near, rate = sweep.target, own.approximation, sweep.adaptation_rate
        law = _Gaussian.of(self.form(near.system, sweep.spread(), extra))
        mean = Point(law.respond(near.linear.theta), near.linear.g)
        at, eta, chance = _trajectory(
            target,
            near,
            law,
            mean,
            near.point(sweep.theta, sweep.gamma),
            own.angle,
            randoms["trajectory"],
        )
        own = own._replace(
            mean_eta=own.mean_eta + jnp.minimum(rate**2, 1) * (eta - own.mean_eta),
            angle=jnp.clip(own.angle * jnp.exp(rate * (chance - _TARGET_ACCEPTANCE)), 1e-3, 4),
        )
        if self.moves_scale and target.prior.learns_scale:
            shift = own.scale_step * randoms["scale"].moves.at(0).stride()
            at, taken, deferred = _carry(sweep, near, law, mean, at, eta, shift, randoms["scale"])
            sweep = sweep._replace(failed=sweep.failed | deferred)
            sweep = sweep._replace(scales=sweep.scales.shifted(jnp.where(taken, shift, 0), 0))
            own = own._replace(scale_step=moves.adapt(own.scale_step, taken, rate))
        sound = law.factor.sound & jnp.isfinite(mean.dot(mean))
        return moved_to(sweep, near, at)._replace(failed=sweep.failed | ~sound), own

    def _follow(self, sweep: Sweep, own: State, extra: Array | None) -> tuple[Sweep, State]:
        """Renew the approximation if that is due. The first sweep also goes to the mode."""
        target, first, early = sweep.target, sweep.iteration == 0, sweep.iteration < EARLY
        due = jnp.where(
            early, (sweep.iteration % 4 == 0) & (not self.patient), sweep.iteration % 25 == 0
        )
        due = first | (due & (sweep.adaptation_rate > 0))
        if is_deferring():
            return sweep._replace(failed=sweep.failed | due), own
        spread = sweep.spread() if extra is None else jnp.sqrt(sweep.spread() ** 2 + extra)

        def renew(state: tuple) -> tuple:
            _, centre, theta, gamma, count, _ = state
            near = self._about(target, centre)
            at = near.point(theta, gamma)
            at, unfinished = lax.cond(
                first,
                lambda: _newton(target, near, self.form(near.system, spread), at),
                lambda: (at, False),
            )
            going = unfinished & (count < _MOST_NEWTON_STEPS)
            centre = jnp.where(first, near.eta(target, at), centre)
            return near, centre, at.theta, near.gamma(at), count + 1, going

        def from_the_null() -> tuple[Array, Array, Array]:
            constant = jnp.zeros(len(target.y)) + loss_of(target).null_intercept()
            gamma = (target.row_weights() * constant) @ target.basis
            return target.basis @ gamma, jnp.zeros_like(sweep.theta), gamma

        start = lax.cond(first, from_the_null, lambda: (own.mean_eta, sweep.theta, sweep.gamma))
        state: tuple = own.approximation, *start, 0, due
        near, centre, theta, gamma, _, _ = lax.while_loop(lambda state: state[-1], renew, state)
        return sweep._replace(theta=theta, gamma=gamma), own._replace(
            approximation=near, mean_eta=centre
        )


def moved_to(sweep: Sweep, near: Approximation, at: Point) -> Sweep:
    gamma = near.gamma(at)
    return sweep._replace(
        theta=at.theta, gamma=gamma, system=near.system, gamma_given=lambda *_: gamma
    )


def choose(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)


def _newton(target: Target, near: Approximation, form: Form, at: Point) -> tuple[Point, Array]:
    """A step towards the mode given the variances, halved until it gains, and whether to go on."""
    step = Point(_Gaussian.of(form).respond(near.linear.theta), near.linear.g).plus(-1, at)

    def cost(length: Any) -> Array:
        point = at.plus(length, step)
        penalty = jnp.sum(jnp.where(form.spread > 0, point.theta / form.spread, 0) ** 2)
        return loss_of(target).value(near.eta(target, point)) + penalty / 2

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] + 1, cost(0.5 ** (state[0] + 1))

    before, start = cost(0.0), (jnp.full((), -1.0, float), jnp.full((), jnp.nan, float))
    halvings, after = lax.while_loop(
        lambda state: ~(state[1] <= before) & (state[0] < _HALVINGS), halve, start
    )
    return at.plus(0.5**halvings, step), before - after > 1e-4


def _trajectory(
    target: Target,
    near: Approximation,
    law: _Gaussian,
    mean: Point,
    start: Point,
    angle: Array,
    randoms: Randoms,
) -> tuple[Point, Array, Array]:
    """About a quarter turn of the Gaussian's own motion, which is exact, with kicks from the error.

    This is the rotate-kick-rotate integrator of Casas, Sanz-Serna and Shaw (2022). Returns the new
    point, its eta, and the chance that the end was accepted.
    """
    by_column, by_row, of_g = randoms.normals
    length, jitter, coin = randoms.uniforms[0]
    total, angle = math.pi * (0.4 + 0.2 * length), angle * (0.6 + 0.4 * jitter)
    most = _KICKS_IN_LOCKSTEP if runs_in_lockstep() else _MOST_KICKS
    count = jnp.minimum(jnp.ceil(total / angle), most)
    angle = jnp.minimum(total / count, angle)
    cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)

    def rotate(away: Point, velocity: Point) -> tuple[Point, Point]:
        scaled = jax.tree.map(lambda x: cos * x, (away, velocity))
        return scaled[0].plus(sin, velocity), scaled[1].plus(-sin, away)

    def advance(_: Array, state: tuple[Point, Point, Array]) -> tuple[Point, Point, Array]:
        away, velocity = rotate(*state[:2])
        force = near.force(target, near.eta(target, mean.plus(1, away)))
        push = Point(law.respond(force.theta), force.g)
        work = angle * force.dot(velocity.plus(angle / 2, push))
        return *rotate(away, velocity.plus(angle, push)), state[2] + work

    velocity = Point(law.deviation(target.masked(by_column, 0), by_row), of_g)
    state = start.plus(-1, mean), velocity, jnp.zeros_like(angle)
    away, _, work = repeat(count.astype(jnp.int32), most, advance, state)
    end = mean.plus(1, away)
    old, new = near.eta(target, start), near.eta(target, end)
    chance = acceptance(near.error(target, new) - near.error(target, old), work)
    end, eta = choose(coin < chance, (end, new), (start, old))
    return end, eta, chance


def acceptance(gain: Array, work: Array) -> Array:
    """The chance of a trajectory's end, from the change in the error and the work of the kicks.

    If it diverges, both are so large that their difference is rounding error. The way back has
    the same terms with their signs changed, so refusing both ways keeps the balance.
    """
    is_known = jnp.maximum(abs(gain), abs(work)) < 0.1 / jnp.finfo(work.dtype).eps
    return jnp.where(is_known, jnp.exp(jnp.minimum(gain - work, 0)), 0)


def _carry(
    sweep: Sweep,
    near: Approximation,
    law: _Gaussian,
    mean: Point,
    at: Point,
    eta: Array,
    shift: Array,
    randoms: Randoms,
) -> tuple[Point, Array, Array]:
    """Move log(scale) by ``shift``, and θ to where the same random numbers would then have put it.

    Were the approximation exact, this would be a move of the scale with θ integrated out.
    """
    target, root, away = sweep.target, near.system.Z, at.theta - mean.theta
    # The random numbers are drawn given that they lead to θ.
    by_column, by_row = target.masked(randoms.normals[0], 0), randoms.normals[1]
    missing = away - law.deviation(by_column, by_row)
    by_column, by_row = by_column + missing / law.spread, by_row + root @ missing
    other = _Gaussian.of(law.form, jnp.exp(shift))
    new_away = other.deviation(by_column, by_row)
    new = Point(other.respond(near.linear.theta) + new_away, at.g)

    def log_weight(law: _Gaussian, theta: Array, away: Array, eta: Array) -> Array:
        """The posterior's log-density less the Gaussian's."""
        squares = (away - theta) / law.spread @ ((away + theta) / law.spread) + jnp.sum(
            (root @ away) ** 2
        )
        return squares / 2 - law.factor.half_logdet - loss_of(target).value(eta)

    gain = log_weight(other, new.theta, new_away, near.eta(target, new)) - log_weight(
        law, at.theta, away, eta
    )
    gain += scales.hyperprior_ratio(target.prior, sweep.scales, shift)
    taken = randoms.moves.at(0).accepts(gain) & other.factor.sound
    return choose(taken, new, at), taken, other.factor.is_deferred
