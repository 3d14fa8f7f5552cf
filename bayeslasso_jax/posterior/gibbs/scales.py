"""Gibbs updates of the two global scales, the prior's and the noise's, under any hyperprior."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import moves
from bayeslasso_jax.posterior.gibbs.fixed_work import is_deferring, repeat
from bayeslasso_jax.posterior.gibbs.moves import Variates
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import Factor, Form
from bayeslasso_jax.posterior.gibbs.update import Scales, Sweep, Update
from bayeslasso_jax.priors import Prior

_REFLECTION = 0.9
_STRETCHES = 10


def hyperprior_ratio(prior: Prior, now: Scales, shift: Any) -> Array:
    if not prior.learns_scale:
        return jnp.zeros(())
    return prior.log_hyperprior(now.log_scale + shift) - prior.log_hyperprior(now.log_scale)


def _taper_ratio(target: Target, now: Scales, shift: Array) -> Array:
    return target.noise.log_taper(now.log_sigma + shift) - target.noise.log_taper(now.log_sigma)


def _sigma_is_free(target: Target) -> bool:
    """Whether σ can move while scale/σ stays put."""
    return target.noise.known is None and (target.prior.noise_scaled or target.prior.learns_scale)


def can_collapse(target: Target) -> bool:
    """Whether the scale in units of σ can move at all."""
    prior = target.prior
    return prior.learns_scale or (target.noise.known is None and not prior.noise_scaled)


def collapse(
    target: Target,
    form: Form,
    start: Scales,
    steps: Array,
    variates: Variates,
    count: Array,
) -> tuple[Scales, Factor, Array, Array]:
    """Take ``count`` random-walk steps on log(scale/σ), with θ integrated out.

    Where σ is free it moves in proportion to the misfit, which is as good as integrating it out.
    Returns the scales, their factorisation, the factor by which the spreads have grown, and the
    number of steps accepted.
    """
    prior, (shape, rate) = target.prior, target.noise.parameters()

    def attempt(k: Array, carry: tuple[tuple, Array]) -> tuple[tuple, Array]:
        now, factor, log_stretch = state = carry[0]
        first, own = k == 0, variates.at(k)
        shift = jnp.where(first, 0, steps[k] * own.stride())
        proposal = form.factorise(jnp.exp(log_stretch + shift))
        total, extra = form.system.floor + factor.misfit + 2 * rate, proposal.misfit - factor.misfit
        if _sigma_is_free(target):
            sigma_shift = 0.5 * jnp.log1p(extra / total)
        else:
            sigma_shift = jnp.zeros(()) if prior.learns_scale else -shift
        sigma_shift = jnp.where(first, 0, sigma_shift)
        scale_shift = shift + (not prior.noise_scaled) * sigma_shift
        # Differences are formed before they are multiplied by n, for the sake of float32.
        worse = total * jnp.expm1(-2 * sigma_shift) + extra * jnp.exp(-2 * sigma_shift)
        log_ratio = (
            (factor.half_logdet - proposal.half_logdet)
            - (target.dof + 2 * shape) * sigma_shift
            - 0.5 * worse / now.sigma**2
            + hyperprior_ratio(prior, now, scale_shift)
            + _taper_ratio(target, now, sigma_shift)
        )
        accepted = own.accepts(log_ratio) & ~first
        if is_deferring():
            # A factor that needs QR is taken and kept, so that the sweep fails and is run again.
            accepted = (accepted | ~proposal.sound) & factor.sound
        moved = (now.shifted(scale_shift, sigma_shift), proposal, log_stretch + shift)
        state = jax.tree.map(lambda a, b: jnp.where(accepted | first, a, b), moved, state)
        return state, carry[1] + accepted

    # The current point goes through the same loop, so that the factorisation is compiled once.
    zero = jnp.zeros_like(start.log_sigma)
    blank = jax.tree.map(lambda s: jnp.ones(s.shape, s.dtype), jax.eval_shape(form.factorise, zero))
    (now, factor, log_stretch), taken = repeat(
        count + 1, len(variates.normal) - 1, attempt, ((start, blank, zero), zero)
    )
    return now, factor, jnp.exp(log_stretch), taken


def draw_sigma(
    target: Target, count: Any, now: Scales, squares: Array, follows: int, variates: Variates
) -> Scales:
    """Update σ given ``count`` N(0, σ²) terms, while log(scale) moves ``follows`` times as far."""
    shape, rate = target.noise.parameters()

    def surplus(shift: Array) -> Array:
        scale = hyperprior_ratio(target.prior, now, -follows * shift / 2) * abs(follows)
        return scale + _taper_ratio(target, now, -shift / 2)

    log_value = jnp.log(rate + squares / 2) - 2 * now.log_sigma
    shift = moves.gamma_move(variates, log_value, jnp.asarray(shape + count / 2), surplus)
    return now.shifted(-follows * shift / 2, -shift / 2)


def draw_collapsed_sigma(target: Target, now: Scales, squares: Array, variates: Variates) -> Scales:
    """Update σ with θ integrated out, holding scale/σ and so the factorisation."""
    if not _sigma_is_free(target):
        return now
    return draw_sigma(
        target, target.dof, now, squares, int(not target.prior.noise_scaled), variates
    )


class NoiseGivenCoefficients(Update):
    def needs(self, target: Target) -> Needs:
        return Needs(moves=2)

    def step(self, sweep: Sweep, own: None, randoms: Randoms) -> tuple[Sweep, None]:
        target, now, squares, variates = sweep.target, sweep.scales, sweep.squares(), randoms.moves
        if not target.prior.noise_scaled:
            now = draw_sigma(target, target.dof, now, squares, 0, variates.at(0))
            return sweep._replace(scales=now), None
        penalty = jnp.sum((sweep.theta * jnp.exp(-now.own(target.prior))) ** 2 / sweep.variances)
        count = target.dof + target.columns.true
        now = draw_sigma(target, count, now, squares + penalty, 0, variates.at(0))
        if target.prior.learns_scale:
            # Holding scale·σ frees σ from the p terms of the prior, which pin it when p is large.
            now = draw_sigma(target, target.dof, now, squares, -1, variates.at(1))
        return sweep._replace(scales=now), None


class Stretch(Update):
    """Multiply θ and the scale by one factor, judged by the likelihood with nothing augmented.

    On separable classes this is the direction in which the augmented chain barely moves. Its state
    is its step size.
    """

    def needs(self, target: Target) -> Needs:
        return Needs(moves=_STRETCHES)

    def start(self, target: Target) -> Array:
        return moves.first_step()

    def step(self, sweep: Sweep, own: Array, randoms: Randoms) -> tuple[Sweep, Array]:
        sweep, _, own = self.move(sweep, own, randoms, jnp.zeros_like)
        return sweep, own

    def move(
        self, sweep: Sweep, own: Array, randoms: Randoms, surplus: moves.LogRatio
    ) -> tuple[Sweep, Array, Array]:
        """Also returns the log of the factor. ``surplus`` is for whatever else it multiplies."""
        target, now, gamma = sweep.target, sweep.scales, sweep.gamma
        # Rows that have been compressed say nothing about γ, and counts pin it, so there it stays.
        carried = len(gamma) * (len(target.basis) > 0 and target.loss is None)
        eta = target.Z @ sweep.theta if len(target.Z) else target.y - sweep.residual
        level = target.basis @ gamma if len(target.basis) else 0.0
        eta, level = (eta + level, 0.0) if carried else (eta, level)

        def log_likelihood(factor: Any) -> Array:
            return target.log_likelihood(factor * eta + level, now.sigma)

        before = log_likelihood(1.0)

        def log_density(shift: Array) -> Array:
            gain = jnp.sum(log_likelihood(jnp.exp(shift)) - before)
            gain += hyperprior_ratio(target.prior, now, shift) + surplus(shift)
            return gain + carried * shift

        # A long tuned step shows that the data hardly bound the factor, and many steps then pay.
        count = jnp.where(own > 0.5, _STRETCHES, 1)
        shift, accepted = moves.random_walks(randoms.moves, count, own, log_density)
        sweep = sweep._replace(
            theta=sweep.theta * jnp.exp(shift),
            gamma=gamma * jnp.exp(shift) if carried else gamma,
            scales=now.shifted(shift, 0),
            residual=None,
        )
        return sweep, shift, moves.adapt(own, accepted, sweep.adaptation_rate)


class ScaleGivenCoefficients(Update):
    """Update the scale given θ, with the local variances integrated out where the prior allows.

    The proposal ignores the hyperprior. ``cautious`` adds a random-walk step, for a chain that has
    no other move left if the hyperprior is the narrower of the two.
    """

    cautious: bool = static()

    def needs(self, target: Target) -> Needs:
        return Needs(moves=1 + self.cautious)

    def step(self, sweep: Sweep, own: None, randoms: Randoms) -> tuple[Sweep, None]:
        cautious = randoms.moves.at(1) if self.cautious else None
        return sweep._replace(scales=_draw_scale(sweep, randoms.moves.at(0), cautious)), None


def _draw_scale(sweep: Sweep, variates: Variates, cautious: Variates | None) -> Scales:
    prior, now, theta, variances = sweep.target.prior, sweep.scales, sweep.theta, sweep.variances
    p = jnp.asarray(sweep.target.columns.true, theta.dtype)
    linear, quadratic = prior.energy(theta / now.absolute(prior), variances)

    def log_ratio(shift: Array, at: Any = 0.0) -> Array:
        first, second = linear * jnp.exp(-at), quadratic * jnp.exp(-2 * at)
        cost = p * shift + first * jnp.expm1(-shift) + 0.5 * second * jnp.expm1(-2 * shift)
        return hyperprior_ratio(prior, now.shifted(at, 0), shift) - cost

    # Match a gamma law for a power of the scale at the mode; for Laplace and Gaussian it is exact.
    best = 2 * p / (linear + jnp.sqrt(linear**2 + 4 * quadratic * p))
    power = 1 + quadratic * best**2 / p
    shape = p / power
    value = shape * best**-power

    def surplus(shift: Array) -> Array:
        return log_ratio(-shift / power) - (shape * shift - value * jnp.expm1(shift))

    # A reflection alone could not bring the chain in from far out in the tail.
    reflection = jnp.where(variates.coin < 0.9, _REFLECTION, 0)
    shift = -moves.gamma_move(variates, jnp.log(value), shape, surplus, reflection) / power
    if cautious is not None:
        step = 3 / p**0.5 * 100.0 ** -(2 * cautious.coin % 1)
        shift += moves.random_walk(cautious, step, lambda more: log_ratio(more, shift))
    return now.shifted(shift, 0)
