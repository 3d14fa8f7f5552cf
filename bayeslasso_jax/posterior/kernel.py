"""The Gibbs sampler as a kernel for ``numpyro.infer.MCMC``."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.mcmc import MCMCKernel

from bayeslasso_jax.posterior.gibbs import GibbsSampler, GibbsState
from bayeslasso_jax.posterior.sampling import read_strategy
from bayeslasso_jax.posterior.target import Frame, Request, prepare, read_request
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.tracing import compiled


class KernelState(NamedTuple):
    z: dict[str, Array]
    failed: Array
    i: Array
    rng_key: Array
    gibbs: GibbsState
    sampler: GibbsSampler
    frame: Frame


class Gibbs(MCMCKernel):
    """``MCMC(Gibbs(prior), num_warmup=500, num_samples=1000).run(key, X, y)``.

    The arguments are those of ``sample``, and ``run`` also takes the keywords of ``model``. The
    samples are ``coef``, ``intercept``, ``sigma`` and ``scale``. If the linear algebra fails they
    are NaN from there on, and the extra field ``failed`` is true. ``sample`` is the faster way to
    run this kernel, because it draws its random numbers in bulk.
    """

    def __init__(
        self,
        prior: Prior | None = None,
        sigma2: Any = None,
        *,
        family: str = "gaussian",
        fit_intercept: bool = True,
        strategy: str | None = None,
    ) -> None:
        self._options = {
            "prior": prior,
            "sigma2": sigma2,
            "family": family,
            "fit_intercept": fit_intercept,
        }
        self._strategy = strategy

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return ("z", "failed")

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        if init_params is not None:
            raise ValueError("Gibbs chooses its own starting points; leave init_params at None")
        given = dict(zip(("X", "y", *self._options), model_args, strict=False))
        request = read_request(**(self._options | given | model_kwargs))
        strategy = read_strategy(self._strategy, *request.data.X.shape)
        typed = jnp.issubdtype(rng_key.dtype, jax.dtypes.prng_key)
        keys = rng_key if typed else jax.random.wrap_key_data(rng_key)

        def start(key: Array) -> KernelState:
            return _start(key, request, num_warmup, strategy=strategy)

        return jax.vmap(start)(keys) if keys.ndim else start(keys)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        return jax.vmap(_sweep)(state) if state.i.ndim else _sweep(state)


@compiled("strategy")
def _start(key: Array, request: Request, num_warmup: Array, strategy: str) -> KernelState:
    target, frame = prepare(request)
    data = request.data
    frame = frame._replace(x_mean=frame.x_mean + data.x_shift, y_mean=frame.y_mean + data.y_shift)
    sampler, (start_key, key) = (
        GibbsSampler.build(target, strategy, num_warmup),
        jax.random.split(key),
    )
    return _publish(jnp.int32(0), key, sampler.start(start_key), sampler, frame)


@compiled()
def _sweep(state: KernelState) -> KernelState:
    sampler, (sweep_key, key) = state.sampler, jax.random.split(state.rng_key)
    gibbs = sampler.sweep(state.gibbs, sampler.roll(sweep_key), state.i)
    return _publish(state.i + 1, key, gibbs, sampler, state.frame)


def _publish(
    i: Array, key: Array, gibbs: GibbsState, sampler: GibbsSampler, frame: Frame
) -> KernelState:
    draw, failed = sampler.report(gibbs), gibbs.failed | ~sampler.target.valid
    coef, intercept = frame.restore(draw.theta, draw.gamma)
    sites = {"coef": coef, "intercept": intercept, "sigma": draw.sigma, "scale": draw.scale}
    sites = {name: jnp.where(failed, jnp.nan, value) for name, value in sites.items()}
    return KernelState(sites, failed, i, key, gibbs, sampler, frame)
