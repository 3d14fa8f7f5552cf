"""The Gaussian regression that one Gibbs sweep works on, and three ways to draw θ from it.

Throughout, ``spread`` is the prior sd of each θⱼ over σ, and S = diag(spread).
"""

import abc
import copy
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.designs import projected
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import first_true, rows_at
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs.fixed_work import is_deferring

_PIECE = 512
_MOST_PRODUCTS = 4000


class System(NamedTuple):
    """A residual sum of squares, floor + ‖y − Zθ‖², with what a strategy precomputes from it.

    The coordinate strategy holds Z as blocks of columns, shape (blocks, columns, n).
    """

    Z: Any
    y: Array
    floor: Array
    gram: Array | None = None
    cross: Array | None = None
    products: Any = None
    """All of ZᵀZ, where ``gram`` is not that."""
    squares: Array | None = None
    """Its diagonal."""

    def scaled(self, factor: Array) -> "System":
        """With Z and y multiplied by ``factor``."""
        sums = (None if x is None else factor**2 * x for x in self[2:])
        return System(factor * self.Z, factor * self.y, *sums)  # type: ignore[arg-type]


class Factor(NamedTuple):
    """With θ integrated out, p(y | S, σ) ∝ σ⁻ᵈᵒᶠ exp(−half_logdet − ½(floor + misfit)/σ²)."""

    lower: Array
    whitened: Array
    half_logdet: Array
    misfit: Array
    sound: Array
    by_qr: Array

    @property
    def is_deferred(self) -> Array:
        """Whether it needs a QR that has been put off."""
        return jnp.any(~self.sound & ~self.by_qr)


def _by_cholesky(matrix: Array) -> tuple[Array, Array]:
    """The lower factor of I + matrix, and whether it is sound."""
    lower = linalg.cholesky(linalg.add_diagonal(matrix, 1.0))
    # A pivot is what is left of its diagonal entry, and carries that entry's rounding error.
    least = 200 * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix)
    return lower, jnp.all(jnp.diagonal(lower) ** 2 > least)


def _by_qr(root: Array, size: int) -> tuple[Array, Array]:
    """The same for matrix = rootᵀroot, with I on only the first ``size`` columns.

    The product is never formed, so this keeps twice as many digits, at several times the cost.
    """
    upper = linalg.qr_triangle(jnp.vstack([root, jnp.eye(size, root.shape[1])]))
    lower = upper.T * jnp.where(jnp.diagonal(upper) < 0, -1, 1)
    least = 50 * jnp.finfo(root.dtype).eps * jnp.linalg.norm(root[:, :size], axis=0)
    return lower, jnp.all(jnp.diagonal(lower)[:size] > least)


def _factor(lower: Array, whitened: Array, misfit: Array, sound: Array, by_qr: bool) -> Factor:
    half_logdet = jnp.sum(jnp.log(jnp.diagonal(lower)))
    return Factor(lower, whitened, half_logdet, misfit, sound, jnp.bool_(by_qr))


def _unless_sound(factor: Factor, again: Callable[[Factor], Factor]) -> Factor:
    """A loop that runs at most once, because under ``vmap`` a branch would always be taken."""
    if is_deferring():
        return factor
    return lax.while_loop(lambda factor: ~factor.sound & ~factor.by_qr, again, factor)


class Form(abc.ABC):
    """A way to integrate θ out, and then to draw it.

    The prior variance of θⱼ over σ² is (stretch · spreadⱼ)², plus ``extra`` for a few columns.
    """

    most_moves: ClassVar[int]
    """Of the scale, in one sweep."""

    def __init__(self, system: System, spread: Array, extra: Array | None = None) -> None:
        self.system, self.spread, self.extra = system, spread, extra

    def or_else(self, other: "Form", wanted: Array) -> "Form":
        """``other`` if it is ``wanted``. The two differ only in their spreads."""
        form = copy.copy(self)
        for name in vars(self).keys() & {"spread", "matrix"}:
            setattr(form, name, jnp.where(wanted, getattr(other, name), getattr(self, name)))
        return form

    def stretched(self, stretch: Array) -> Array:
        spread = stretch * self.spread
        return spread if self.extra is None else jnp.sqrt(spread**2 + self.extra)

    @staticmethod
    @abc.abstractmethod
    def normals(target: Target) -> tuple[Length, ...]:
        """The vectors that ``draw`` needs."""

    @abc.abstractmethod
    def factorise(self, stretch: Array) -> Factor:
        """With every spread multiplied by ``stretch``."""

    @abc.abstractmethod
    def draw(self, factor: Factor, stretch: Array, sigma: Array, normals: list[Array]) -> Array: ...

    @abc.abstractmethod
    def solve(self, factor: Factor, stretch: Array, vector: Array) -> Array:
        """(I + S ZᵀZ S)⁻¹ vector."""


