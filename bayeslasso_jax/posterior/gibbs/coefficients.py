"""The updates of θ and γ, and of the latent variables that make them Gaussian."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.designs import projected
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.conjugate_gradients import conjugate_gradients
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import groups, moves, scales, systems
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import Factor, Form, System
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update

_PERSISTENT_MOVES = 2
_ERROR = 1e-3
"""Of an iterative draw, in posterior standard deviations along any direction."""


class Augment(Update):
    """Draw the precisions that make the outcome Gaussian, and set up that regression."""

    is_prelude = True

    strategy: Any

    def needs(self, target: Target) -> Needs:
        return Needs(key=True)

    def step(self, sweep: Sweep, own: None, randoms: Randoms) -> tuple[Sweep, None]:
        target = sweep.target
        eta = target.with_offset(target.Z @ sweep.theta + target.basis @ sweep.gamma)
        given = {} if target.weights is None else {"weights": target.weights}
        precision, outcome = target.family.augment(
            randoms.key, target.y, eta, sweep.scales.sigma, **given
        )
        root = jnp.sqrt(precision * (target.row_weights() > 0))
        outcome = outcome if target.offset is None else outcome - target.offset
        Z, basis, y = (
            projected.weigh_rows(target.Z, root),
            root[:, None] * target.basis,
            root * outcome,
        )
        lower = linalg.cholesky(linalg.gram(basis))
        across = linalg.solve_lower(lower, basis.T)
        x_overlap, y_overlap = across @ Z, across @ y
        system = System(
            projected.subtract(Z, across.T, x_overlap), y - y_overlap @ across, jnp.zeros(())
        )

        def gamma_given(theta: Array, noise: Array) -> Array:
            return linalg.solve_upper(lower, y_overlap - x_overlap @ theta + noise)

        return sweep._replace(
            system=self.strategy.precompute(system), gamma_given=gamma_given
        ), None


class Collapsed(NamedTuple):
    """A factorisation, and the factor by which the spreads have grown since ``form`` was made."""

    form: Form
    factor: Factor
    stretch: Array


class Block(Update):
    """Update the scale and σ with θ integrated out, then draw all of θ at once.

    The local variances are held fixed in units of the scale. Its state is the scale's step size.
    """

    form: type[Form] = static()

    persistent: bool = static(default=False)
    """More moves, of mixed sizes, for a scale whose posterior has both narrow and wide parts."""

    def _most_moves(self, target: Target) -> int:
        most = max(self.form.most_moves, _PERSISTENT_MOVES * self.persistent)
        return most * scales.can_collapse(target)

    def needs(self, target: Target) -> list[Needs]:
        # One set of variates goes to the current point, and one to σ.
        own = Needs(self.form.normals(target), moves=self._most_moves(target) + 2)
        return [own] if target.prior.groups is None else [own, groups.collapsed_needs(target)]

    def start(self, target: Target) -> Array:
        return moves.first_step()

    def _moves_now(self, target: Target, step: Array, iteration: Array) -> Array:
        """Each move costs a factorisation, which matters less the dearer the matrix was to form.

        The tuned step shows how much wider the scale's posterior is than its law given θ. If not by
        much, the update given θ does most of the work, and every fourth sweep is enough. Under
        about 32 columns a factorisation is too cheap to be worth saving.
        """
        if self.persistent:
            return jnp.int32(self._most_moves(target))
        p = target.columns.true
        count = jnp.minimum(jnp.maximum(jnp.round(p / target.n / 4), 1), self._most_moves(target))
        narrow = (step**2 * p < 25) & (p >= 32) & target.prior.learns_scale
        return jnp.where(narrow & (iteration % 4 > 0), 0, count.astype(jnp.int32))

    def step(
        self, sweep: Sweep, own: Array, randoms: list[Randoms], extra: Array | None = None
    ) -> tuple[Sweep, Array]:
        sweep, collapsed, own = self.move_scales(sweep, own, randoms, extra)
        return self.draw(sweep, collapsed, randoms), own

    def move_scales(
        self, sweep: Sweep, own: Array, randoms: list[Randoms], extra: Array | None = None
    ) -> tuple[Sweep, Collapsed, Array]:
        """θ is out of date until ``draw`` has followed. ``extra`` is as for a ``Form``."""
        target, system, variates = sweep.target, sweep.system, randoms[0].moves
        form_at = functools.partial(self.form, system, extra=extra)
        if target.prior.groups is None:
            form = form_at(sweep.spread())
        else:
            sweep, form = groups.move_collapsed(sweep, form_at, randoms[1])
        count = self._moves_now(target, own, sweep.iteration)
        steps = own * 4 ** (0.5 - 2 * variates.coin % 1) if self.persistent else own
        steps = jnp.broadcast_to(steps, variates.coin.shape)
        now, factor, stretch, taken = scales.collapse(
            target, form, sweep.scales, steps, variates, count
        )
        now = scales.draw_collapsed_sigma(
            target, now, system.floor + factor.misfit, variates.at(-1)
        )
        own = moves.adapt(own, taken / jnp.maximum(count, 1), sweep.adaptation_rate * (count > 0))
        sweep = sweep._replace(scales=now, failed=sweep.failed | ~factor.sound)
        return sweep, Collapsed(form, factor, stretch), own

    def draw(self, sweep: Sweep, collapsed: Collapsed, randoms: list[Randoms]) -> Sweep:
        form, factor, stretch = collapsed
        theta = form.draw(factor, stretch, sweep.scales.sigma, randoms[0].normals)
        theta = sweep.target.masked(theta, 0)
        residual = sweep.system.y - systems.fitted(sweep.system, theta)
        return sweep._replace(theta=theta, residual=residual)


class Coordinates(Update):
    """Draw each θⱼ in turn, given the rest."""

    def needs(self, target: Target) -> Needs:
        return Needs((target.columns,))

    def step(
        self, sweep: Sweep, own: None, randoms: Randoms, extra: Array | None = None
    ) -> tuple[Sweep, None]:
        system = sweep.system
        spread = sweep.spread() if extra is None else jnp.sqrt(sweep.spread() ** 2 + extra)
        residual = system.y - systems.fitted(system, sweep.theta)
        theta, residual = systems.coordinate_sweep(
            system, spread, sweep.scales.sigma, sweep.theta, residual, randoms.normals[0]
        )
        return sweep._replace(theta=sweep.target.masked(theta, 0), residual=residual), None


class ByConjugateGradients(Update):
    """Draw all of θ as the ridge estimate from perturbed data (Nishimura and Suchard 2023).

    In units of the spreads the matrix is at least I, so the residual bounds the error.
    """

    def needs(self, target: Target) -> Needs:
        return Needs((target.columns, target.rows))

    def step(
        self, sweep: Sweep, own: None, randoms: Randoms, extra: Array | None = None
    ) -> tuple[Sweep, None]:
        system, sigma, (by_column, by_row) = sweep.system, sweep.scales.sigma, randoms.normals
        spread = sweep.spread() if extra is None else jnp.sqrt(sweep.spread() ** 2 + extra)
        own_part = spread**2 * systems.column_squares(system, len(spread))

        def excess(vector: Array) -> Array:
            return spread * systems.gram_times(system, spread * vector) - own_part * vector

        left = (system.y - system.Z @ sweep.theta) / sigma + by_row
        rhs = sweep.target.masked(
            spread * (left @ system.Z) + by_column - sweep.theta / (sigma * spread), 0
        )
        tolerance = _ERROR / jnp.sqrt(1 + jnp.max(own_part))
        change, solved = conjugate_gradients(lambda v: v / (1 + own_part), excess, rhs, tolerance)
        theta = sweep.theta + sigma * spread * change
        residual = system.y - system.Z @ theta
        return sweep._replace(theta=theta, residual=residual, failed=sweep.failed | ~solved), None


class Unshrunk(Update):
    """Draw γ given θ."""

    def needs(self, target: Target) -> Needs:
        return Needs((Length(target.basis.shape[1], target.basis.shape[1]),))

    def step(self, sweep: Sweep, own: None, randoms: Randoms) -> tuple[Sweep, None]:
        gamma = sweep.gamma_given(sweep.theta, sweep.scales.sigma * randoms.normals[0])
        return sweep._replace(gamma=gamma), None


class LocalVariances(Update):
    """Draw the variances that make the prior Gaussian."""

    def needs(self, target: Target) -> Needs:
        prior = target.prior
        return Needs((target.columns,) * prior.normals, (target.columns,) * prior.uniforms)

    def step(self, sweep: Sweep, own: None, randoms: Randoms) -> tuple[Sweep, None]:
        target = sweep.target
        u = sweep.theta / sweep.scales.absolute(target.prior)
        variances = target.masked(self.draw(target, u, sweep.variances, randoms), 1)
        failed = sweep.failed | ~jnp.isfinite(jnp.sum(variances))
        variances = jnp.maximum(variances, jnp.finfo(u.dtype).tiny ** 0.5)
        return sweep._replace(variances=variances, failed=failed), None

    def draw(self, target: Target, u: Array, previous: Array, randoms: Randoms) -> Array:
        normal, uniform = (jnp.reshape(jnp.array(rows), (-1, len(u))) for rows in randoms[:2])
        return target.prior.draw_variances(u, previous, normal, uniform)
