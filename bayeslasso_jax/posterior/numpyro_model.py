"""The regression as a NumPyro model."""

import math
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax import checks
from bayeslasso_jax.data import as_matrix, as_outcome, column_names
from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.posterior.noise import NoisePrior, default_noise, read_noise
from bayeslasso_jax.posterior.target import read_prior, resolve_prior
from bayeslasso_jax.posterior.whitening import Affine, Coefficients, Flat, Geometry
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.tracing import precise


@precise
def model(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    sigma2: Any = None,
    family: str = "gaussian",
    fit_intercept: bool = True,
) -> Array:
    """The model that ``sample`` draws from, for NUTS, SVI, ``Predictive`` or a larger model.

    The sample sites are ``sigma2`` and ``scale`` (unless fixed), ``local_scales`` (the horseshoe
    only), ``coef``, ``intercept`` and ``y``. The deterministic ones are ``sigma``, and
    ``coef_scale``, the prior's scale in the units of y. It returns the linear predictor.

    A flat prior has no draws, so without y the intercept is drawn from N(0, 1), an unshrunk
    coefficient as if its weight were 1, and the default σ² from InverseGamma(2, 1).

    The sites are centred, so that they mean the same under every guide and for new rows. With
    p > n or columns in very different units, ``sample(method="nuts")`` runs the same model in
    coordinates that suit NUTS far better.
    """
    likelihood, names = get_family(family), column_names(X)
    X = checks.as_float("X", as_matrix(X))
    checks.require_finite_columns(X, names)
    X, (n, p) = jnp.asarray(X), X.shape
    prior, noise = read_prior(prior, p), read_noise(sigma2, likelihood)
    if prior.weights is not None:
        checks.require_finite("The prior's weights (drop a column to leave it out)", prior.weights)
    prior = resolve_prior(X, prior, likelihood, fit_intercept)
    prior = prior.replace(weights=jnp.where(prior.weights == jnp.inf, 1, prior.weights))
    if y is None:
        noise = noise or NoisePrior(shape=jnp.array(2.0), rate=jnp.array(1.0))
    else:
        y = jnp.asarray(checks.as_float("y", as_outcome(y, n, likelihood)))
        noise = noise or default_noise(y, fit_intercept)

    sigma, coef = sample_parameters(prior, noise, likelihood)
    eta = X @ coef
    if fit_intercept:
        eta += numpyro.sample("intercept", Flat(dist.constraints.real))
    with numpyro.plate("rows", n):
        numpyro.sample("y", likelihood.distribution(eta, sigma), obs=y)
    return eta


def sample_parameters(
    prior: Prior,
    noise: NoisePrior,
    family: Family,
    geometry: Geometry | None = None,
) -> tuple[Array, Array]:
    """The sites of σ, the scales and the coefficients: whitened if there is a ``geometry``."""
    if noise.known is not None:
        sigma2: Any = noise.known
    elif noise.is_jeffreys:
        sigma2 = numpyro.sample("sigma2", Flat(dist.constraints.positive))
        numpyro.factor("jeffreys", -jnp.log(sigma2))
    else:
        sigma2 = numpyro.sample("sigma2", dist.InverseGamma(*noise[1:], validate_args=False))
    sigma: Any = numpyro.deterministic("sigma", jnp.sqrt(sigma2))
    scale = numpyro.sample("scale", prior.scale) if prior.learns_scale else prior.scale
    scale = numpyro.deterministic("coef_scale", scale * sigma if prior.noise_scaled else scale)

    flat, unit, local = prior.weights == 0, prior.unit(), prior.local_scale()
    widths = scale / jnp.where(flat, 1, prior.weights)
    if local is not None:
        widths *= numpyro.sample("local_scales", local.expand(flat.shape).to_event(1))
    affine = None
    if geometry is not None:
        noise_sd, unit_sd = sigma * math.sqrt(family.latent_variance), jnp.sqrt(unit.variance)
        spread = jnp.where(flat, noise_sd, unit_sd * widths)
        affine = Affine.diagonal(spread)
        if local is None:
            affine = Affine.ridge_posterior(spread, geometry, unit_sd * scale, noise_sd)
    coef: Any = numpyro.sample("coef", Coefficients(unit, widths, flat, affine))
    return sigma, coef
