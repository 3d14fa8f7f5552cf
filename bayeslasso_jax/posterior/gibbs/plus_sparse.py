"""The sweep of ``LaplacePlusSparse``: θ is a background, plus the effects of a few columns.

Given the effects, the background is a Laplace regression on what they leave of y, and gets that
prior's updates. The effects are drawn in one of two ways. With p > n the background can fit any y
and would pin them, so it is integrated out. Otherwise they are drawn given the background, and each
θⱼ is also split anew between the two, which is the better move wherever the data pin θⱼ.
"""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to

from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import select
from bayeslasso_jax.posterior.density.noise import NoisePrior
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import corrected_effects, groups, indicators, scales, systems
from bayeslasso_jax.posterior.gibbs.coefficients import Block, Collapsed, Unshrunk
from bayeslasso_jax.posterior.gibbs.corrected import Corrected
from bayeslasso_jax.posterior.gibbs.indicators import Effects
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.spike_and_slab import (
    SLAB_MOVES,
    Tally,
    draw_effects,
    proposal,
    slab_shift,
)
from bayeslasso_jax.posterior.gibbs.systems import KernelForm, System
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update, split_prelude
from bayeslasso_jax.priors.hyperpriors import log_density_of_log


class Parts(NamedTuple):
    """The two terms of θ, and the log of the slab's sd over σ."""

    background: Array
    effects: Array
    included: Array
    log_slab: Array

    @property
    def size(self) -> Array:
        return jnp.sum(self.included).astype(self.effects.dtype)

    def squares(self) -> Array:
        """Of the effects, in units of the slab's sd over σ."""
        return jnp.sum((self.effects * jnp.exp(-self.log_slab)) ** 2)

    def variances(self) -> Array:
        """The prior variance of each effect, over σ²."""
        return jnp.where(self.included, jnp.exp(2 * self.log_slab), 0)


class _NoiseGivenEffects(NamedTuple):
    """Stands in for the ``NoisePrior`` while the effects are held, since they too bear on σ.

    A learned slab keeps its sd in the units of y as σ moves, so only its hyperprior resists.
    """

    noise: NoisePrior
    prior: Any
    parts: Parts
    log_sigma: Array

    @property
    def known(self) -> Array | None:
        return self.noise.known

    def parameters(self) -> tuple[Any, Any]:
        shape, rate = self.noise.parameters()
        if self.prior.learns_slab:
            return shape, rate
        return shape + self.parts.size / 2, rate + self.parts.squares() / 2

    def log_slab(self, log_sigma: Array) -> Array:
        return self.parts.log_slab + self.prior.learns_slab * (self.log_sigma - log_sigma)

    def log_taper(self, log_sigma: Array) -> Any:
        slab = _log_hyperprior(self.prior, self.log_slab(log_sigma))
        return self.noise.log_taper(log_sigma) + slab


def _log_hyperprior(prior: Any, log_slab: Array) -> Any:
    return log_density_of_log(prior.slab_scale, log_slab) if prior.learns_slab else 0.0


def _to_background(whole: Sweep, parts: Parts, effects: Effects) -> Sweep:
    """The regression of what new effects leave of y. Only the kernel form may be used on it."""
    parts = parts._replace(effects=effects.values, included=effects.included)
    target, y = whole.target, whole.system.y - effects.fitted
    noise: Any = _NoiseGivenEffects(target.noise, target.prior, parts, whole.scales.log_sigma)
    return whole._replace(
        theta=parts.background,
        system=whole.system._replace(y=y, cross=None),
        target=target._replace(noise=noise, y=y),
        failed=whole.failed | ~effects.sound,
    )


def _from_background(whole: Sweep, part: Sweep) -> tuple[Sweep, Parts]:
    noise: Any = part.target.noise
    log_slab = noise.log_slab(part.scales.log_sigma)
    parts = noise.parts._replace(background=part.theta, log_slab=log_slab)
    theta = parts.background + parts.effects
    # A corrected update brings its own system.
    system = whole.system or part.system
    return part._replace(theta=theta, system=system, target=whole.target), parts


