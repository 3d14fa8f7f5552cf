"""From a ``Request`` to the posterior that both samplers draw from, and back.

Columns are divided by their prior weights, so that the coefficients θ are exchangeable. The
intercept and the unshrunk columns are replaced by a basis, orthonormal under the weights,
with coefficients γ, and the other columns are made orthogonal to it.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.designs import as_design, projected
from bayeslasso_jax.designs.dense import centre
from bayeslasso_jax.families import Family
from bayeslasso_jax.families.losses import Loss
from bayeslasso_jax.inputs.data import LARGEST_OFFSET
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import pad_to, rows_at, sum_by, while_loop, with_columns, xp
from bayeslasso_jax.numerics.programs import portable
from bayeslasso_jax.numerics.status import input_status
from bayeslasso_jax.posterior.density.noise import NoisePrior, default_noise
from bayeslasso_jax.posterior.density.request import Layout, Request, least_pivot
from bayeslasso_jax.priors import Prior


class Length(NamedTuple):
    """The length of an array, and how much of it is not padding."""

    padded: int
    true: Any


class Target(NamedTuple):
    """eta = Zθ + basis γ + offset, with θⱼ = scale · [σ] · uⱼ and a flat prior on γ."""

    Z: Any
    """An array, or for a sparse X a ``Projected``."""
    basis: Array
    y: Array
    floor: Array
    """The residual sum of squares of the rows that ``compress`` has removed."""
    n: Array
    """The number of observations."""
    family: Family
    prior: Prior
    noise: NoisePrior
    x_squares: Array
    y_squares: Array
    status: Array
    """OK, or what is wrong with the inputs."""
    weights: Array | None
    offset: Array | None
    loss: Loss | None
    """For a family that latent variables cannot make Gaussian."""
    true_shape: tuple[Any, Any] | None = None
    """Of Z, if it has been padded with zeros."""

    @property
    def dof(self) -> Array:
        return self.n - self.basis.shape[1]

    @property
    def rows(self) -> Length:
        return Length(len(self.y), self.true_shape[0] if self.true_shape else len(self.y))

    @property
    def columns(self) -> Length:
        return Length(self.Z.shape[1], (self.true_shape or self.Z.shape)[1])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.Z, projected.Projected)

    def row_weights(self) -> Any:
        if self.weights is not None:
            return self.weights
        return jnp.arange(len(self.y)) < self.rows.true if self.true_shape else 1

    def with_offset(self, eta: Array) -> Array:
        return eta if self.offset is None else eta + self.offset

    def log_density(self, eta: Array, sigma: Array) -> Array:
        """Of each row, weighted. ``eta`` leaves the offset out."""
        return self.row_weights() * self.family.log_density(self.y, self.with_offset(eta), sigma)

    def log_likelihood(self, eta: Array, sigma: Array) -> Array:
        """Terms whose sum is that, up to what does not depend on eta."""
        return self.log_density(eta, sigma) if self.loss is None else -self.loss.value(eta)

    def with_parameters(self, parameters: dict[str, Array]) -> "Target":
        family = self.family.replace(**parameters)
        loss = self.loss and dataclasses.replace(self.loss, family=family)
        return self._replace(family=family, loss=loss)

    def masked(self, values: Array, fill: float) -> Array:
        """One value per column, with ``fill`` in the padding."""
        if self.true_shape is None:
            return values
        return jnp.where(jnp.arange(len(values)) < self.columns.true, values, fill)

    def padded(self, rows: int, columns: int) -> "Target":
        """The same posterior, in NumPy arrays of a size that other data share."""
        return self._replace(
            Z=pad_to(self.Z, rows, columns),
            basis=pad_to(self.basis, rows if len(self.basis) else 0, self.basis.shape[1]),
            y=pad_to(self.y, rows, *self.y.shape[1:]),
            weights=None if self.weights is None else pad_to(self.weights, rows),
            offset=None if self.offset is None else pad_to(self.offset, rows),
            loss=self.loss and self.loss.padded(rows),
            prior=self.prior.padded(columns),
            true_shape=(np.int32(len(self.y)), np.int32(self.Z.shape[1])),
        )


class Coordinates(NamedTuple):
    """The way back from (θ, γ) to the coefficients of the caller's columns."""

    layout: Layout
    widths: Array
    x_mean: Array
    y_mean: Array
    x_overlap: Array
    y_overlap: Array
    to_unshrunk: Array

    def restore(self, theta: Array, gamma: Array) -> tuple[Array, Array]:
        """The coefficients, and the intercept for the shifted data. Leading axes are draws."""
        flat = (gamma + self.y_overlap - theta @ self.x_overlap.T) @ self.to_unshrunk.T
        coef = theta * self.widths
        if self.layout.unshrunk:
            columns = np.array(self.layout.unshrunk)
            coef = with_columns(coef, columns, flat[..., int(self.layout.fit_intercept) :])
        if not self.layout.fit_intercept:
            return coef, xp.zeros(theta.shape[:-1], theta.dtype)
        return coef, self.y_mean + flat[..., 0] - coef @ self.x_mean


def resolve_prior(
    X: Any, prior: Prior, family: Family, centred: bool, weights: Any, shift: Any = 0.0
) -> Prior:
    """The prior with its defaults filled in from the columns, which are less their ``shift``."""
    design: Any = as_design(X)
    n = design.shape[0] if weights is None else weights.sum()
    counts = xp.ones(n) if weights is None else weights
    _, _, norms, varies = design.standardised(counts, centred, True)
    sd = xp.where(varies, norms / n**0.5, xp.inf)
    resolved = prior.resolve(sd, n, family)
    if prior.groups is not None and prior.scale is None:
        shared = _weights_of_levels(prior, sd, design.are_indicators(shift))
        resolved = resolved.replace(weights=xp.where(shared > 0, shared, resolved.weights))
    return resolved if family.has_noise else resolved.replace(noise_scaled=False)


