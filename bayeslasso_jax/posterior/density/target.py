"""From the caller's arguments to the posterior that both samplers draw from, and back.

Columns are divided by their prior weights, so that the coefficients θ are exchangeable. The
intercept and the unshrunk columns are replaced by an orthonormal basis with coefficients γ, and
the other columns are made orthogonal to it.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import mode
from bayeslasso_jax.designs import Design
from bayeslasso_jax.designs.dense import centre, column_norms
from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.inputs.data import Data, as_data, require_something_to_fit
from bayeslasso_jax.inputs.labels import column_names
from bayeslasso_jax.numerics import linalg, precision
from bayeslasso_jax.numerics.arrays import pad_to, rows_at, while_loop, with_columns, xp
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.programs import portable
from bayeslasso_jax.numerics.pytrees import Pytree, static
from bayeslasso_jax.numerics.status import NumericalError, Status, input_status
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.noise import NoisePrior, default_noise, read_noise
from bayeslasso_jax.priors import Laplace, LaplacePlusSparse, Prior

_FEW_COLUMNS = 15


class Layout(Pytree):
    fit_intercept: bool = static()
    unshrunk: tuple[int, ...] = static()

    @property
    def size(self) -> int:
        """How many coefficients have a flat prior."""
        return self.fit_intercept + len(self.unshrunk)


class Request(NamedTuple):
    """The caller's arguments, checked."""

    data: Data
    family: Family
    prior: Prior
    noise: NoisePrior | None
    layout: Layout


class Length(NamedTuple):
    """The length of an array, and how much of it is not padding."""

    padded: int
    true: Any


class Target(NamedTuple):
    """eta = Zθ + basis γ, with θⱼ = scale · [σ] · uⱼ and a flat prior on γ."""

    Z: Array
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

    def row_weights(self) -> Any:
        return jnp.arange(len(self.y)) < self.rows.true if self.true_shape else 1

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
            y=pad_to(self.y, rows),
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


def default_prior(n: int, p: int, family: Family) -> type[Prior]:
    """What ``sample`` takes an unspecified prior to be.

    One Laplace scale shrinks a real effect by about p/(kt) standard errors, where k effects have t
    standard errors each. With few columns that is harmless. A family that only NUTS can sample
    keeps that prior too, since NUTS may never find the columns that stand out.
    """
    plain = (p <= _FEW_COLUMNS and n > 2 * p) or not family.can_augment()
    return Laplace if plain else LaplacePlusSparse


def or_laplace(prior: Any) -> Any:
    """The default where it must not depend on the data's shape, as a model's sites must not."""
    return Laplace() if prior is None else prior


def read_prior(prior: Any, names: Any) -> Prior:
    prior = or_laplace(prior)
    if not isinstance(prior, Prior):
        raise ValueError(f"prior must come from bayeslasso_jax.priors, but it is {prior!r}")
    return precision.in_working_precision(prior.for_columns(names))


def read_request(
    X: Any, y: Any, prior: Any, sigma2: Any, family: Any, fit_intercept: bool, names: Any = None
) -> Request:
    """Refuse, before any sampling, whatever can be seen to have no proper posterior."""
    likelihood, names = get_family(family), names or column_names(X)
    given, prior = prior, read_prior(prior, column_names(X) or names)
    data, likelihood = as_data(
        X.as_array() if isinstance(X, Design) else X, y, likelihood, fit_intercept, prior.weights
    )
    n, p = data.X.shape
    if given is None:
        prior = default_prior(n, p, likelihood)()
    if names is not None and len(names) != p:
        raise ValueError(f"feature_names has {len(names)} names, but X has {p} columns")
    checks.require_finite_columns(data.X, names)
    prior.require_columns(p)
    noise = read_noise(sigma2, likelihood)
    layout = Layout(bool(fit_intercept), prior.unshrunk)
    if n <= layout.size:
        raise ValueError(
            f"X has {n} sample(s), and needs more than its {layout.size} unshrunk coefficient(s)"
        )
    noise_scaled = prior.noise_scaled or prior.scale is None
    if noise and noise.is_jeffreys and not noise_scaled and p + layout.fit_intercept >= n:
        raise ValueError(
            'sigma2="jeffreys" gives an improper posterior when X can fit y exactly and the '
            "prior is not noise-scaled; leave sigma2 at None or give it an InverseGamma"
        )
    require_something_to_fit(data.y, 1, likelihood)
    if layout.unshrunk and not is_traced(data):
        _check_unshrunk(data, layout, likelihood, names)
    return Request(data, likelihood, prior, noise, layout)