class _State(NamedTuple):
    parts: Parts
    tally: Tally
    inner: dict[str, Any]


class PlusSparseUpdate(Update):
    """``coefficients`` is the strategy's update of θ, and ``rest`` the background's other updates.

    ``stretch``, if there is one, multiplies both terms and both scales by one factor.
    """

    prelude: list[Update]
    coefficients: Any
    rest: list[Update]
    stretch: list[scales.Stretch]

    @abc.abstractmethod
    def draw_terms(
        self, whole: Sweep, parts: Parts, own: Any, randoms: Any
    ) -> tuple[Sweep, Effects, Any]:
        """The background's sweep with its residual, the effects, and the new ``own``."""

    def split(
        self, sweep: Sweep, parts: Parts, share: Array, randoms: Randoms
    ) -> tuple[Sweep, Parts]:
        return sweep, parts

    def needs(self, target: Target) -> Any:
        return {
            "prelude": [update.needs(target) for update in self.prelude],
            "coefficients": self.coefficients.needs(target),
            "rest": [update.needs(target) for update in self.rest],
            "stretch": [update.needs(target) for update in self.stretch],
            "unshrunk": Unshrunk().needs(target),
            "flips": indicators.needs(target, indicators.capacity(target)),
            "tally": Tally.needs(target),
            "slab": Needs(moves=SLAB_MOVES),
            "split": Needs(),
        }

    def start(self, target: Target) -> _State:
        prior: Any = target.prior
        slab, tally = prior.slab_scale, Tally.empty(target)
        if prior.learns_slab:
            # Wide enough for one effect to explain y, if the hyperprior allows.
            total = target.n
            if target.family.has_noise and target.noise.known is not None:
                total = jnp.maximum(total, target.y_squares / target.noise.known)
            guess = jnp.sqrt(total * prior.candidates / jnp.maximum(target.x_squares, 1e-30))
            allowed = jnp.isfinite(_log_hyperprior(prior, jnp.log(guess)))
            slab = jnp.where(allowed, guess, biject_to(slab.support)(jnp.zeros(())))
        zeros = jnp.zeros(target.columns.padded)
        inner = {
            "prelude": [update.start(target) for update in self.prelude],
            "coefficients": self.coefficients.start(target),
            "rest": [update.start(target) for update in self.rest],
            "stretch": [update.start(target) for update in self.stretch],
        }
        return _State(Parts(zeros, zeros, tally.included, jnp.log(slab)), tally, inner)

    def step(self, sweep: Sweep, own: _State, randoms: Any) -> tuple[Sweep, _State]:
        sweep, parts, prelude = self._begin(sweep, own, randoms["prelude"])
        part, effects, first = self.draw_terms(sweep, parts, own.inner["coefficients"], randoms)
        rest, stretch = list(own.inner["rest"]), list(own.inner["stretch"])
        for k, update in enumerate(self.rest):
            part, rest[k] = update.step(part, rest[k], randoms["rest"][k])
        sweep, parts = _from_background(sweep, part)
        sweep, _ = Unshrunk().step(sweep, None, randoms["unshrunk"])
        tally = own.tally.after(sweep, effects, randoms["tally"])
        sweep, parts = self.split(sweep, parts, tally.share, randoms["split"])
        for k, move in enumerate(self.stretch):
            sweep, parts, stretch[k] = _stretch(
                move, sweep, parts, stretch[k], randoms["stretch"][k]
            )
        inner = {"prelude": prelude, "coefficients": first, "rest": rest, "stretch": stretch}
        return sweep, _State(_move_slab(sweep, parts, randoms["slab"]), tally, inner)

    def _begin(self, sweep: Sweep, own: _State, randoms: Any) -> tuple[Sweep, Parts, list]:
        """The prelude may move σ, on which the effects bear."""
        target, states = sweep.target, list(own.inner["prelude"])
        noise: Any = _NoiseGivenEffects(
            target.noise, target.prior, own.parts, sweep.scales.log_sigma
        )
        sweep = sweep._replace(target=target._replace(noise=noise))
        for k, update in enumerate(self.prelude):
            sweep, states[k] = update.step(sweep, states[k], randoms[k])
        parts = own.parts._replace(log_slab=noise.log_slab(sweep.scales.log_sigma))
        return sweep._replace(target=sweep.target._replace(noise=target.noise)), parts, states

    def report(self, own: _State) -> dict[str, Array]:
        slab = jnp.exp(own.parts.log_slab)
        latent = {"included": own.parts.included, "share": own.tally.share, "slab_scale": slab}
        for update, state in zip(self.prelude, own.inner["prelude"], strict=True):
            latent |= update.report(state)
        return latent

    def averages(self, own: _State) -> dict[str, Array]:
        return {"inclusion": own.tally.inclusion}


