"""The Gaussian regression that one Gibbs sweep works on, and three ways to draw θ from it.

Throughout, ``spread`` is the prior sd of each θⱼ over σ, and S = diag(spread).
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax import linalg

STRATEGIES = ("gram", "kernel", "coordinate")

_BLOCK = 64


def choose_strategy(n: int, p: int) -> str:
    """Factorise the smaller side, unless both are so large that single-site sweeps win.

    Those mix more slowly the further p exceeds n, and on tall data the more the columns are
    correlated, so they must save a great deal to be chosen.
    """
    if p <= n:
        return "gram" if p <= 1000 else "coordinate"
    return "coordinate" if n >= 400 and p / n <= n / 100 else "kernel"


class System(NamedTuple):
    """A residual sum of squares, floor + ‖y − Zθ‖², with what a strategy precomputes from it.

    The coordinate strategy holds Z as blocks of columns, shape (blocks, columns, n).
    """

    Z: Array
    y: Array
    floor: Array
    gram: Array | None = None
    cross: Array | None = None


def compress(Z: Array, y: Array) -> System:
    """The same sum of squares from at most p rows, by QR on a few thousand rows at a time."""
    n, p = Z.shape
    if n <= p + 1:
        return System(Z, y, jnp.zeros(()))
    rows = min(n, max(2048, 4 * p))
    blocks = jnp.pad(jnp.column_stack([Z, y]), ((0, -n % rows), (0, 0))).reshape(-1, rows, p + 1)

    def absorb(triangle: Array, block: Array) -> tuple[Array, None]:
        return linalg.qr_triangle(jnp.vstack([triangle, block])), None

    triangle, _ = lax.scan(absorb, jnp.zeros((p + 1, p + 1)), blocks)
    return System(triangle[:p, :p], triangle[:p, p], triangle[p, p] ** 2)


def precompute(system: System, strategy: str) -> System:
    if strategy == "gram":
        return system._replace(gram=linalg.gram(system.Z), cross=system.y @ system.Z)
    if strategy == "coordinate":
        n, p = system.Z.shape
        size = min(p, _BLOCK)
        blocks = jnp.pad(system.Z.T, ((0, -p % size), (0, 0))).reshape(-1, size, n)
        return system._replace(Z=blocks, gram=blocks @ blocks.mT)
    return system


class Factor(NamedTuple):
    """With θ integrated out, p(y | S, σ) ∝ σ⁻ᵈᵒᶠ exp(−half_logdet − ½(floor + misfit)/σ²)."""

    lower: Array
    whitened: Array
    half_logdet: Array
    misfit: Array
    sound: Array


def _factor(matrix: Array) -> tuple[Array, Array, Array]:
    """The Cholesky factor of I + matrix, half its log-determinant, and whether it is sound."""
    lower = linalg.cholesky(linalg.add_diagonal(matrix, 1.0))
    pivots = jnp.diagonal(lower)
    # A pivot is what is left of its diagonal entry, and carries that entry's rounding error.
    sound = jnp.all(pivots**2 > 200 * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix))
    return lower, jnp.sum(jnp.log(pivots)), sound


class GramForm:
    """For p ≤ n: factorise I + S ZᵀZ S."""

    def __init__(self, system: System, spread: Array) -> None:
        assert system.gram is not None and system.cross is not None
        self.system, self.spread = system, spread
        self.matrix, self.cross = system.gram * spread * spread[:, None], spread * system.cross

    def factorise(self, stretch: Array) -> Factor:
        """With every spread multiplied by ``stretch``."""
        lower, half_logdet, sound = _factor(stretch**2 * self.matrix)
        mean = linalg.cholesky_solve(lower, stretch * self.cross)
        # From the residual, because yᵀy less the explained part cancels when the fit is close.
        residual = self.system.y - self.system.Z @ (stretch * self.spread * mean)
        return Factor(lower, mean, half_logdet, residual @ residual + mean @ mean, sound)

    def draw(self, factor: Factor, stretch: Array, sigma: Array, normal: Array) -> Array:
        noise = linalg.solve_upper(factor.lower, normal[: len(self.spread)])
        return stretch * self.spread * (factor.whitened + sigma * noise)


class KernelForm:
    """For p > n: factorise I + Z S² Zᵀ (Bhattacharya, Chakraborty and Mallick 2016)."""

    def __init__(self, system: System, spread: Array) -> None:
        self.system, self.spread = system, spread
        scaled = system.Z * spread
        self.matrix = scaled @ scaled.T

    def factorise(self, stretch: Array) -> Factor:
        lower, half_logdet, sound = _factor(stretch**2 * self.matrix)
        whitened = linalg.solve_lower(lower, self.system.y)
        return Factor(lower, whitened, half_logdet, whitened @ whitened, sound)

    def draw(self, factor: Factor, stretch: Array, sigma: Array, normal: Array) -> Array:
        """Draw θ and y from the prior, and correct that θ for the difference between the ys."""
        Z, spread, p = self.system.Z, stretch * self.spread, len(self.spread)
        prior_draw = sigma * spread * normal[:p]
        surprise = self.system.y - Z @ prior_draw - sigma * normal[p:]
        return prior_draw + spread**2 * (linalg.cholesky_solve(factor.lower, surprise) @ Z)


def fitted(system: System, theta: Array) -> Array:
    """Zθ, for Z as it is or in blocks."""
    if system.Z.ndim == 2:
        return system.Z @ theta
    columns = system.Z.reshape(-1, len(system.y))
    return jnp.pad(theta, (0, len(columns) - len(theta))) @ columns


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