class GramForm(Form):
    """For p ≤ n: factorise I + S ZᵀZ S."""

    most_moves = 1

    @staticmethod
    def normals(target: Target) -> tuple[Length, ...]:
        return (target.columns,)

    def factorise(self, stretch: Array) -> Factor:
        Z, y, _, gram, cross, *_ = self.system
        assert gram is not None and cross is not None
        spread, p = self.stretched(stretch), len(self.spread)

        def by_qr(failed: Factor) -> Factor:
            lower, sound = _by_qr(jnp.column_stack([Z * _after(failed, spread), y]), p)
            mean = linalg.solve_upper(lower[:p, :p], lower[p, :p])
            return _factor(lower[:p, :p], mean, lower[p, p] ** 2, sound, by_qr=True)

        lower, sound = _by_cholesky(gram * spread * spread[:, None])
        mean = linalg.cholesky_solve(lower, spread * cross)
        # From the residual, because yᵀy less the explained part cancels when the fit is close.
        residual = y - Z @ (spread * mean)
        misfit = residual @ residual + mean @ mean
        return _unless_sound(_factor(lower, mean, misfit, sound, by_qr=False), by_qr)

    def draw(self, factor: Factor, stretch: Array, sigma: Array, normals: list[Array]) -> Array:
        noise = linalg.solve_upper(factor.lower, normals[0])
        return self.stretched(stretch) * (factor.whitened + sigma * noise)

    def solve(self, factor: Factor, stretch: Array, vector: Array) -> Array:
        return linalg.cholesky_solve(factor.lower, vector)


class KernelForm(Form):
    """For p > n: factorise I + Z S² Zᵀ (Bhattacharya, Chakraborty and Mallick 2016)."""

    most_moves = 4

    @staticmethod
    def normals(target: Target) -> tuple[Length, ...]:
        return target.columns, target.rows

    def __init__(self, system: System, spread: Array, extra: Array | None = None) -> None:
        super().__init__(system, spread, extra)
        self.matrix = _kernel(system.Z, spread)
        if extra is not None:
            self.extra_matrix = _sparse_kernel(system.Z, extra)

    def without_extra(self, y: Array) -> "KernelForm":
        """For another outcome too. The dear part of the matrix is not formed again."""
        form = copy.copy(self)
        form.system, form.extra = self.system._replace(y=y), None
        return form

    def factorise(self, stretch: Array) -> Factor:
        Z, y = self.system.Z, self.system.y

        def finish(lower: Array, sound: Array, by_qr: bool) -> Factor:
            whitened = linalg.solve_lower(lower, y)
            return _factor(lower, whitened, whitened @ whitened, sound, by_qr)

        def by_qr(failed: Factor) -> Factor:
            return finish(*_by_qr((Z * _after(failed, self.stretched(stretch))).T, len(y)), True)

        matrix = stretch**2 * self.matrix
        matrix = matrix if self.extra is None else matrix + self.extra_matrix
        return _unless_sound(finish(*_by_cholesky(matrix), False), by_qr)

    def draw(self, factor: Factor, stretch: Array, sigma: Array, normals: list[Array]) -> Array:
        """Draw θ and the noise from the prior, and correct both for how far they miss y.

        A correction is exact but for rounding. If the matrix needed QR, two more remove that.
        """
        Z, spread = self.system.Z, self.stretched(stretch)

        def correct(_: Array, drawn: tuple[Array, Array]) -> tuple[Array, Array]:
            theta, noise = drawn
            weights = linalg.cholesky_solve(factor.lower, self.system.y - Z @ theta - noise)
            return theta + spread**2 * (weights @ Z), noise + weights

        from_prior = sigma * spread * normals[0], sigma * normals[1]
        count = 1 if is_deferring() else jnp.where(factor.by_qr, 3, 1)
        return lax.fori_loop(0, count, correct, from_prior)[0]

    def solve(self, factor: Factor, stretch: Array, vector: Array) -> Array:
        Z, spread = self.system.Z, self.stretched(stretch)
        return vector - spread * (linalg.cholesky_solve(factor.lower, Z @ (spread * vector)) @ Z)