class BackgroundIntegrated(PlusSparseUpdate):
    """The background's n × n factorisation whitens the regression of the effects."""

    def draw_terms(
        self, whole: Sweep, parts: Parts, own: Any, randoms: Any
    ) -> tuple[Sweep, Effects, Any]:
        block, numbers, (Z, y, floor, *_) = self.coefficients, randoms["coefficients"], whole.system
        whole, (form, _, stretch), own = block.move_scales(whole, own, numbers, parts.variances())
        factor = form.without_extra(y).factorise(stretch)
        # A product with the inverse takes two thirds of the time of a triangular solve.
        white = linalg.solve_lower(factor.lower, jnp.eye(len(y))) @ Z
        system, cross = System(white, factor.whitened, floor), factor.whitened @ white
        sd = jnp.exp(parts.log_slab)
        effects = draw_effects(whole, system, cross, parts.included, sd, randoms["flips"])
        effects = effects._replace(
            fitted=factor.lower @ effects.fitted, sound=effects.sound & factor.sound
        )
        part = _to_background(whole, parts, effects)
        collapsed = Collapsed(form.without_extra(part.system.y), factor, stretch)
        return block.draw(part, collapsed, numbers), effects, own


class BackgroundGiven(PlusSparseUpdate):
    """The strategy draws θ as a whole, which is then divided between the two terms."""

    def needs(self, target: Target) -> Any:
        columns = (target.columns,)
        split = Needs(columns, columns, groups.summed_moves(target))
        return super().needs(target) | {"divide": Needs(columns), "split": split}

    def precompute(self, system: System, target: Target) -> System:
        return systems.with_products(system, target.Z)

    def draw_terms(
        self, whole: Sweep, parts: Parts, own: Any, randoms: Any
    ) -> tuple[Sweep, Effects, Any]:
        numbers, system = randoms["coefficients"], whole.system
        whole, own = self.coefficients.step(whole, own, numbers, parts.variances())
        parts = _divide(whole, parts, randoms["divide"].normals[0])
        left = system.y - systems.fitted(system, parts.background)
        cross, sd = systems.correlations(system, left, len(whole.theta)), jnp.exp(parts.log_slab)
        effects = draw_effects(whole, system, cross, parts.included, sd, randoms["flips"])
        part = _to_background(whole, parts, effects)
        return part._replace(residual=left - effects.fitted), effects, own

    def split(
        self, sweep: Sweep, parts: Parts, share: Array, randoms: Randoms
    ) -> tuple[Sweep, Parts]:
        """Draw each indicator given θⱼ and π, unless that makes too many, and divide θ anew."""
        theta, uniform, moved = sweep.theta, randoms.uniforms[0], sweep
        used = systems.column_squares(sweep.system, len(theta)) > 0
        if randoms.moves is not None:
            moved = groups.move_summed(sweep, share * used, parts.log_slab, randoms.moves)
        small = moved.spread() ** 2
        kept = small / (small + jnp.exp(2 * parts.log_slab))
        fit = 0.5 * (theta / sweep.scales.sigma) ** 2 * (1 - kept) / small
        odds = share / (1 - share) * jnp.sqrt(kept) * jnp.exp(fit)
        included = used & (uniform < odds * (1 - uniform))
        fits = jnp.sum(included) <= indicators.capacity(sweep.target).true
        if randoms.moves is not None:
            sweep = sweep._replace(scales=select(fits, moved.scales, sweep.scales))
        parts = parts._replace(included=jnp.where(fits, included, parts.included))
        return sweep, _divide(sweep, parts, randoms.normals[0])


