"""Where the chains start: spread over every mode that may hold a share of the posterior.

A prior that is far from the data gives two kinds of mode. In one the coefficients are near least
squares, and in the other they are shrunk and the signal is put down to noise. No local sampler
crosses between them, and chains that all start in one will agree, however little it holds.

If the prior is not scaled by the noise, the modes differ in σ, and given σ a log-concave prior has
only one. So a pilot chain is led down a ladder of values of σ and back up. Its annealed importance
weights (Neal 2001) bound the density at each step from below, relative to every step before it.
Chains start at the ends of what those bounds cannot rule out, and at its peak.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import biject_to

from bayeslasso_jax.designs import projected
from bayeslasso_jax.posterior.density.noise import NoisePrior
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import systems
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler, GibbsState
from bayeslasso_jax.posterior.gibbs.strategies import Strategy
from bayeslasso_jax.posterior.gibbs.update import Scales
from bayeslasso_jax.posterior.sampling.chain import Start

_STEPS, _SETTLING = 96, 12
"""Values of σ on the ladder, and sweeps at either end before the pilot chain sets off."""
_PILOT_SWEEPS = 200
_ROWS_OF_THE_BULK = 256
_LEAST_SIGMA = 1e-4
"""Where X can fit y exactly, the ladder ends at this share of the sd of y."""
# In nats below the highest density: a mode that matters, a place to start, and a gap between modes.
_MATTERS, _WORTH_A_START, _VALLEY = 4, 6, 8


class Survey(NamedTuple):
    """What the pilot chain found, from the largest σ to the smallest."""

    log_sigma: Array
    deficit: Array
    """A lower bound on how far the log-density is below its highest."""

    def modes(self) -> list[tuple[float, float, float]]:
        """The lower end, the peak and the upper end in σ of each mode that may matter."""
        log_sigma, deficit = np.asarray(self.log_sigma), np.asarray(self.deficit)
        ends = np.exp(np.r_[np.inf, log_sigma, -np.inf])
        edges = np.flatnonzero(np.diff(np.r_[False, deficit < _VALLEY, False])).reshape(-1, 2)
        found = []
        for first, stop in edges:
            if (least := deficit[first:stop].min()) < _MATTERS:
                peak = np.exp(np.median(log_sigma[first:stop][deficit[first:stop] < least + 1]))
                found.append((ends[stop + 1], peak, ends[first]))
        return found


def choose_starts(
    target: Target, strategy: Strategy, default_scale: bool, keys: Array, ranks: Array
) -> tuple[Start, Survey | None]:
    """A start for each key and rank. Rank 0 is the likeliest to be in the main mode."""
    prior = target.prior
    may_conflict = target.noise.known is None and not prior.noise_scaled
    if may_conflict and target.family.is_least_squares and not prior.follows_noise:
        return _survey(target, strategy, jax.random.fold_in(keys[0], 3), ranks)
    starts = jax.vmap(neutral_start, (None, 0))(target, keys)
    if prior.learns_scale and target.loss is not None and not target.is_sparse:
        further = starts.log_scale + (ranks % 2 == 0) * _stretch_past_outliers(target)
        allowed = jnp.isfinite(jax.vmap(prior.log_hyperprior)(further))
        starts = starts._replace(log_scale=jnp.where(allowed, further, starts.log_scale))
    # A default scale follows the data. A heavy tail or a hyperprior of the user's may not.
    flexible = prior.learns_scale or prior.local_scale() is not None or may_conflict
    if flexible and not default_scale:

        def alternate(start: Start, rank: Array) -> Start:
            pick = rank % 2 == 0
            return jax.tree.map(lambda a, b: jnp.where(pick, a, b), _widen(target, start), start)

        starts = jax.vmap(alternate)(starts, ranks)
    return starts, None


def _stretch_past_outliers(target: Target) -> Array:
    """The log of how much wider than its bulk a few rows make a column, or 0 if that is little.

    A likelihood that is flat on one side can ignore those rows. The bulk's effect is then a second
    mode, at a scale that much larger.
    """
    counted = (target.row_weights() * jnp.ones(len(target.Z)) > 0)[:, None]
    bulk = jnp.where(counted, target.Z, jnp.nan)[:: len(target.Z) // _ROWS_OF_THE_BULK + 1]
    low, high = jnp.nanquantile(bulk, jnp.array([0.1, 0.9]), axis=0)
    whole = jnp.sqrt(jnp.mean(target.Z**2, 0, where=counted))
    ratio = jnp.max(jnp.where(high - low > 1e-6 * whole, whole / (high - low), 0))
    return jnp.where(ratio > 5, jnp.log(3 * ratio), 0)


def after_gibbs(target: Target, strategy: Strategy, key: Array, start: Start) -> Start:
    """Where a short Gibbs chain ends."""
    sampler = GibbsSampler.build(target, strategy, _PILOT_SWEEPS)

    def sweep(k: Array, state: GibbsState) -> GibbsState:
        return sampler.sweep(state, sampler.draw_randoms(jax.random.fold_in(key, k + 4)), k)

    state = lax.fori_loop(0, _PILOT_SWEEPS, sweep, sampler.start(key, start))
    (log_scale, log_sigma, _), latent = state.scales, sampler.report(state).latent
    return Start(log_scale, log_sigma, state.variances, state.theta, latent)


def _total_squares(target: Target) -> Array:
    if target.family.is_location:
        return target.y_squares
    return target.n * target.family.latent_variance


def _scale_of_the_data(target: Target, log_sigma: Array) -> Array:
    """The log of the scale at which X explains about half of the variance."""
    signal = jnp.maximum(_total_squares(target) / 4, jnp.exp(2 * log_sigma))
    size = jnp.where(target.x_squares > 0, target.x_squares, 1)
    return 0.5 * jnp.log(signal / size) - target.prior.noise_scaled * log_sigma


def neutral_start(target: Target, key: Array) -> Start:
    """No effects, and scales scattered about where X explains half of the variance."""
    prior, noise, n, p = target.prior, target.noise, target.n, target.Z.shape[1]
    shape, rate = noise.parameters()
    jitter = jax.random.normal(key, (2,))
    variance = (_total_squares(target) / 2 + 2 * rate) / (n + 2 * shape)
    log_sigma = 0.5 * jnp.log(variance) + 0.3 * jitter[0]
    if noise.known is not None:
        log_sigma = 0.5 * jnp.log(noise.known)
    if not prior.learns_scale:
        return Start(jnp.log(prior.scale), log_sigma, jnp.ones(p))
    # The hyperprior may rule the guess out, so weigh it against a spread of other values.
    guess = _scale_of_the_data(target, log_sigma)
    inside = jnp.log(biject_to(prior.scale.support)(jnp.zeros(())))
    options = jnp.append(guess + jnp.linspace(-30, 30, 241) + 0.1 * jitter[1], inside)
    merit = prior.log_hyperprior(options) - 0.5 * (options - guess - 0.5 * jitter[1]) ** 2
    best = jnp.argmax(jnp.where(jnp.isnan(merit), -jnp.inf, merit))
    return Start(options[best], log_sigma, jnp.ones(p))


def _widen(target: Target, start: Start) -> Start:
    """A start whose prior is wide enough for any one column to explain y."""
    prior, log_scale = target.prior, start.log_scale
    if prior.learns_scale:
        guess = _scale_of_the_data(target, start.log_sigma)
        allowed = jnp.isfinite(prior.log_hyperprior(guess))
        log_scale = jnp.where(allowed & (guess > log_scale), guess, log_scale)
    squares = (
        projected.column_squares(target.Z) * Scales(log_scale, start.log_sigma).absolute(prior) ** 2
    )
    variances = jnp.where(squares > 0, jnp.maximum(_total_squares(target) / squares, 1), 1)
    return start._replace(log_scale=log_scale, variances=variances)


def _is_summit(height: Array) -> Array:
    """Which steps are near the top of a clear climb, or come before any clear fall."""
    steps = jnp.arange(len(height))
    since = lax.cummax(jnp.where(steps >= steps[:, None], height, -jnp.inf), axis=1)
    climbed = (height - height[:, None] > _WORTH_A_START) | (steps[:, None] == 0)
    return jnp.any(climbed & (steps >= steps[:, None]) & (since - height < _WORTH_A_START), 0)


def _survey(target: Target, strategy: Strategy, key: Array, ranks: Array) -> tuple[Start, Survey]:
    noise, dof = target.noise, target.dof
    shape, rate = noise.parameters()
    # Told that σ is known, the sampler leaves it wherever the ladder puts it.
    sampler = GibbsSampler.build(target._replace(noise=NoisePrior(known=jnp.ones(()))), strategy, 0)
    system = sampler.system

    def likeliest(squares: Array) -> Array:
        return 0.5 * jnp.log((squares + 2 * rate) / (dof + 2 * shape))

    def gain(squares: Array, old: Array, new: Array) -> Array:
        """The change in the log joint as log σ moves, given the residual sum of squares."""
        worse = (squares / 2 + rate) * jnp.exp(-2 * old) * jnp.expm1(2 * (old - new))
        taper = noise.log_taper(new) - noise.log_taper(old)
        return (dof + 2 * shape) * (old - new) - worse + taper

    least = jnp.where(system.floor > 0, system.floor, _LEAST_SIGMA**2 * target.y_squares)
    ladder = jnp.linspace(likeliest(target.y_squares) + 0.2, likeliest(least) - 0.2, _STEPS)
    first = neutral_start(target, key)._replace(log_sigma=ladder[0])

    def climb(state: GibbsState, squares: Array, new: Array) -> Array:
        """The log of the weight for a step. It varies far less with θ integrated out."""
        old = state.scales.log_sigma
        if strategy.form is None:
            return gain(squares, old, new)
        spread = state.scales.over_sigma(target.prior) * jnp.sqrt(state.variances)
        form = strategy.form(system, spread)
        factors = lax.map(form.factorise, jnp.exp(jnp.array([0, old - new])))
        worse = jnp.diff(factors.half_logdet + factors.misfit * jnp.exp(-2 * new) / 2)[0]
        return gain(system.floor + factors.misfit[0], old, new) - worse

    def sweep(state: GibbsState, step: tuple[Array, ...]) -> tuple[GibbsState, tuple]:
        log_sigma, following, key = step
        state = state._replace(scales=state.scales._replace(log_sigma=log_sigma))
        state = sampler.sweep(state, sampler.draw_randoms(key), jnp.int32(0))
        residual = system.y - systems.fitted(system, state.theta)
        squares = system.floor + residual @ residual
        visit = Start(
            *state.scales[:2], state.variances, state.theta, None, state.scales.log_groups
        )
        return state, (visit, squares, climb(state, squares, following))

    def travel(leg: tuple[Start, Array, Array]) -> tuple[Start, Array]:
        """The states along one pass of the ladder, and the log-density that they estimate."""
        start, route, key = leg
        padded = jnp.pad(route, (_SETTLING, 1), "edge")
        steps = padded[:-1], padded[1:], jax.random.split(key, _SETTLING + _STEPS)
        record = lax.scan(sweep, sampler.start(key, start), steps)[1]
        visits, squares, climbs = jax.tree.map(lambda x: x[_SETTLING:], record)
        height = jnp.cumsum(climbs) - climbs
        # With many rows a mode is narrower than a step, so each step is judged at its best.
        borders = jnp.convolve(jnp.pad(route, 1, "edge"), jnp.full(2, 0.5), "valid")
        low, high = jnp.minimum(borders[:-1], borders[1:]), jnp.maximum(borders[:-1], borders[1:])
        peak = jnp.clip(likeliest(squares), low, high)
        return visits, height + gain(squares, route, peak)

    ends = jax.tree.map(lambda *starts: jnp.stack(starts), first, _widen(target, first))

    def round_trip(ladder: Array, keys: Array) -> tuple[Array, tuple]:
        """Also space the next ladder: closely where the two passes disagree about the slope."""
        visits, heights = lax.map(travel, (ends, jnp.stack([ladder, ladder[::-1]]), keys))
        doubt = jnp.sqrt(jnp.abs(jnp.nan_to_num(jnp.diff(heights[0] - heights[1, ::-1]))))
        doubt = jnp.convolve(doubt, jnp.ones(3), "same")
        effort = jnp.cumsum(jnp.pad(doubt + 0.3 * jnp.mean(doubt) + 1e-6, (1, 0)))
        closer = jnp.interp(jnp.linspace(0, effort[-1], _STEPS), effort, ladder)
        return closer, (ladder, visits, heights)

    trips = lax.scan(round_trip, ladder, jax.random.split(key, (2, 2)))[1]
    ladder, visits, (down, up) = jax.tree.map(lambda x: x[-1], trips)

    def behind(height: Array) -> Array:
        """How far each step is below the highest that the pass went on to reach."""
        return lax.cummax(height, reverse=True) - height

    deficit = jnp.fmax(behind(down), behind(up)[::-1])
    # Judging a narrow mode from half a step away can misjudge it, and its rival, by this much.
    deficit = jnp.maximum(deficit - dof * jnp.asarray(jnp.gradient(ladder)) ** 2 / 2, 0)
    if strategy.form is None and target.prior.local_scale() is None:
        # Where X can fit y, these weights are too noisy to rule out the plateau at small σ.
        deficit = jnp.where((system.floor > 0) | _is_summit(down), deficit, jnp.inf)
    kept = deficit < jnp.nanmin(deficit) + _WORTH_A_START
    # The way up is the better guide: a fit fades more readily than one is found.
    peak = jnp.argmax(jnp.where(kept[::-1], up, -jnp.inf))
    passes = jnp.array([1, 0, 1, 1])[ranks % 4]
    steps = jnp.array([peak, jnp.argmax(kept), jnp.argmax(kept[::-1]), peak])[ranks % 4]
    return jax.tree.map(lambda x: x[passes, steps], visits), Survey(ladder, deficit)
