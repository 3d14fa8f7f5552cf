"""The log joint density, written once, as a NumPyro program."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers

from bayeslasso_jax.families import Family
from bayeslasso_jax.posterior.density.noise import NoisePrior, NoiseVariance
from bayeslasso_jax.posterior.density.whitening import (
    Affine,
    Coefficients,
    CoefficientsWithZeros,
    Geometry,
)
from bayeslasso_jax.priors import Prior


def joint(
    prior: Prior,
    noise: NoisePrior,
    family: Family,
    predictor: Callable[[Array], Array],
    y: Array | None,
    *,
    offset: Any = None,
    weights: Array | None = None,
    geometry: Geometry | None = None,
) -> Array:
    """The sites of the parameters and of y, whose linear predictor is returned.

    That is ``predictor(coef) + offset``, and each row counts ``weights`` times. The density is
    normalised but for its flat and tapered parts.
    """
    sigma, coef = sample_parameters(prior, noise, family, geometry)
    eta = predictor(coef) + (0.0 if offset is None else offset)
    learned = {name: numpyro.sample(name, law) for name, law in family.hyperpriors().items()}
    family = family.replace(**learned)
    if not family.has_independent_rows:
        loss = family.bind(y, jnp.ones_like(eta) if weights is None else weights, None)
        numpyro.factor("y", -loss.value(eta))
        return eta
    with numpyro.plate("rows", eta.shape[-1]), _weighted(weights):
        numpyro.sample("y", family.distribution(eta, sigma), obs=y)
    return eta


@contextlib.contextmanager
def _weighted(weights: Array | None) -> Iterator[None]:
    if weights is None:
        yield
        return
    # NumPyro refuses a scale of zero.
    with handlers.scale(scale=jnp.where(weights > 0, weights, 1)), handlers.mask(mask=weights > 0):
        yield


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
    latent: Any = {name: numpyro.sample(name, law) for name, law in prior.hyperpriors().items()}
    own = scale * prior.by_column(latent.get("group_factors"))
    widths = own / jnp.where(flat, 1, prior.weights)
    if local is not None:
        widths *= numpyro.sample("local_scales", local.expand(flat.shape).to_event(1))
    affine = None
    if geometry is not None:
        noise_sd, unit_sd = sigma * math.sqrt(family.latent_variance), jnp.sqrt(unit.variance)
        spread = jnp.where(flat, noise_sd, unit_sd * widths)
        affine = Affine.diagonal(spread)
        if local is None:
            affine = Affine.ridge_posterior(spread, geometry, unit_sd * scale, noise_sd)
    kind = Coefficients if prior.has_density else CoefficientsWithZeros
    unit = prior.unit_given(latent, own / sigma)
    coef: Any = numpyro.sample("coef", kind(unit, widths, flat, affine))
    return sigma, coef
