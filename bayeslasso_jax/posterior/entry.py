"""``sample``: from data and a prior to posterior draws."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.designs.sparse import SMALL_SPARSE
from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.request import Request, read_request
from bayeslasso_jax.posterior.density.target import Target, prepare
from bayeslasso_jax.posterior.density.whitening import NEEDS_GIBBS
from bayeslasso_jax.posterior.gibbs.indicators import room_beside_sparse
from bayeslasso_jax.posterior.gibbs.strategies import read_strategy
from bayeslasso_jax.posterior.questions.on_host import host_matrix
from bayeslasso_jax.posterior.result import Model, Posterior, collect
from bayeslasso_jax.posterior.sampling import driver
from bayeslasso_jax.posterior.sampling.methods import ByGibbs, ByNuts, Method
from bayeslasso_jax.posterior.sampling.starts import choose_starts
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.priors.sparse import SparsePrior

_SMALL = 50_000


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
        X: the predictors, shape (n, p), dense or sparse. A frame's column names are kept.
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
    for name, value, least in (
        ("num_chains", num_chains, 1),
        ("num_warmup", num_warmup, 0),
        ("num_samples", num_samples, 1),
        ("thin", 1 if thin is None else thin, 1),
    ):
        checks.require_count(name, value, least)
    key = checks.as_key(key)
    names = labels.read_names("feature_names", feature_names, labels.column_names(X))
    expanded = 0 if strategy == "iterative" else SMALL_SPARSE
    request = read_request(
        X, y, prior, sigma2, family, fit_intercept, names, offset, sample_weight, expanded
    )
    request = refuse_derivatives(request)
    shape = request.data.X.shape
    kind = _read_method(
        method, request, shape, strategy, target_accept, num_warmup, keep_local_scales
    )
    lengths = Lengths(num_chains, num_warmup, num_samples, thin)
    return _run(key, request, kind, lengths, names, keep_local_scales, progress)


class Lengths(NamedTuple):
    num_chains: int
    num_warmup: int
    num_samples: int
    thin: int | None


def refit(posterior: Posterior, num_samples: int, kept: np.ndarray) -> Posterior:
    """The same model, on the rows that are ``kept``, with about twice ``num_samples`` draws.

    A small problem keeps its padded shape and its chains, so that nothing is compiled again.
    """
    data, family, prior, noise, layout, weights = precision.on_host(posterior.model.request)
    X, by_row = host_matrix(data.X), (data.y, data.offset_for(family), weights)
    y, offset, weights = jax.tree.map(lambda x: np.asarray(x, np.float64)[kept], by_row)
    y, family = family.unread(y)
    small, num_warmup = math.prod(X.shape) <= _SMALL, min(num_samples, 250)
    chains = min(max(len(posterior.coef), 2), 4) if small else 2
    lengths = Lengths(chains, num_warmup, -(-2 * num_samples // chains), None)
    with precision.direct_call():
        key = jax.random.fold_in(posterior.chains.keys[0], 2**31 + np.argmin(kept))
        model = prior, noise, family, layout.centred
        request = read_request(X[kept], y, *model, posterior.names, offset, weights, SMALL_SPARSE)
        shape = X.shape if small else request.data.X.shape
        kind = _read_method(None, request, shape, None, None, num_warmup, False)
        rows = len(posterior.chains.sampler.target.y) if small else 0
        return _run(key, request, kind, lengths, posterior.names, False, False, rows)


def _run(
    key: Array,
    request: Request,
    kind: Method,
    lengths: Lengths,
    names: Any,
    keep_local_scales: bool,
    progress: bool | None,
    least_rows: int = 0,
) -> Posterior:
    (n, p), (num_chains, num_warmup, num_samples, thin) = request.data.X.shape, lengths
    thin = thin or kind.default_thin(request.family, request.prior)
    # A sparse prior's chain also holds a whitened copy of X, and rows of XᵀX.
    held = (
        2
        * min(room_beside_sparse(n, p) if request.is_sparse else n, p)
        * p
        * isinstance(request.prior, SparsePrior)
    )
    working = num_chains * (4 * kind.side(n, p) ** 2 + held)
    driver.require_room(num_chains * num_samples, (1 + keep_local_scales) * p + 4, working)

    target, coordinates, resolved = prepare(request)
    arguments = key, kind, kind.prepare(target, least_rows)
    options = {
        "num_chains": int(num_chains),
        "default_scale": request.prior.scale is None,
        "keep_local_scales": bool(keep_local_scales),
    }
    # On a first call, the chains' program compiles beside the one that starts them.
    if (shapes := _start.prepare(*arguments, **options)) is not None:
        driver.prepare(shapes)
    chains = _start(*arguments, **options)
    chains, record = driver.run(chains, coordinates, num_warmup, num_samples, thin, progress)
    return collect(Model(request, resolved, coordinates), chains, record, names, thin)


def _read_method(
    method: str | None,
    request: Request,
    shape: tuple[int, ...],
    strategy: str | None,
    target_accept: Any,
    num_warmup: int,
    keep_local_scales: bool,
) -> Method:
    n, p = shape
    if method is None:
        method = "gibbs" if request.suits_gibbs or strategy else "nuts"
    if method == "gibbs" and target_accept is None:
        return ByGibbs(read_strategy(strategy, n, p, request), num_warmup)
    if method != "nuts" or strategy is not None:
        raise ValueError(
            'method must be "gibbs", which takes strategy, or "nuts", which takes target_accept; '
            f"got method={method!r}, strategy={strategy!r}, target_accept={target_accept!r}"
        )
    if not request.prior.has_density:
        raise ValueError(NEEDS_GIBBS)
    mixture = request.prior.local_scale() is not None
    if keep_local_scales and not mixture:
        raise ValueError('NUTS integrates this prior\'s local scales out; use method="gibbs"')
    if target_accept is None:
        target_accept = 0.99 if mixture else 0.9 if isinstance(request.prior, SparsePrior) else 0.8
    checks.require("target_accept", target_accept, lambda a: 0 < a < 1, "between 0 and 1")
    return ByNuts(target_accept, int(num_warmup))


@compiled("num_chains", "default_scale", "keep_local_scales")
def _start(
    key: Array,
    method: Method,
    target: Target,
    *,
    num_chains: int,
    default_scale: bool,
    keep_local_scales: bool,
) -> driver.Chains:
    sampler, keys = method.build(target), jax.random.split(key, (2, num_chains))
    ranks = jnp.arange(num_chains)
    starts, survey = choose_starts(*method.pilot(target), default_scale, keys[1], ranks)
    starts = jax.vmap(method.settle, (None, 0, 0))(target, keys[1], starts)
    states = jax.vmap(sampler.start)(keys[1], starts)
    recording = driver.Recording(method.block(target), keep_local_scales)
    return driver.Chains(sampler, recording, keys[0], states, jnp.int32(0), survey)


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
