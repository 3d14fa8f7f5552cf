"""The Gibbs sampler as a kernel for ``numpyro.infer.MCMC``."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.infer.mcmc import MCMCKernel

from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.keys import is_key
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.posterior.density.numpyro_model import model
from bayeslasso_jax.posterior.density.request import Request, or_laplace, read_request
from bayeslasso_jax.posterior.density.target import Coordinates, Target, compress, prepare
from bayeslasso_jax.posterior.gibbs import randoms
from bayeslasso_jax.posterior.gibbs.coefficients import LocalVariances
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler, GibbsState
from bayeslasso_jax.posterior.gibbs.strategies import Strategy, read_strategy
from bayeslasso_jax.posterior.gibbs.update import Scales
from bayeslasso_jax.posterior.sampling.chain import Start
from bayeslasso_jax.posterior.sampling.starts import choose_starts
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.priors.sparse import SparsePrior

Sites = dict[str, Array]

_KERNELS = ...
"""Stands for the value that the kernel was made with."""


class KernelState(NamedTuple):
    z: Sites
    failed: Array
    i: Array
    rng_key: Array
    gibbs: GibbsState
    sampler: GibbsSampler
    coordinates: Coordinates


class Gibbs(MCMCKernel):
    """The Gibbs sampler as a kernel for ``numpyro.infer.MCMC``.

    ``run`` takes the arguments of ``model``. The samples have its sites, so they serve
    ``Predictive`` and ``log_likelihood``. If the linear algebra fails they are NaN from there on,
    and the extra field ``failed`` is true. NumPyro traces the kernel, so it follows JAX's
    precision. ``sample`` runs it faster, because it draws its random numbers in bulk.

    Args:
        prior: as for ``model``.
        sigma2, family, fit_intercept, strategy: as for ``sample``.

    Example:
        >>> from numpyro.infer import MCMC
        >>> X = np.arange(12.0)[:, None]
        >>> y = 2 * X[:, 0] + np.tile([0.3, -0.3, -0.3, 0.3], 3)
        >>> mcmc = MCMC(Gibbs(), num_warmup=100, num_samples=200, progress_bar=False)
        >>> mcmc.run(jax.random.key(0), X, y)
        >>> round(float(mcmc.get_samples()["coef"].mean()), 1)
        2.0
    """

    def __init__(
        self,
        prior: Prior | None = None,
        sigma2: Any = None,
        *,
        family: str | Family = "gaussian",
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
                **arguments | {"X": labels.select_columns("X", arguments["X"], self._names)}
            )

        return bound

    def _arguments(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        return self._options | dict(zip(("X", "y", *self._options), args, strict=False)) | kwargs

    def _read(self, args: tuple, kwargs: dict[str, Any]) -> tuple[Request, Strategy]:
        arguments = self._arguments(args, kwargs)
        request = read_request(**arguments | {"prior": or_laplace(arguments["prior"])})
        n, p = request.data.X.shape
        return request, read_strategy(self._strategy, n, p, request)

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        if init_params is not None:
            raise ValueError("Gibbs chooses its own starting points; leave init_params at None")
        request, strategy = self._read(model_args, model_kwargs)
        self._names = labels.column_names(self._arguments(model_args, model_kwargs)["X"])
        keys = rng_key if is_key(rng_key) else jax.random.wrap_key_data(rng_key)

        def start(key: Array) -> KernelState:
            return _start(key, request, num_warmup, strategy)

        return jax.vmap(start)(keys) if keys.ndim else start(keys)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        return jax.vmap(_sweep)(state) if state.i.ndim else _sweep(state)

    def update(
        self,
        key: Array,
        sites: Sites,
        X: Any,
        y: Any,
        *,
        prior: Any = _KERNELS,
        sigma2: Any = _KERNELS,
        family: Any = _KERNELS,
        fit_intercept: Any = _KERNELS,
    ) -> Sites:
        """One sweep from the current ``sites``: the ``gibbs_fn`` of NumPyro's ``HMCGibbs``.

        Args:
            key: a JAX random key.
            sites: the values of all of ``model``'s sample sites but ``y``.
            X, y: the data given the rest of the model. Subtract its other terms from a Gaussian y.
            prior, sigma2, family, fit_intercept: in place of the kernel's own, such as a prior that
                depends on other sites.

        Returns:
            The same sites, after the sweep.
        """
        given = zip(self._options, (prior, sigma2, family, fit_intercept), strict=True)
        request, strategy = self._read((X, y), {k: v for k, v in given if v is not _KERNELS})
        if isinstance(request.prior, SparsePrior):
            raise ValueError(
                f"update cannot restore the indicators of {type(request.prior).__name__} from the "
                "sites; use priors.Horseshoe for a sparse block"
            )
        if request.family.hyperpriors() or not request.family.can_augment():
            raise ValueError(
                "update has no warm-up in which to tune itself for this family; "
                "use model(observe=False) with NUTS"
            )
        return _update(checks.as_key(key), sites, request, strategy)


def _prepare(request: Request) -> tuple[Target, Coordinates]:
    (target, coordinates, _), data = prepare(request), request.data
    x_mean, y_mean = coordinates.x_mean + data.x_shift, coordinates.y_mean + data.y_shift
    return target, coordinates._replace(x_mean=x_mean, y_mean=y_mean)


@compiled()
def _start(key: Array, request: Request, num_warmup: Array, strategy: Strategy) -> KernelState:
    (target, coordinates), (rank_key, start_key, key) = _prepare(request), jax.random.split(key, 3)
    # NumPyro does not say which chain this is, so each takes one of the starts at random.
    rank = jax.random.randint(rank_key, (1,), 0, 4)
    target = compress(target)
    starts, _ = choose_starts(target, strategy, request.prior.scale is None, start_key[None], rank)
    start = jax.tree.map(lambda x: x[0], starts)
    sampler = GibbsSampler.build(target, strategy, num_warmup)
    return _publish(jnp.int32(0), key, sampler.start(start_key, start), sampler, coordinates)


@compiled()
def _sweep(state: KernelState) -> KernelState:
    sampler, (sweep_key, key) = state.sampler, jax.random.split(state.rng_key)
    gibbs = sampler.sweep(state.gibbs, sampler.draw_randoms(sweep_key), state.i)
    return _publish(state.i + 1, key, gibbs, sampler, state.coordinates)


@compiled()
def _update(key: Array, sites: Sites, request: Request, strategy: Strategy) -> Sites:
    (target, coordinates), keys = _prepare(request), jax.random.split(key, 3)
    prior, sampler = target.prior, GibbsSampler.build(compress(target), strategy, 0)
    if set(sites) != (wanted := _sample_sites(target, coordinates)):
        raise ValueError(f"sites must be {sorted(wanted)}, but they are {sorted(sites)}")
    log_sigma = 0.5 * jnp.log(jnp.asarray(sites.get("sigma2", target.noise.known)))
    log_groups = jax.tree.map(jnp.log, sites.get("group_factors"))
    now = Scales(jnp.log(sites.get("scale", prior.scale)), log_sigma, log_groups)
    coef, shrunk = sites["coef"], coordinates.widths > 0
    local = sites.get("local_scales", jnp.ones_like(coef))

    # What the sites do not hold is drawn given them: the θ of a column that is not shrunk, which
    # follows the prior, and the local variances.
    unused = local * prior.unit().sample(keys[0], coef.shape)
    u = jnp.where(
        shrunk, coef / jnp.where(shrunk, coordinates.widths, 1) / now.absolute(prior), unused
    )
    theta, update = u * now.absolute(prior), LocalVariances()
    variances = update.draw(target, u, local**2, *randoms.draw(keys[1], [update.needs(target)]))
    eta = request.data.X @ coef + (request.data.x_shift @ coef + sites.get("intercept", 0))
    gibbs = sampler.start(key, Start(*now[:2], variances, theta, None, log_groups))._replace(
        gamma=eta @ target.basis
    )
    drawn = _sweep(
        KernelState({}, gibbs.failed, jnp.int32(0), keys[2], gibbs, sampler, coordinates)
    ).z
    return {name: drawn[name] for name in sites}


def _sample_sites(target: Target, coordinates: Coordinates) -> set[str]:
    sampled = {
        "coef": True,
        "intercept": coordinates.layout.fit_intercept,
        "sigma2": target.noise.known is None,
        "scale": target.prior.learns_scale,
        "local_scales": target.prior.local_scale() is not None,
    }
    learned = target.prior.hyperpriors() | target.family.hyperpriors()
    return {name for name, present in sampled.items() if present} | set(learned)


def _publish(
    i: Array, key: Array, gibbs: GibbsState, sampler: GibbsSampler, coordinates: Coordinates
) -> KernelState:
    target, draw = sampler.target, sampler.report(gibbs)
    coef, intercept = coordinates.restore(draw.theta, draw.gamma)
    values = {
        "coef": coef,
        "intercept": intercept,
        "sigma2": draw.sigma**2,
        "scale": draw.scale,
        "local_scales": draw.local_scales,
        "sigma": draw.sigma,
        "coef_scale": Scales(*gibbs.scales[:2]).absolute(target.prior),
        **draw.latent,
    }
    names = _sample_sites(target, coordinates) | {"sigma", "coef_scale"}
    failed = gibbs.failed | (target.status != Status.OK.value)
    sites = jax.tree.map(lambda x: jnp.where(failed, jnp.nan, x), {k: values[k] for k in names})
    return KernelState(sites, failed, i, key, gibbs, sampler, coordinates)
