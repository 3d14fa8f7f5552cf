"""The regression as a NumPyro model."""

import math
from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array

from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.inputs import blurring, checks
from bayeslasso_jax.inputs.data import as_matrix, as_outcome
from bayeslasso_jax.inputs.labels import column_names, match_rows, row_index
from bayeslasso_jax.numerics.tracing import precise
from bayeslasso_jax.posterior.density.noise import (
    NoisePrior,
    NoiseVariance,
    default_noise,
    read_noise,
)
from bayeslasso_jax.posterior.density.target import read_prior, resolve_prior
from bayeslasso_jax.posterior.density.whitening import Affine, Coefficients, Flat, Geometry
from bayeslasso_jax.priors import Prior


@precise
def model(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    sigma2: Any = None,
    family: str = "gaussian",
    fit_intercept: bool = True,
    *,
    observe: bool = True,
) -> Array:
    """The model that ``sample`` draws from, for NUTS, SVI, ``Predictive`` or a larger model.

    The sample sites are ``sigma2`` and ``scale`` (unless fixed), ``local_scales`` (the horseshoe
    only), ``coef``, ``intercept`` and ``y``. The deterministic ones are ``sigma``, and
    ``coef_scale``, the prior's scale in the units of y. It returns the linear predictor.

    With ``observe=False`` there is no ``y`` site, and the linear predictor is one term of a
    likelihood of your own. A noise-scaled prior, as the default is, then needs your ``sigma2``.

    A flat prior has no draws, so without y the intercept is drawn from N(0, 1), an unshrunk
    coefficient as if its weight were 1, and the default σ² from InverseGamma(2, 1).

    The sites are centred, so that they mean the same under every guide and for new rows. With
    p > n or columns in very different units, ``sample(method="nuts")`` runs the same model in
    coordinates that suit NUTS far better.
    """
    likelihood, names = get_family(family), column_names(X)
    y, X = match_rows("y", y, row_index(X)), as_matrix(X)
    y = y if y is None else as_outcome(y, len(X), likelihood)
    if fit_intercept:
        blurring.refuse_before_rounding("X", X, names)
        blurring.refuse_before_rounding("y", () if y is None else y)
    X = checks.as_float("X", X)
    checks.require_finite_columns(X, names)
    X, (n, p) = jnp.asarray(X), X.shape
    prior, noise = read_prior(prior, names), read_noise(sigma2, likelihood)
    prior.require_columns(p)
    if prior.weights is not None:
        checks.require_finite("The prior's weights (drop a column to leave it out)", prior.weights)
    prior = resolve_prior(X, prior, likelihood, fit_intercept)
    prior = prior.replace(weights=jnp.where(prior.weights == jnp.inf, 1, prior.weights))
    if not observe:
        if y is not None or (noise is None and prior.noise_scaled):
            raise ValueError(
                "With observe=False, leave y out, and give a noise-scaled prior sigma2"
            )
        noise = noise or NoisePrior(known=jnp.ones(()))
    elif y is None:
        noise = noise or NoisePrior(shape=jnp.array(2.0), rate=jnp.array(1.0))
    else:
        y = jnp.asarray(checks.as_float("y", y))
        noise = noise or default_noise(y, p, fit_intercept)

    # A model that has its own likelihood may have its own site of this name.
    with numpyro.handlers.block(hide_fn=lambda site: site["name"] == "sigma" and not observe):
        sigma, coef = sample_parameters(prior, noise, likelihood)
    eta = X @ coef
    if fit_intercept:
        eta += numpyro.sample("intercept", Flat())
    if observe:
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
    else:
        sigma2 = numpyro.sample("sigma2", NoiseVariance(noise))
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
