"""The Gibbs sampler as a kernel for ``numpyro.infer.MCMC``."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.mcmc import MCMCKernel

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.numerics.tracing import compiled
from bayeslasso_jax.posterior.density.numpyro_model import model
from bayeslasso_jax.posterior.density.target import Frame, Request, Target, prepare, read_request
from bayeslasso_jax.posterior.entry import read_strategy
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler, GibbsState
from bayeslasso_jax.posterior.gibbs.scales import Scales
from bayeslasso_jax.posterior.sampling.chain import Start
from bayeslasso_jax.posterior.sampling.starts import choose_starts
from bayeslasso_jax.priors import Prior

Sites = dict[str, Array]


class KernelState(NamedTuple):
    z: Sites
    failed: Array
    i: Array
    rng_key: Array
    gibbs: GibbsState
    sampler: GibbsSampler
    frame: Frame


class Gibbs(MCMCKernel):
    """``MCMC(Gibbs(prior), num_warmup=500, num_samples=1000).run(key, X, y)``.

    The arguments are those of ``sample``, and ``run`` also takes the keywords of ``model``. The
    samples have the sites of ``model``, so they serve ``Predictive`` and ``log_likelihood``. If the
    linear algebra fails they are NaN from there on, and the extra field ``failed`` is true.
    NumPyro traces the kernel, so it follows JAX's precision. ``sample`` runs it faster,
    because it draws its random numbers in bulk.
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
        self._names: labels.Names | None = None

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return ("z", "failed")

    @property
    def model(self) -> Callable[..., Array]:
        """``bayeslasso_jax.model``, with this kernel's arguments as its defaults.

        Once the kernel has run on a frame, new rows are matched to that frame's columns by name.
        """

        def bound(*args: Any, **kwargs: Any) -> Array:
            arguments = self._arguments(args, kwargs)
            return model(
                **arguments | {"X": labels.match_columns("X", arguments["X"], self._names)}
            )

        return bound

    def _arguments(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        return self._options | dict(zip(("X", "y", *self._options), args, strict=False)) | kwargs

    def _read(self, args: tuple, kwargs: dict[str, Any]) -> tuple[Request, str]:
        request = read_request(**self._arguments(args, kwargs))
        return request, read_strategy(self._strategy, *request.data.X.shape)

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        if init_params is not None:
            raise ValueError("Gibbs chooses its own starting points; leave init_params at None")
        request, strategy = self._read(model_args, model_kwargs)
        self._names = labels.column_names(self._arguments(model_args, model_kwargs)["X"])
        typed = jnp.issubdtype(rng_key.dtype, jax.dtypes.prng_key)
        keys = rng_key if typed else jax.random.wrap_key_data(rng_key)

        def start(key: Array) -> KernelState:
            return _start(key, request, num_warmup, strategy=strategy)

        return jax.vmap(start)(keys) if keys.ndim else start(keys)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        return jax.vmap(_sweep)(state) if state.i.ndim else _sweep(state)

    def update(self, key: Array, sites: Sites, X: Any, y: Any, **arguments: Any) -> Sites:
        """One sweep from the current ``sites``: the ``gibbs_fn`` of NumPyro's ``HMCGibbs``.

        Args:
            sites: the values of all of ``model``'s sample sites but ``y``. The same come back.
            X, y: the data given the rest of the model. Subtract its other terms from a Gaussian y.
            arguments: those of ``model``, such as a prior that depends on other sites.
        """
        request, strategy = self._read((X, y), arguments)
        return _update(checks.as_key(key), sites, request, strategy=strategy)


def _prepare(request: Request) -> tuple[Target, Frame]:
    (target, frame), data = prepare(request), request.data
    x_mean, y_mean = frame.x_mean + data.x_shift, frame.y_mean + data.y_shift
    return target, frame._replace(x_mean=x_mean, y_mean=y_mean)


@compiled("strategy")
def _start(key: Array, request: Request, num_warmup: Array, strategy: str) -> KernelState:
    (target, frame), (rank_key, start_key, key) = _prepare(request), jax.random.split(key, 3)
    # NumPyro does not say which chain this is, so each takes one of the starts at random.
    rank = jax.random.randint(rank_key, (1,), 0, 4)
    start = jax.tree.map(
        lambda x: x[0], choose_starts(request, target, strategy, start_key[None], rank)[0]
    )
    sampler = GibbsSampler.build(target, strategy, num_warmup)
    return _publish(jnp.int32(0), key, sampler.start(start_key, start), sampler, frame)


@compiled()
def _sweep(state: KernelState) -> KernelState:
    sampler, (sweep_key, key) = state.sampler, jax.random.split(state.rng_key)
    gibbs = sampler.sweep(state.gibbs, sampler.roll(sweep_key), state.i)
    return _publish(state.i + 1, key, gibbs, sampler, state.frame)


@compiled("strategy")
def _update(key: Array, sites: Sites, request: Request, strategy: str) -> Sites:
    (target, frame), keys = _prepare(request), jax.random.split(key, 3)
    prior, sampler = target.prior, GibbsSampler.build(target, strategy, 0)
    if set(sites) != (wanted := _sample_sites(target, frame)):
        raise ValueError(f"sites must be {sorted(wanted)}, but they are {sorted(sites)}")
    log_sigma = 0.5 * jnp.log(jnp.asarray(sites.get("sigma2", target.noise.known)))
    now = Scales(jnp.log(sites.get("scale", prior.scale)), log_sigma)
    coef, shrunk = sites["coef"], frame.widths > 0
    local = sites.get("local_scales", jnp.ones_like(coef))

    # What the sites do not hold is drawn given them: the θ of a column that is not shrunk, which
    # follows the prior, and the local variances.
    unused = local * prior.unit().sample(keys[0], coef.shape)
    u = jnp.where(shrunk, coef / jnp.where(shrunk, frame.widths, 1) / now.absolute(prior), unused)
    theta, randoms = u * now.absolute(prior), sampler.roll(keys[1])
    variances = prior.draw_variances(u, local**2, randoms.local_normal, randoms.local_uniform)
    eta = request.data.X @ coef + (request.data.x_shift @ coef + sites.get("intercept", 0))
    gibbs = sampler.start(key, Start(*now, variances, theta))._replace(gamma=eta @ target.basis)
    drawn = _sweep(KernelState({}, gibbs.failed, jnp.int32(0), keys[2], gibbs, sampler, frame)).z
    return {name: drawn[name] for name in sites}


def _sample_sites(target: Target, frame: Frame) -> set[str]:
    sampled = {
        "coef": True,
        "intercept": frame.layout.fit_intercept,
        "sigma2": target.noise.known is None,
        "scale": target.prior.learns_scale,
        "local_scales": target.prior.local_scale() is not None,
    }
    return {name for name, present in sampled.items() if present}


def _publish(
    i: Array, key: Array, gibbs: GibbsState, sampler: GibbsSampler, frame: Frame
) -> KernelState:
    target, draw = sampler.target, sampler.report(gibbs)
    coef, intercept = frame.restore(draw.theta, draw.gamma)
    values = {
        "coef": coef,
        "intercept": intercept,
        "sigma2": draw.sigma**2,
        "scale": draw.scale,
        "local_scales": draw.local_scales,
        "sigma": draw.sigma,
        "coef_scale": gibbs.scales.absolute(target.prior),
    }
    names = _sample_sites(target, frame) | {"sigma", "coef_scale"}
    failed = gibbs.failed | (target.status != Status.OK.value)
    sites = jax.tree.map(lambda x: jnp.where(failed, jnp.nan, x), {k: values[k] for k in names})
    return KernelState(sites, failed, i, key, gibbs, sampler, frame)
