"""Posterior means that can be differentiated: d E[f] = E[df] + Cov(f, d log p)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from bayeslasso_jax.numerics.tracing import compiled, is_traced, precise
from bayeslasso_jax.posterior import Posterior, sample
from bayeslasso_jax.posterior.density.noise import default_noise
from bayeslasso_jax.posterior.density.target import Request, read_request, resolve_prior
from bayeslasso_jax.priors import Prior

_NUMBERS_AT_ONCE = 2**22


def expectation(
    key: Array,
    f: Callable[[Array], Any],
    X: Any,
    y: Any,
    prior: Prior | None = None,
    sigma2: Any = None,
    *,
    family: str = "gaussian",
    fit_intercept: bool = True,
    **sample_options: Any,
) -> Any:
    """The posterior mean of ``f(coef)``, which may be any pytree of arrays.

    JAX can differentiate it, to any order, in the prior's scale or hyperprior, its weights, sigma2,
    X, y and whatever ``f`` closes over; ``f`` itself need not be differentiable in ``coef``. The
    draws are held fixed and weighted by their joint density over its present value. Those weights
    are all equal, and their derivative gives the covariance identity. Derivatives have Monte Carlo
    error as the mean does, and usually more. The other arguments are those of ``sample``. Outside
    ``jit`` and ``vmap``, chains that have not mixed give a ``NotMixedWarning``.
    """
    arguments = X, y, prior, sigma2
    options: dict[str, Any] = sample_options | {"family": family, "fit_intercept": fit_intercept}
    if not is_traced(arguments):
        posterior = sample(key, *arguments, **options)
        weights = jnp.full(posterior.sigma.size, 1 / posterior.sigma.size)
    else:
        request = read_request(*arguments, family, fit_intercept)
        options["keep_local_scales"] = request.prior.local_scale() is not None
        fixed = jax.tree.map(lambda x: lax.stop_gradient(x) if is_traced(x) else x, request)
        posterior = sample(key, fixed.data.X, fixed.data.y, fixed.prior, fixed.noise, **options)
        weights = _weights(request, posterior)
    if not is_traced(posterior):
        posterior.warn_unless_mixed()
    values = precise(jax.vmap(f))(posterior.coef.reshape(len(weights), -1))
    return jax.tree.map(lambda value: _average(weights, value), values)


@compiled()
def _average(weights: Array, values: Array) -> Array:
    return jnp.tensordot(weights, values.astype(weights.dtype), 1)


@compiled()
def _weights(request: Request, posterior: Posterior) -> Array:
    (X, y, *_), family, layout = request.data, request.family, request.layout
    prior = resolve_prior(X, request.prior, family, layout.fit_intercept)
    noise = request.noise or default_noise(y, X.shape[1], layout.fit_intercept)
    shrunk = (prior.weights > 0) & (prior.weights < jnp.inf)

    def log_joint(draw: tuple) -> Array:
        coef, level, sigma, scale, local = draw
        total = jnp.zeros(())
        if noise.known is not None:
            sigma = jnp.sqrt(noise.known)
        else:
            # The normalising constant is the same for every draw, and cancels.
            total += noise.log_density(jnp.log(sigma))
        if prior.learns_scale:
            # Held fixed on the real line, in case the hyperprior's support moves.
            to_support = dist.biject_to(prior.scale.support)
            free = lax.stop_gradient(to_support.inv(scale))
            scale = to_support(free)
            total += prior.scale.log_prob(scale) + to_support.log_abs_det_jacobian(free, scale)
        else:
            scale = prior.scale
        widths = scale * (sigma if prior.noise_scaled else 1) / jnp.where(shrunk, prior.weights, 1)
        widths = widths if local is None else widths * local
        total += jnp.sum(prior.unit().log_prob(coef / widths) - jnp.log(widths), where=shrunk)
        return total + jnp.sum(family.distribution(X @ coef + level, sigma).log_prob(y))

    draws = (
        posterior.coef,
        posterior.level,
        posterior.sigma,
        posterior.scale,
        posterior.local_scales,
    )
    draws = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), draws)
    at_once = min(max(_NUMBERS_AT_ONCE // len(y), 1), len(draws[0]))
    density = lax.map(jax.checkpoint(log_joint), draws, batch_size=at_once)
    return jax.nn.softmax(density - lax.stop_gradient(density))