class BackgroundCorrected(BackgroundGiven):
    """For a likelihood that is only approximately Gaussian."""

    def needs(self, target: Target) -> Any:
        return super().needs(target) | {"flips": corrected_effects.needs(target)}

    def draw_terms(
        self, whole: Sweep, parts: Parts, own: Any, randoms: Any
    ) -> tuple[Sweep, Effects, Any]:
        whole, own = self.coefficients.step(whole, own, randoms["coefficients"], parts.variances())
        parts = _divide(whole, parts, randoms["divide"].normals[0])
        old, propose = (parts.included, parts.effects), proposal(whole, jnp.exp(parts.log_slab))
        whole, effects = corrected_effects.update(
            whole, own.approximation, whole.spread(), old, propose, randoms["flips"]
        )
        parts = parts._replace(background=whole.theta - effects.values)
        return _to_background(whole, parts, effects), effects, own


def _divide(sweep: Sweep, parts: Parts, normal: Array) -> Parts:
    """Draw the two terms given their sum."""
    small, large = sweep.spread() ** 2, parts.variances()
    kept = small / (small + large)
    background = kept * sweep.theta + sweep.scales.sigma * jnp.sqrt(kept * large) * normal
    return parts._replace(background=background, effects=sweep.theta - background)


def _stretch(
    update: scales.Stretch, sweep: Sweep, parts: Parts, step: Array, randoms: Randoms
) -> tuple[Sweep, Parts, Array]:
    prior: Any = sweep.target.prior

    def surplus(shift: Array) -> Array:
        if prior.learns_slab:
            before = _log_hyperprior(prior, parts.log_slab)
            return _log_hyperprior(prior, parts.log_slab + shift) - before
        squares = parts.squares() / sweep.scales.sigma**2
        return parts.size * shift - 0.5 * squares * jnp.expm1(2 * shift)

    sweep, shift, step = update.move(sweep, step, randoms, surplus)
    background, effects = jnp.exp(shift) * parts.background, jnp.exp(shift) * parts.effects
    log_slab = parts.log_slab + prior.learns_slab * shift
    return sweep, Parts(background, effects, parts.included, log_slab), step


def _move_slab(sweep: Sweep, parts: Parts, randoms: Randoms) -> Parts:
    prior: Any = sweep.target.prior
    if not prior.learns_slab:
        return parts

    def ratio(shift: Array) -> Array:
        before = _log_hyperprior(prior, parts.log_slab)
        return _log_hyperprior(prior, parts.log_slab + shift) - before

    squares = parts.squares() / sweep.scales.sigma**2
    shift = slab_shift(parts.size, squares, ratio, randoms.moves)
    return parts._replace(log_slab=parts.log_slab + shift)


def arrange(standard: list[Update]) -> list[Update]:
    """An augmented sweep's stretch is judged by the whole likelihood, so it takes all of θ."""
    prelude, (coefficients, *rest) = split_prelude(standard)
    whole = bool(prelude) or isinstance(coefficients, Corrected)
    stretch = [update for update in rest if isinstance(update, scales.Stretch) and whole]
    rest = [update for update in rest if not isinstance(update, (Unshrunk, *map(type, stretch)))]
    kind: Any = BackgroundCorrected if isinstance(coefficients, Corrected) else BackgroundGiven
    if isinstance(coefficients, Block):
        coefficients = dataclasses.replace(coefficients, persistent=True)
        kind = BackgroundIntegrated if coefficients.form is KernelForm else kind
        # A background that the data hardly see has a scale that only a stretch moves far.
        if not whole and isinstance(rest[-2:][0], scales.ScaleGivenCoefficients):
            rest.insert(-2, scales.Stretch())
    return [kind(prelude, coefficients, rest, stretch)]
