"""The regression as a NumPyro model."""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array

from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.inputs import blurring, checks
from bayeslasso_jax.inputs.data import as_matrix
from bayeslasso_jax.inputs.labels import column_names, match_rows, row_index
from bayeslasso_jax.numerics.tracing import precise
from bayeslasso_jax.posterior.density.joint import joint, sample_parameters
from bayeslasso_jax.posterior.density.noise import (
    NoisePrior,
    default_noise,
    read_noise,
)
from bayeslasso_jax.posterior.density.target import read_prior, resolve_prior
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
    observe: bool = True,
) -> Array:
    """The model that ``sample`` draws from, for NUTS, SVI, ``Predictive`` or a larger model.

    The sample sites are ``sigma2`` and ``scale`` (unless fixed), ``local_scales`` (the horseshoe
    only), ``share`` and ``slab_scale`` (the sparse priors only), ``coef``, ``intercept`` and ``y``.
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
        X, sigma2, family, fit_intercept: as for ``sample``.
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
    likelihood, names = get_family(family), column_names(X)
    y, X = match_rows("y", y, row_index(X)), as_matrix(X)
    y = y if y is None else likelihood.read(y, len(X), None, "y")[0]
    if fit_intercept:
        blurring.refuse_before_rounding("X", X, names)
        blurring.refuse_before_rounding("y", () if y is None else y)
    X = checks.as_float("X", X)
    checks.require_finite_columns(X, names)
    X, p = jnp.asarray(X), X.shape[1]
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

    def predictor(coef: Array) -> Array:
        return X @ coef + numpyro.sample("intercept", Flat()) if fit_intercept else X @ coef

    if observe:
        return joint(prior, noise, likelihood, predictor, y)
    # A model that has its own likelihood may have its own site of this name.
    with numpyro.handlers.block(hide=["sigma"]):
        _, coef = sample_parameters(prior, noise, likelihood)
    return predictor(coef)