def _weights_of_levels(prior: Prior, sd: Array, are_indicators: Array) -> Array:
    """A group's indicators are standardised as one, by the root of their mean variance.

    Each by its own, a rare level would be let off lightly. Other columns get 0.
    """
    index, count, counted = (
        prior.group_index,
        len(prior.groups.labels),
        are_indicators & (sd < xp.inf),
    )
    total, size = (sum_by(x, index, count) for x in (xp.where(counted, sd, 0) ** 2, 1.0 * counted))
    common = xp.sqrt(xp.where(size > 0, total, 1) / xp.maximum(size, 1))[index]
    given = 1.0 if prior.weights is None else prior.weights
    shares = are_indicators & (size[index] > 0) & (given < xp.inf)
    return xp.where(shares, xp.where(shares, given, 1) * common, 0)


@portable()
def prepare(request: Request) -> tuple[Target, Coordinates, Prior]:
    """Also returns the prior, with its defaults filled in."""
    data, family, prior, noise, layout, weights = request
    (n, p), offset = data.X.shape, data.offset_for(family)
    ones, y, y_mean = xp.ones(n, data.y.dtype), data.y, xp.zeros((), data.y.dtype)
    counts, loss = ones if weights is None else weights, None
    if family.is_location:
        y, y_mean = centre(y, counts, layout.fit_intercept)
    if not family.can_augment(request.weighted):
        loss = family.bind(y, counts, offset)
        family = loss.family
    prior = resolve_prior(data.X, prior, family, layout.centred, weights, data.x_shift)
    noise = noise or default_noise(data.y, p, layout.fit_intercept, weights)
    X: Any
    X, x_mean = as_design(data.X).centred(counts, layout.centred)
    shrunk = ~np.isin(np.arange(p), layout.unshrunk)
    widths = xp.where(shrunk, 1 / prior.weights, 0)
    Z = projected.as_operand(X.scaled(widths))

    flat = xp.hstack([ones[:, None][:, : layout.fit_intercept], X.columns(np.flatnonzero(~shrunk))])
    lengths = xp.sqrt(counts @ flat**2)
    basis, to_unshrunk, independent = flat / lengths, xp.diag(1 / lengths), xp.bool_(True)
    x_overlap, y_overlap = xp.zeros((layout.size, p)), xp.zeros(layout.size)
    if layout.unshrunk:
        orthonormal, triangle = linalg.qr(xp.sqrt(counts)[:, None] * basis)
        inverse = linalg.solve_upper(triangle.T, xp.eye(layout.size))
        basis, to_unshrunk = (
            orthonormal if weights is None else basis @ inverse,
            to_unshrunk @ inverse,
        )
        independent = xp.all(xp.abs(xp.diagonal(triangle)) > least_pivot())
        x_overlap = (counts * basis.T) @ Z
        Z = projected.subtract(Z, basis, x_overlap)
        if family.is_location:
            y_overlap = (counts * y) @ basis
            y = y - basis @ y_overlap

    numbers = prior.fixed_numbers() + [noise.known] * (noise.known is not None)
    numbers += family.fixed_numbers()
    x_squares, y_squares, total = (
        xp.sum(projected.column_squares(Z, counts)),
        xp.sum(counts @ y**2),
        xp.sum(counts),
    )
    valid = (
        xp.isfinite(x_squares + y_squares)
        & ((y_squares > xp.finfo(y.dtype).tiny ** 0.6) | ~xp.any(counts * y.T != 0))
        & xp.all(family.admits(data.y) & (counts >= 0))
        & (total >= layout.size + 1)
        & ~family.is_degenerate(data.y, counts)
        & (offset is None or xp.all(abs(offset) <= LARGEST_OFFSET))
        & xp.all(prior.weights >= 0)
        & xp.all(xp.isfinite(xp.log(xp.array([1.0, *numbers]))))
        & independent
    )
    model, status = (family, prior.exchangeable(), noise), input_status(valid, data.blurred)
    rows, floor = (weights, offset, loss), xp.zeros((), y.dtype)
    target = Target(Z, basis, y, floor, total, *model, x_squares, y_squares, status, *rows)
    coordinates = Coordinates(layout, widths, x_mean, y_mean, x_overlap, y_overlap, to_unshrunk)
    return target, coordinates, prior


@portable()
def compress(target: Target) -> Target:
    """Least squares from at most p + 1 rows, by QR on a few thousand at a time.

    The basis is orthogonal to all that is left, so only its width is kept.
    """
    if not target.family.is_least_squares:
        return target
    (n, p), target = target.Z.shape, target._replace(basis=target.basis[:0])
    if target.weights is not None:
        root = xp.sqrt(target.weights)
        target = target._replace(
            Z=projected.weigh_rows(target.Z, root), y=root * target.y, weights=None
        )
    if target.is_sparse:
        return target._replace(Z=projected.with_gram(target.Z))
    if n <= p + 1:
        return target
    rows = min(n, max(2048, 4 * p))
    blocks = xp.pad(xp.column_stack([target.Z, target.y]), ((0, -n % rows), (0, 0)))

    def absorb(state: tuple[Any, Array]) -> tuple[Any, Array]:
        start, triangle = state
        return start + rows, linalg.qr_triangle(xp.vstack([triangle, rows_at(blocks, start, rows)]))

    blank = xp.zeros((p + 1, p + 1), blocks.dtype)
    _, triangle = while_loop(lambda state: state[0] < n, absorb, (0, blank))
    return target._replace(Z=triangle[:p, :p], y=triangle[:p, p], floor=triangle[p, p] ** 2)
