"""The scale-mixture Gibbs sampler.

One sweep:

1. For a binomial outcome, draw the Pólya-Gamma precisions that make it Gaussian.
2. Holding the local variances fixed in units of the global scale, update that scale and σ with θ
   integrated out, then draw θ as a block. The coordinate strategy draws each θⱼ in turn instead.
3. Update σ and the scale given θ. Interweaving the two views helps wherever either is slow.
4. Draw the local variances.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import moves, scales, systems
from bayeslasso_jax.posterior.gibbs.moves import Dice
from bayeslasso_jax.posterior.gibbs.scales import Scales
from bayeslasso_jax.posterior.gibbs.systems import System
from bayeslasso_jax.posterior.sampling.chain import Draw, Start

_SCALAR_MOVES = 5
_STRETCHES = 10


class GibbsState(NamedTuple):
    theta: Array
    gamma: Array
    variances: Array
    scales: Scales
    collapsed_step: Array
    stretch_step: Array
    failed: Array


class Randoms(NamedTuple):
    theta: Array
    gamma: Array
    local_normal: Array
    local_uniform: Array
    dice: Dice
    collapsed_dice: Dice
    stretch_dice: Dice
    key: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GibbsSampler:
    """For a Gaussian outcome the system is built once, and a sweep never sees the n rows again."""

    target: Target
    system: System | None
    num_warmup: Array
    n: int = dataclasses.field(metadata={"static": True})
    strategy: str = dataclasses.field(metadata={"static": True})

    @classmethod
    def build(cls, target: Target, strategy: str, num_warmup: Any) -> "GibbsSampler":
        n, system = len(target.y), None
        if target.family.quadratic:
            system = systems.precompute(systems.compress(target.Z, target.y), strategy)
            target = target._replace(Z=target.Z[:0], basis=target.basis[:0], y=target.y[:0])
        return cls(target, system, jnp.asarray(num_warmup), n, strategy)

    @property
    def collapsed_moves(self) -> int:
        """Each costs a factorisation, which matters less the dearer the matrix was to form."""
        if self.strategy == "coordinate" or not scales.can_collapse(self.target):
            return 0
        p = self.target.Z.shape[1]
        return min(max(round(p / self.n / 4), 1), 4) if self.strategy == "kernel" else 1

    @property
    def stretches(self) -> bool:
        """Whether the scale needs ``_stretch``, for want of a collapsed update that frees it."""
        pinned = self.strategy == "coordinate" or self.system is None
        return self.target.prior.learns_scale and pinned

    def _collapsed_moves_now(self, step: Array, iteration: Array) -> Array:
        """The tuned step shows how much wider the scale's posterior is than its law given θ.

        If not by much, the update given θ does most of the work, and every fourth sweep is enough.
        Under about 32 columns a factorisation is too cheap to be worth saving.
        """
        p = self.target.Z.shape[1]
        narrow = (step**2 * p < 25) & (p >= 32 and self.target.prior.learns_scale)
        return jnp.where(narrow & (iteration % 4 > 0), 0, self.collapsed_moves)

    def start(self, key: Array, start: Start) -> GibbsState:
        p, q = self.target.Z.shape[1], self.target.basis.shape[1]
        theta = jnp.zeros(p) if start.theta is None else start.theta
        now, step = Scales(start.log_scale, start.log_sigma), jnp.full((), 0.3, theta.dtype)
        return GibbsState(theta, jnp.zeros(q), start.variances, now, step, step, jnp.bool_(False))

    def roll(self, key: Array) -> Randoms:
        prior, p, q = self.target.prior, self.target.Z.shape[1], self.target.basis.shape[1]
        rows = self.n if self.system is None else len(self.system.y)
        # The collapsed update spends its first die on the current point.
        kinds = [_SCALAR_MOVES, self.collapsed_moves + 1, _STRETCHES * self.stretches]
        count = sum(kinds)
        normals = [p + rows * (self.strategy == "kernel"), q, prior.normals * p, count]
        uniforms = [prior.uniforms * p, count, count]
        eps = jnp.finfo(self.target.Z.dtype).eps
        # One call to the generator, moved to the midpoints of its grid to exclude 0 and 1.
        numbers = jax.random.uniform(key, (sum(normals) + sum(uniforms),)) + eps / 2
        gaussian = math.sqrt(2) * lax.erf_inv(2 * numbers[: sum(normals)] - 1)
        theta, gamma, local_normal, normal = lax.split(gaussian, normals)
        local_uniform, coin, uniform = lax.split(numbers[sum(normals) :], uniforms)
        parts = (lax.split(part, kinds) for part in (normal, coin, jnp.log(uniform)))
        dice, collapsed_dice, stretch_dice = map(Dice, *parts)
        return Randoms(
            theta,
            gamma,
            local_normal.reshape(-1, p),
            local_uniform.reshape(-1, p),
            dice,
            collapsed_dice,
            stretch_dice,
            jax.random.fold_in(key, 1),
        )

    def sweep(self, state: GibbsState, randoms: Randoms, iteration: Array) -> GibbsState:
        target, prior = self.target, self.target.prior
        dof = self.n - target.basis.shape[1]
        dice = [randoms.dice.at(k) for k in range(_SCALAR_MOVES)]
        rate = jnp.where(iteration < self.num_warmup, 2 * lax.rsqrt(iteration + 4.0), 0)
        system, draw_gamma = self._condition(state, randoms)

        spread = state.scales.over_sigma(prior) * jnp.sqrt(state.variances)
        if self.strategy == "coordinate":
            residual = system.y - systems.fitted(system, state.theta)
            theta, residual = systems.coordinate_sweep(
                system, spread, state.scales.sigma, state.theta, residual, randoms.theta
            )
            now, sound = state.scales, jnp.bool_(True)
        else:
            form = systems.FORMS[self.strategy](system, spread)
            count = self._collapsed_moves_now(state.collapsed_step, iteration)
            now, factor, stretch, taken = scales.collapse(
                target, form, dof, state.scales, state.collapsed_step, randoms.collapsed_dice, count
            )
            now = scales.draw_collapsed_sigma(
                target, dof, now, system.floor + factor.misfit, dice[0]
            )
            theta, sound = form.draw(factor, stretch, now.sigma, randoms.theta), factor.sound
            residual = system.y - systems.fitted(system, theta)
            step = moves.adapt(
                state.collapsed_step, taken / jnp.maximum(count, 1), rate * (count > 0)
            )
            state = state._replace(collapsed_step=step)

        if target.noise.known is None and (self.strategy == "coordinate" or not prior.noise_scaled):
            squares = system.floor + residual @ residual
            now = scales.draw_sigma(target, dof, now, squares, theta, state.variances, dice[1:3])
        gamma = draw_gamma(theta, now.sigma)

        if self.stretches:
            theta, gamma, now, accepted = self._stretch(
                theta, gamma, now, system.y - residual, state.stretch_step, randoms.stretch_dice
            )
            state = state._replace(stretch_step=moves.adapt(state.stretch_step, accepted, rate))
        if prior.learns_scale:
            cautious = dice[4] if self.strategy == "coordinate" else None
            now = scales.draw_scale(prior, now, theta, state.variances, dice[3], cautious)

        u = theta / now.absolute(prior)
        variances = prior.draw_variances(
            u, state.variances, randoms.local_normal, randoms.local_uniform
        )
        limits = jnp.finfo(theta.dtype)
        # Below this, the posterior is narrower than the spacing of the numbers that describe it.
        sound &= now.sigma**2 > (20 * limits.eps) ** 2 * target.y_squares
        return state._replace(
            theta=theta,
            gamma=gamma,
            variances=jnp.maximum(variances, limits.tiny**0.5),
            scales=now,
            failed=state.failed | ~(sound & jnp.isfinite(jnp.sum(variances))),
        )

    def _condition(self, state: GibbsState, randoms: Randoms) -> tuple[System, Any]:
        """The regression for θ with γ integrated out, and a function to draw γ given θ and σ."""
        if self.system is not None:
            return self.system, lambda theta, sigma: sigma * randoms.gamma
        target = self.target
        eta = target.Z @ state.theta + target.basis @ state.gamma
        precision, outcome = target.family.augment(randoms.key, target.y, eta)
        root = jnp.sqrt(precision)[:, None]
        Z, basis, y = root * target.Z, root * target.basis, root[:, 0] * outcome
        lower = linalg.cholesky(linalg.gram(basis))
        across = linalg.solve_lower(lower, basis.T)
        x_overlap, y_overlap = across @ Z, across @ y
        system = System(Z - across.T @ x_overlap, y - y_overlap @ across, jnp.zeros(()))

        def draw_gamma(theta: Array, sigma: Array) -> Array:
            return linalg.solve_upper(lower, y_overlap - x_overlap @ theta + randoms.gamma)

        return systems.precompute(system, self.strategy), draw_gamma

    def _stretch(
        self, theta: Array, gamma: Array, now: Scales, fit: Array, step: Array, dice: Dice
    ) -> tuple[Array, Array, Scales, Array]:
        """Multiply θ and the scale by one factor, judged by the likelihood with nothing augmented.

        On separable classes this is the direction in which the augmented chain barely moves.
        """
        target, system = self.target, self.system
        if system is None:
            y, eta, carried = target.y, target.Z @ theta + target.basis @ gamma, len(gamma)
        else:
            y, eta, carried = system.y, fit, 0

        def log_density(shift: Array) -> Array:
            worse = target.family.loss(y, jnp.exp(shift) * eta) - target.family.loss(y, eta)
            gain = scales.hyperprior_ratio(target.prior, now, shift) + carried * shift
            return gain - jnp.sum(worse) / now.sigma**2

        # A long tuned step shows that the data hardly bound the factor, and many steps then pay.
        count = jnp.where(step > 0.5, _STRETCHES, 1)
        shift, accepted = moves.random_walks(dice, count, step, log_density)
        gamma = gamma * jnp.exp(shift) if carried else gamma
        return theta * jnp.exp(shift), gamma, now.shifted(shift, 0), accepted

    def report(self, state: GibbsState) -> Draw:
        scale, local = jnp.exp(state.scales.log_scale), jnp.sqrt(state.variances)
        return Draw(state.theta, state.gamma, state.scales.sigma, scale, local, jnp.bool_(False))

    def failed(self, state: GibbsState) -> Array:
        return state.failed
