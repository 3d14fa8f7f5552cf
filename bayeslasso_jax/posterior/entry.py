"""``sample``: from data and a prior to posterior draws."""

import dataclasses
from typing import Any

import jax
from jax import Array

from bayeslasso_jax.designs.sparse import SMALL_SPARSE
from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.request import ByShape, Request, read_frame, read_request
from bayeslasso_jax.posterior.result import Posterior
from bayeslasso_jax.posterior.running import Lengths, read_method, run
from bayeslasso_jax.priors import Prior


@direct_in_float64
def sample(
    key: Array,
    X: Any,
    y: Any,
    prior: Prior | None = None,
    sigma2: Any = None,
    method: str | None = None,
    family: str | Family = "gaussian",
    fit_intercept: bool = True,
    *,
    offset: Any = None,
    sample_weight: Any = None,
    unshrunk: Any = None,
    fill_missing: bool = False,
    num_chains: int = 4,
    num_warmup: int = 500,
    num_samples: int = 1000,
    thin: int | None = None,
    strategy: str | None = None,
    target_accept: float | None = None,
    keep_local_scales: bool = False,
    progress: bool | None = False,
    feature_names: Any = None,
) -> Posterior:
    """Draw from the posterior of y ~ N(c + Xβ, σ²), or of another family. c is never shrunk.

    A direct call computes in float64. Under ``jit`` and ``vmap`` it follows JAX's precision, and a
    failure gives NaN draws and a ``status``. To differentiate a mean, use ``expectation``.

    Args:
        key: a JAX random key.
        X: the predictors, shape (n, p), dense or sparse. A frame's column names are kept, and
            each of its categories gets a scale of its own.
        y: the outcomes, shape (n,), or (n, 2) for Cox's model.
        prior: one of ``priors``. The default is free of units: ``priors.Laplace()`` for up to 15
            columns with over twice as many rows, and otherwise ``priors.LaplacePlusSparse()``.
        sigma2: the noise variance if it is known, a NumPyro ``InverseGamma``, "jeffreys" for
            p(σ²) ∝ 1/σ², or None for a weak and proper default.
        method: "gibbs" or "nuts". Both draw from the same posterior. Gibbs is far faster, and is
            the default for every built-in family.
        family: "gaussian", "student_t", "binomial", "poisson", "negative_binomial", "cox", or a
            ``families.Family``.
        fit_intercept: whether to include c.
        offset: a known term of each row's linear predictor, such as the log of an exposure.
        sample_weight: how many times each row counts. Not normalised: larger weights give a
            narrower posterior.
        unshrunk: the names of columns that get a flat prior, as with a weight of 0.
        fill_missing: fill missing cells from the training rows, and add indicators of them.
        num_chains: outside a trace they share the CPU's cores.
        num_warmup: sweeps of each chain that tune it and are dropped.
        num_samples: draws kept from each chain.
        thin: sweeps per draw kept; by default 1, but 4 of the cheap "coordinate" sweeps, and 2
            "kernel" sweeps for other than Gaussian; and three times that for the horseshoe.
        strategy: how Gibbs draws β: "gram" (a p × p factorisation), "kernel" (n × n),
            "coordinate" or "iterative" (none). By default it is chosen from n and p, and is
            "iterative" for a large sparse X.
        target_accept: the acceptance rate that NUTS tunes to; higher means smaller steps.
        keep_local_scales: also store each coefficient's latent scale.
        progress: show a progress bar; None shows one only on a terminal.
        feature_names: names for the columns, if X is not a frame.

    Returns:
        A ``Posterior``.

    Example:
        >>> X = np.arange(12.0)[:, None]
        >>> y = 2 * X[:, 0] + np.tile([0.3, -0.3, -0.3, 0.3], 3)
        >>> posterior = sample(jax.random.key(0), X, y)
        >>> posterior.coef.shape, round(float(posterior.coef.mean()), 1)
        ((4, 1000, 1), 2.0)
    """
    lengths = Lengths.read(num_chains, num_warmup, num_samples, thin)
    key = checks.as_key(key)
    names = labels.read_names("feature_names", feature_names, labels.column_names(X))
    prior = ByShape() if prior is None else prior
    encoded, prior = read_frame(X, y, prior, family, fit_intercept, unshrunk, fill_missing, names)
    X, names = encoded.X, encoded.encoding.names if encoded.encoding else names
    expanded = 0 if strategy == "iterative" else SMALL_SPARSE
    request = read_request(
        X, y, prior, sigma2, family, fit_intercept, names, offset, sample_weight, expanded
    )
    request = refuse_derivatives(request)
    shape = request.data.X.shape
    kind = read_method(
        method, request, shape, strategy, target_accept, num_warmup, keep_local_scales
    )
    posterior = run(key, request, kind, lengths, names, keep_local_scales, progress)
    return dataclasses.replace(posterior, encoding=encoded.encoding)


def refuse_derivatives(request: Request) -> Request:
    return _guard(request) if is_traced(request) else request


@jax.custom_jvp
def _guard(request: Request) -> Request:
    return request


@_guard.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "The draws of a sampler cannot be differentiated: that would ignore the accept and reject "
        "steps and give a biased number. Use bayeslasso_jax.expectation() for the derivative of a "
        "posterior mean, or pass the inputs through jax.lax.stop_gradient."
    )