def _check_unshrunk(data: Data, layout: Layout, family: Family, names: Any) -> None:
    columns = np.asarray(data.X)[:, layout.unshrunk].astype(np.float64)
    if layout.fit_intercept:
        columns = (columns - columns[0]) - (columns - columns[0]).mean(0)
    pivots = np.abs(np.diagonal(np.linalg.qr(columns, mode="r")))
    dependent = pivots <= _least_pivot() * np.linalg.norm(columns, axis=0)
    if dependent.any():
        column = layout.unshrunk[np.argmax(dependent)]
        raise ValueError(
            f"Column {repr(names[column]) if names else column} is unshrunk but is constant or a "
            "combination of other unshrunk columns, so the posterior is improper; drop or shrink it"
        )
    if not family.is_least_squares:
        try:
            mode.lasso(columns, data.y, 0.0, family=family, fit_intercept=layout.fit_intercept)
        except NumericalError as error:
            if error.status is Status.NO_OPTIMUM:
                raise ValueError(
                    "The unshrunk columns separate the two classes, or some outcomes from the "
                    "rest, so the posterior is improper; shrink them"
                ) from error


def _least_pivot() -> float:
    return 100 * float(np.finfo(float_dtype()).eps)


def resolve_prior(X: Array, prior: Prior, family: Family, fit_intercept: bool) -> Prior:
    """The prior with its defaults filled in from the columns."""
    ones = xp.ones(len(X), X.dtype)
    norms, varies = column_norms(*centre(X, ones, fit_intercept), ones)
    column_sd = xp.where(varies, norms / math.sqrt(len(X)), xp.inf)
    prior = prior.resolve(column_sd, len(X), family)
    return prior if family.has_noise else prior.replace(noise_scaled=False)


@portable()
def prepare(request: Request) -> tuple[Target, Coordinates, Prior]:
    """Also returns the prior, with its defaults filled in."""
    data, family, prior, noise, layout = request
    n, p = data.X.shape
    ones = xp.ones(n, data.X.dtype)
    prior = resolve_prior(data.X, prior, family, layout.fit_intercept)
    noise = noise or default_noise(data.y, p, layout.fit_intercept)
    X, x_mean = centre(data.X, ones, layout.fit_intercept)
    y, y_mean = centre(data.y, ones, layout.fit_intercept and family.is_location)
    shrunk = ~np.isin(np.arange(p), layout.unshrunk)
    widths = xp.where(shrunk, 1 / prior.weights, 0)
    Z = X * widths

    flat = xp.hstack([ones[:, None][:, : layout.fit_intercept], X[:, ~shrunk]])
    lengths = xp.linalg.norm(flat, axis=0)
    basis, to_unshrunk, independent = flat / lengths, xp.diag(1 / lengths), xp.bool_(True)
    x_overlap, y_overlap = xp.zeros((layout.size, p)), xp.zeros(layout.size)
    if layout.unshrunk:
        basis, triangle = linalg.qr(basis)
        to_unshrunk = to_unshrunk @ linalg.solve_upper(triangle.T, xp.eye(layout.size))
        independent = xp.all(xp.abs(xp.diagonal(triangle)) > _least_pivot())
        x_overlap, y_overlap = basis.T @ Z, family.is_location * (y @ basis)
        Z, y = Z - basis @ x_overlap, y - basis @ y_overlap

    numbers = prior.fixed_numbers() + [noise.known] * (noise.known is not None)
    x_squares, y_squares = xp.sum(Z**2), y @ y
    valid = (
        xp.isfinite(x_squares + y_squares)
        & ((y_squares > xp.finfo(y.dtype).tiny ** 0.6) | ~xp.any(y != 0))
        & xp.all(family.admits(data.y))
        & ~family.is_degenerate(data.y, 1)
        & xp.all(prior.weights >= 0)
        & xp.all(xp.isfinite(xp.log(xp.array([1.0, *numbers]))))
        & independent
    )
    status, totals = input_status(valid, data.blurred), (x_squares, y_squares)
    floor, count = xp.zeros((), y.dtype), xp.asarray(n, y.dtype)
    target = Target(Z, basis, y, floor, count, family, prior.exchangeable(), noise, *totals, status)
    return (
        target,
        Coordinates(layout, widths, x_mean, y_mean, x_overlap, y_overlap, to_unshrunk),
        prior,
    )


@portable()
def compress(target: Target) -> Target:
    """Least squares from at most p + 1 rows, by QR on a few thousand at a time.

    The basis is orthogonal to all that is left, so only its width is kept.
    """
    if not target.family.is_least_squares:
        return target
    (n, p), target = target.Z.shape, target._replace(basis=target.basis[:0])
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
