"""The regression as a NumPyro model."""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array

from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import blurring, checks
from bayeslasso_jax.inputs.data import as_matrix, as_offset, as_weights
from bayeslasso_jax.inputs.labels import column_names, match_rows, row_index
from bayeslasso_jax.numerics.tracing import precise
from bayeslasso_jax.posterior.density.joint import joint, sample_parameters
from bayeslasso_jax.posterior.density.noise import (
    NoisePrior,
    default_noise,
    read_noise,
)
from bayeslasso_jax.posterior.density.request import read_family, read_matrix, read_prior
from bayeslasso_jax.posterior.density.target import resolve_prior
from bayeslasso_jax.posterior.density.whitening import Flat
from bayeslasso_jax.priors import Prior


@precise
def model(
    X: Any,
    y: Any = None,
    prior: Prior | None = None,
    sigma2: Any = None,
    family: str | Family = "gaussian",
    fit_intercept: bool = True,
    *,
    offset: Any = None,
    sample_weight: Any = None,
    observe: bool = True,
) -> Array:
    """The model that ``sample`` draws from, for NUTS, SVI, ``Predictive`` or a larger model.

    The sample sites are ``sigma2`` and ``scale`` (unless fixed), ``local_scales`` (the horseshoe
    only), ``share`` and ``slab_scale`` (the sparse priors only), ``group_factors`` (with groups),
    ``coef``, ``intercept``, any ``dispersion`` or ``df`` that is learned, and ``y``, which for
    Cox's model is a factor.
    The deterministic ones are ``sigma``, and ``coef_scale``, the prior's scale in the units of y.

    With ``observe=False`` there is no ``y`` site, and the linear predictor is one term of a
    likelihood of your own. A noise-scaled prior, as the default is, then needs your ``sigma2``.

    A flat prior has no draws, so without y the intercept is drawn from N(0, 1), an unshrunk
    coefficient as if its weight were 1, and the default σ² from InverseGamma(2, 1).

    The sites are centred, so that they mean the same under every guide and for new rows. With
    p > n or columns in very different units, ``sample(method="nuts")`` runs the same model in
    coordinates that suit NUTS far better.

    Args:
        prior: one of ``priors``; by default ``priors.Laplace()``, whatever the shape of X.
        X, sigma2, family, fit_intercept, offset, sample_weight: as for ``sample``.
        y: the outcomes, or None to draw them.
        observe: whether there is a ``y`` site.

    Returns:
        The linear predictor.

    Example:
        >>> from numpyro.handlers import substitute, trace
        >>> fixed = substitute(model, {"scale": 1.0, "coef": np.ones(1), "intercept": 0.0})
        >>> list(trace(fixed).get_trace([[1.0], [2.0]], [1.0, 3.0], sigma2=1.0))
        ['sigma', 'scale', 'coef_scale', 'coef', 'intercept', 'rows', 'y']
    """
    likelihood, names, index = read_family(family), column_names(X), row_index(X, y)
    y, X = match_rows("y", y, index), as_matrix(read_matrix(X))
    if y is not None:
        y, likelihood = likelihood.read(y, len(X), index, "y")
    elif observe and not likelihood.has_independent_rows:
        raise ValueError("Cox's model has no law for the times, so it needs y")
    offset = as_offset(offset, len(X), index)
    weights = None if sample_weight is None else as_weights(sample_weight, len(X), index)
    centred = fit_intercept or not likelihood.has_intercept
    if centred:
        blurring.refuse_before_rounding("X", X, names)
        blurring.refuse_before_rounding("y", y if y is not None and likelihood.is_location else ())
    X = checks.as_float("X", X)
    checks.require_finite_columns(X, names)
    X, p = jnp.asarray(X), X.shape[1]
    prior, noise = read_prior(prior, names), read_noise(sigma2, likelihood)
    prior.require_columns(p)
    if prior.weights is not None:
        checks.require_finite("The prior's weights (drop a column to leave it out)", prior.weights)
    prior = resolve_prior(X, prior, likelihood, centred, weights)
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
        noise = noise or default_noise(y - (0 if offset is None else offset), p, centred, weights)

    def predictor(coef: Array) -> Array:
        eta = X @ coef if offset is None else X @ coef + offset
        has_intercept = fit_intercept and likelihood.has_intercept
        return eta + numpyro.sample("intercept", Flat()) if has_intercept else eta

    if observe:
        return joint(prior, noise, likelihood, predictor, y, weights=weights)
    # A model that has its own likelihood may have its own site of this name.
    with numpyro.handlers.block(hide=["sigma"]):
        _, coef = sample_parameters(prior, noise, likelihood)
    return predictor(coef)