def _kernel(Z: Array, spread: Array) -> Array:
    """Z S² Zᵀ. A large one is summed over pieces that stay in cache, and has no upper corner."""
    n, p = Z.shape
    if p < 4 * _PIECE or n < 128 or runs_in_lockstep():
        scaled = Z * spread
        return scaled @ scaled.T

    def lower_part(start: Any, size: int) -> Array:
        piece = lax.dynamic_slice_in_dim(Z, start, size, 1) * rows_at(spread, start, size)
        top = piece[: n // 2] @ piece[: n // 2].T
        return jnp.vstack([jnp.pad(top, ((0, 0), (0, n - n // 2))), piece[n // 2 :] @ piece.T])

    rest = lower_part(p - p % _PIECE, p % _PIECE)
    return lax.fori_loop(
        0, p // _PIECE, lambda k, total: total + lower_part(k * _PIECE, _PIECE), rest
    )


def _sparse_kernel(Z: Array, variances: Array) -> Array:
    """Z diag(variances) Zᵀ, if few of them are not zero."""
    n, p = Z.shape
    if runs_in_lockstep():
        return _kernel(Z, jnp.sqrt(variances))

    def following(j: Any) -> Array:
        return first_true((variances > 0) & (jnp.arange(p) > j))

    def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
        j, total = state
        return following(j), total + variances[j] * jnp.outer(Z[:, j], Z[:, j])

    return lax.while_loop(lambda state: state[0] < p, add, (following(-1), jnp.zeros((n, n))))[1]


def _after(failed: Factor, spread: Array) -> Array:
    """``spread``, made to depend on the loop's state so that XLA cannot hoist the QR out of it."""
    return jnp.where(failed.sound, 0, spread)


def fitted(system: System, theta: Array) -> Array:
    """Zθ, for Z as it is or in blocks."""
    if system.Z.ndim == 2:
        return system.Z @ theta
    columns = system.Z.reshape(-1, len(system.y))
    return jnp.pad(theta, (0, len(columns) - len(theta))) @ columns


def correlations(system: System, vector: Array, p: int) -> Array:
    """Zᵀ times a vector."""
    if system.Z.ndim == 2:
        return vector @ system.Z
    return (system.Z.reshape(-1, len(vector)) @ vector)[:p]


def column(system: System, j: Array) -> Array:
    if system.Z.ndim == 2:
        return projected.column(system.Z, j)
    return system.Z.reshape(-1, len(system.y))[j]


def gram_times(system: System, vector: Array) -> Array:
    """ZᵀZ times a vector."""
    return (system.Z @ vector) @ system.Z if system.products is None else system.products @ vector


def _whole_gram(system: System) -> Array | None:
    return system.gram if system.gram is not None and system.Z.ndim == 2 else system.products


def column_squares(system: System, p: int) -> Array:
    if system.squares is not None:
        return system.squares
    if system.gram is not None:
        return jnp.diagonal(system.gram, axis1=-2, axis2=-1).ravel()[:p]
    return jnp.ones(len(system.Z)) @ system.Z**2


def products_with(system: System, j: Array, p: int) -> Array:
    """Row j of ZᵀZ."""
    gram = _whole_gram(system)
    if isinstance(gram, projected.Projected):
        return projected.column(gram, j)
    return correlations(system, column(system, j), p) if gram is None else gram[j]


def with_products(system: System, Z: Array) -> System:
    """Ready for many calls of ``products_with``. ZᵀZ is kept if it is not much larger than Z."""
    n, p = Z.shape
    if isinstance(Z, projected.Projected):
        return system._replace(cross=system.y @ Z)
    worthwhile = _whole_gram(system) is None and p <= min(8 * n, _MOST_PRODUCTS)
    products = linalg.gram(Z) if worthwhile else None
    return system._replace(cross=system.y @ Z, products=products, squares=jnp.sum(Z**2, 0))


def coordinate_sweep(
    system: System, spread: Array, sigma: Array, theta: Array, residual: Array, normal: Array
) -> tuple[Array, Array]:
    """Draw each θⱼ in turn given the rest. Returns θ and its residual.

    Within a block of columns those sequential draws are one triangular solve, so the sweep runs at
    the speed of two matrix-vector products.
    """
    count, size, _ = system.Z.shape

    def in_blocks(values: Array, fill: float = 0.0) -> Array:
        return jnp.pad(values, (0, count * size - len(theta)), constant_values=fill).reshape(
            -1, size
        )

    def update(residual: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
        columns, gram, prior_precision, current, normal = block
        precision = jnp.diagonal(gram) + prior_precision
        kick = sigma * jnp.sqrt(precision) * normal
        triangle = jnp.where(jnp.eye(size, dtype=bool), precision, gram)
        change = linalg.solve_lower(triangle, columns @ residual - prior_precision * current + kick)
        return residual - change @ columns, current + change

    blocks: Any = (
        system.Z,
        system.gram,
        in_blocks(spread**-2, 1),
        in_blocks(theta),
        in_blocks(normal),
    )
    residual, drawn = lax.scan(update, residual, blocks)
    return drawn.ravel()[: len(theta)], residual
