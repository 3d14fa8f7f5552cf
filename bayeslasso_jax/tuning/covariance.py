"""Posterior means that can be differentiated: d E[f] = E[df] + Cov(f, d log p)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.infer.util import log_density

from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs.labels import read_names
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.tracing import is_traced, precise
from bayeslasso_jax.posterior import Posterior, sample
from bayeslasso_jax.posterior.density.joint import joint
from bayeslasso_jax.posterior.density.noise import default_noise
from bayeslasso_jax.posterior.density.request import ByShape, Request, read_frame, read_request
from bayeslasso_jax.posterior.density.target import resolve_prior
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
    family: str | Family = "gaussian",
    fit_intercept: bool = True,
    offset: Any = None,
    sample_weight: Any = None,
    unshrunk: Any = None,
    fill_missing: bool = False,
    method: str | None = None,
    num_chains: int = 4,
    num_warmup: int = 500,
    num_samples: int = 1000,
    thin: int | None = None,
    strategy: str | None = None,
    target_accept: float | None = None,
    keep_local_scales: bool = False,
    progress: bool | None = False,
    feature_names: Any = None,
) -> Any:
    """The posterior mean of ``f(coef)``, which may be any pytree of arrays.

    JAX can differentiate it, to any order, in the prior's scale or hyperprior, its weights, sigma2,
    the data and whatever ``f`` closes over; ``f`` need not be differentiable in ``coef``. The
    draws are held fixed and weighted by their joint density over its present value. Those weights
    are all equal, and their derivative gives the covariance identity. Derivatives have Monte Carlo
    error as the mean does, and usually more. Outside ``jit`` and ``vmap``, chains that have not
    mixed give a ``NotMixedWarning``.

    Args:
        f: a function of one vector of coefficients.
        key, X, y, prior, sigma2, family, fit_intercept, offset, sample_weight, unshrunk,
            fill_missing, method, num_chains, num_warmup, num_samples, thin, strategy,
            target_accept, keep_local_scales, progress, feature_names: as for ``sample``.

    Returns:
        The mean, with the structure and shapes of what ``f`` returns.

    Example:
        >>> X = np.arange(12.0)[:, None]
        >>> y = 2 * X[:, 0] + np.tile([0.3, -0.3, -0.3, 0.3], 3)
        >>> round(float(expectation(jax.random.key(0), lambda coef: coef[0], X, y)), 1)
        2.0
    """
    prior = ByShape() if prior is None else prior
    reading = (
        family,
        fit_intercept,
        unshrunk,
        fill_missing,
        read_names("feature_names", feature_names, None),
    )
    encoded, prior = read_frame(X, y, prior, *reading)
    arguments, feature_names = (
        (encoded.X, y, prior, sigma2),
        None if encoded.encoding else feature_names,
    )
    options: dict[str, Any] = {
        "family": family,
        "fit_intercept": fit_intercept,
        "method": method,
        "num_chains": num_chains,
        "num_warmup": num_warmup,
        "num_samples": num_samples,
        "thin": thin,
        "strategy": strategy,
        "target_accept": target_accept,
        "keep_local_scales": keep_local_scales,
        "progress": progress,
        "feature_names": feature_names,
    }
    if not is_traced((arguments, family, offset, sample_weight)):
        posterior = sample(key, *arguments, offset=offset, sample_weight=sample_weight, **options)
        weights = jnp.full(posterior.sigma.size, 1 / posterior.sigma.size)
    else:
        request = read_request(*arguments, family, fit_intercept, None, offset, sample_weight)
        options["keep_local_scales"] = request.prior.local_scale() is not None
        fixed = jax.tree.map(lambda x: lax.stop_gradient(x) if is_traced(x) else x, request)
        y, options["family"] = fixed.family.unread(fixed.data.y)
        options |= {"offset": fixed.data.offset_for(fixed.family), "sample_weight": fixed.weights}
        posterior = sample(key, fixed.data.X, y, fixed.prior, fixed.noise, **options)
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
    prior = resolve_prior(
        X, request.prior, family, layout.centred, request.weights, request.data.x_shift
    )
    noise = request.noise or default_noise(y, X.shape[1], layout.centred, request.weights)
    offset = request.data.offset_for(family)
    # A column that is left out has no density, as one that is not shrunk has none.
    prior = prior.replace(weights=jnp.where(prior.weights < jnp.inf, prior.weights, 0))

    laws = (
        prior.hyperpriors()
        | family.hyperpriors()
        | ({"scale": prior.scale} if prior.learns_scale else {})
    )
    numbers = posterior.latent | {"scale": posterior.scale}

    def log_joint(draw: tuple) -> Array:
        coef, intercept, sigma, local, numbers = draw
        sites, jacobian = {"coef": coef, "sigma2": sigma**2, "local_scales": local}, jnp.zeros(())
        for name, law in laws.items():
            # Held fixed on the real line, in case the hyperprior's support moves.
            to_support = dist.biject_to(law.support)
            free = lax.stop_gradient(to_support.inv(numbers[name]))
            sites[name] = to_support(free)
            jacobian += jnp.sum(to_support.log_abs_det_jacobian(free, sites[name]))
        model = (prior, noise, family, lambda coef: X @ coef + intercept, y)
        rows = {"offset": offset, "weights": request.weights}
        return jacobian + log_density(joint, model, rows, sites)[0]

    draws = (
        posterior.coef,
        posterior.shifted_intercept,
        posterior.sigma,
        posterior.local_scales,
        {name: numbers[name] for name in laws},
    )
    draws = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), draws)
    at_once = min(max(_NUMBERS_AT_ONCE // len(y), 1), len(draws[0]))
    density = lax.map(jax.checkpoint(log_joint), draws, batch_size=at_once)
    return jax.nn.softmax(density - lax.stop_gradient(density))
