"""From the caller's arguments to the posterior that both samplers draw from, and back.

Columns are divided by their prior weights, so that the coefficients θ are exchangeable. The
intercept and the unshrunk columns are replaced by an orthonormal basis with coefficients γ, and
the other columns are made orthogonal to it.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import mode
from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.inputs.data import Data, as_data, centre, column_norms
from bayeslasso_jax.inputs.labels import column_names
from bayeslasso_jax.numerics import linalg, precision
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.status import NumericalError, Status, input_status
from bayeslasso_jax.numerics.tracing import compiled, is_traced
from bayeslasso_jax.posterior.density.noise import NoisePrior, default_noise, read_noise
from bayeslasso_jax.priors import Laplace, Prior


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    fit_intercept: bool
    unshrunk: tuple[int, ...]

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


class Target(NamedTuple):
    """eta = Zθ + basis γ, with θⱼ = scale · [σ] · uⱼ and a flat prior on γ."""

    Z: Array
    basis: Array
    y: Array
    family: Family
    prior: Prior
    noise: NoisePrior
    x_squares: Array
    y_squares: Array
    status: Array
    """OK, or what is wrong with the inputs."""


class Frame(NamedTuple):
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
            coef = coef.at[..., columns].set(flat[..., int(self.layout.fit_intercept) :])
        if not self.layout.fit_intercept:
            return coef, jnp.zeros(theta.shape[:-1], theta.dtype)
        return coef, self.y_mean + flat[..., 0] - coef @ self.x_mean


def read_prior(prior: Any, names: Any) -> Prior:
    if prior is None:
        return Laplace()
    if not isinstance(prior, Prior):
        raise ValueError(f"prior must come from bayeslasso_jax.priors, but it is {prior!r}")
    return precision.in_working_precision(prior.for_columns(names))


def read_request(
    X: Any, y: Any, prior: Any, sigma2: Any, family: str, fit_intercept: bool, names: Any = None
) -> Request:
    """Refuse, before any sampling, whatever can be seen to have no proper posterior."""
    likelihood, names = get_family(family), names or column_names(X)
    prior = read_prior(prior, column_names(X) or names)
    data = as_data(X, y, likelihood, fit_intercept, prior.weights)
    n, p = data.X.shape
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
    if not is_traced(data):
        if likelihood.is_degenerate(np.asarray(data.y), 1):
            raise ValueError("y holds only one class; both 0 and 1 are needed")
        if layout.unshrunk:
            _check_unshrunk(data, layout, family, names)
    return Request(data, likelihood, prior, noise, layout)


def _check_unshrunk(data: Data, layout: Layout, family: str, names: Any) -> None:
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
    if not get_family(family).quadratic:
        try:
            mode.lasso(columns, data.y, 0.0, family=family, fit_intercept=layout.fit_intercept)
        except NumericalError as error:
            if error.status is Status.NO_OPTIMUM:
                raise ValueError(
                    "The unshrunk columns separate the two classes, so the posterior is improper; "
                    "shrink them"
                ) from error


def _least_pivot() -> float:
    return 100 * float(np.finfo(float_dtype()).eps)


def resolve_prior(X: Array, prior: Prior, family: Family, fit_intercept: bool) -> Prior:
    """The prior with its defaults filled in from the columns."""
    ones = jnp.ones(len(X), X.dtype)
    norms, varies = column_norms(*centre(X, ones, fit_intercept), ones)
    column_sd = jnp.where(varies, norms / math.sqrt(len(X)), jnp.inf)
    prior = prior.resolve(column_sd, len(X), family)
    return prior if family.quadratic else prior.replace(noise_scaled=False)


@compiled()
def prepare(request: Request) -> tuple[Target, Frame]:
    data, family, prior, noise, layout = request
    n, p = data.X.shape
    ones = jnp.ones(n, data.X.dtype)
    prior = resolve_prior(data.X, prior, family, layout.fit_intercept)
    noise = noise or default_noise(data.y, p, layout.fit_intercept)
    X, x_mean = centre(data.X, ones, layout.fit_intercept)
    y, y_mean = centre(data.y, ones, layout.fit_intercept and family.quadratic)
    shrunk = ~np.isin(np.arange(p), layout.unshrunk)
    widths = jnp.where(shrunk, 1 / prior.weights, 0)
    Z = X * widths

    flat = jnp.hstack([ones[:, None][:, : layout.fit_intercept], X[:, ~shrunk]])
    lengths = jnp.linalg.norm(flat, axis=0)
    basis, to_unshrunk, independent = flat / lengths, jnp.diag(1 / lengths), jnp.bool_(True)
    x_overlap, y_overlap = jnp.zeros((layout.size, p)), jnp.zeros(layout.size)
    if layout.unshrunk:
        basis, triangle = linalg.qr(basis)
        to_unshrunk = to_unshrunk @ linalg.solve_upper(triangle.T, jnp.eye(layout.size))
        independent = jnp.all(jnp.abs(jnp.diagonal(triangle)) > _least_pivot())
        x_overlap, y_overlap = basis.T @ Z, family.quadratic * (y @ basis)
        Z, y = Z - basis @ x_overlap, y - basis @ y_overlap

    numbers = [prior.scale] * (not prior.learns_scale) + [noise.known] * (noise.known is not None)
    x_squares, y_squares = jnp.sum(Z**2), y @ y
    valid = (
        jnp.isfinite(x_squares + y_squares)
        & ((y_squares > jnp.finfo(y.dtype).tiny ** 0.6) | ~jnp.any(y != 0))
        & jnp.all(family.admits(data.y))
        & ~family.is_degenerate(data.y, 1)
        & jnp.all(prior.weights >= 0)
        & jnp.all(jnp.isfinite(jnp.log(jnp.array([1.0, *numbers]))))
        & independent
    )
    frame = Frame(layout, widths, x_mean, y_mean, x_overlap, y_overlap, to_unshrunk)
    status = input_status(valid, data.blurred)
    return Target(Z, basis, y, family, prior, noise, x_squares, y_squares, status), frame
