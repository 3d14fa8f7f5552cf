"""``sample``: from data and a prior to posterior draws."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.tracing import compiled, is_traced
from bayeslasso_jax.posterior.density.target import Request, prepare, read_request
from bayeslasso_jax.posterior.gibbs import systems
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler
from bayeslasso_jax.posterior.result import Posterior, collect
from bayeslasso_jax.posterior.sampling import driver
from bayeslasso_jax.posterior.sampling.chain import Sampler
from bayeslasso_jax.posterior.sampling.nuts import NutsSampler
from bayeslasso_jax.posterior.sampling.starts import choose_starts
from bayeslasso_jax.priors import Prior

_NUMBERS_PER_BLOCK = 2**16


@direct_in_float64
def sample(
    key: Array,
    X: Any,
    y: Any,
    prior: Prior | None = None,
    sigma2: Any = None,
    method: str = "gibbs",
    family: str = "gaussian",
    fit_intercept: bool = True,
    *,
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
    """Draw from the posterior of y ~ N(c + Xβ, σ²), or of the logistic model. c is never shrunk.

    A direct call computes in float64. Under ``jit`` and ``vmap`` it follows JAX's precision, and a
    failure gives NaN draws and a ``status``. To differentiate a mean, use ``expectation``.

    Args:
        key: a JAX random key.
        X: the predictors, shape (n, p). A frame's column names are kept.
        y: the outcomes, shape (n,).
        prior: one of ``priors``. The default, ``priors.Laplace()``, is free of units.
        sigma2: the noise variance if it is known, a NumPyro ``InverseGamma``, "jeffreys" for
            p(σ²) ∝ 1/σ², or None for a weak and proper default.
        method: "gibbs" or "nuts". Both draw from the same posterior, and Gibbs is far faster.
        family: "gaussian" or "binomial".
        fit_intercept: whether to include c.
        num_chains: outside a trace they share the CPU's cores.
        num_warmup: sweeps of each chain that tune it and are dropped.
        num_samples: draws kept from each chain.
        thin: sweeps per draw kept; by default 1, but 4 of the cheap "coordinate" sweeps, and 2
            "kernel" sweeps for a binomial outcome.
        strategy: how Gibbs draws β: "gram" (a p × p factorisation), "kernel" (n × n) or
            "coordinate" (none). By default it is chosen from n and p.
        target_accept: the acceptance rate that NUTS tunes to; higher means smaller steps.
        keep_local_scales: also store each coefficient's latent scale.
        progress: show a progress bar; None shows one only on a terminal.
        feature_names: names for the columns, if X is not a frame.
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
    request = refuse_derivatives(read_request(X, y, prior, sigma2, family, fit_intercept, names))
    n, p = request.data.X.shape

    mixture = request.prior.local_scale() is not None
    if method == "gibbs" and target_accept is None:
        strategy = read_strategy(strategy, n, p)
        block = min(max(_NUMBERS_PER_BLOCK // p, 4), 250)
    elif method == "nuts" and strategy is None:
        if keep_local_scales and not mixture:
            raise ValueError('NUTS integrates this prior\'s local scales out; use method="gibbs"')
        if target_accept is None:
            target_accept = 0.99 if mixture else 0.8
        checks.require("target_accept", target_accept, lambda a: 0 < a < 1, "between 0 and 1")
        block = 25
    else:
        raise ValueError(
            'method must be "gibbs", which takes strategy, or "nuts", which takes target_accept; '
            f"got method={method!r}, strategy={strategy!r}, target_accept={target_accept!r}"
        )
    thin = thin or _default_thin(strategy, request)
    side = {"gram": p, "kernel": n}.get(strategy or "", 0)
    driver.require_room(
        num_chains * num_samples, (1 + keep_local_scales) * p + 4, 4 * num_chains * side**2
    )

    plan = driver.Plan(block, keep_local_scales)
    chains = _start(
        key,
        request,
        plan,
        num_warmup,
        target_accept,
        strategy=strategy,
        num_chains=num_chains,
        nuts_warmup=num_warmup if method == "nuts" else None,
    )
    chains, record = driver.run(chains, num_warmup, num_samples, thin, progress)
    return collect(request.data, chains, record, names, thin)


def _default_thin(strategy: str | None, request: Request) -> int:
    if strategy == "coordinate":
        return 4
    # With so many columns the classes are separable, and the augmented chain moves slowly.
    return 2 if strategy == "kernel" and not request.family.quadratic else 1


def read_strategy(strategy: str | None, n: int, p: int) -> str:
    if strategy is not None and strategy not in systems.STRATEGIES:
        raise ValueError(f"strategy must be one of {systems.STRATEGIES}, but it is {strategy!r}")
    return strategy or systems.choose_strategy(n, p)


@compiled("strategy", "num_chains", "nuts_warmup")
def _start(
    key: Array,
    request: Request,
    plan: driver.Plan,
    num_warmup: Array,
    target_accept: Array | None,
    strategy: str | None,
    num_chains: int,
    nuts_warmup: int | None,
) -> driver.Chains:
    """NumPyro's schedule of adaptation is static, so only Gibbs can trace its warm-up length."""
    target, frame = prepare(request)
    sampler: Sampler
    if strategy is not None:
        sampler = GibbsSampler.build(target, strategy, num_warmup)
    else:
        assert nuts_warmup is not None
        sampler = NutsSampler.build(target, jnp.asarray(target_accept), nuts_warmup)
    pilot = read_strategy(strategy, *target.Z.shape)
    keys = jax.random.split(key, (2, num_chains))
    starts, survey = choose_starts(request, target, pilot, keys[1], jnp.arange(num_chains))
    states = jax.vmap(sampler.start)(keys[1], starts)
    return driver.Chains(sampler, frame, plan, keys[0], states, jnp.int32(0), survey)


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
