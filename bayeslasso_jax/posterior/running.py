"""Runs the chains of a checked request, or runs them on, and assembles the ``Posterior``."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.designs.sparse import SMALL_SPARSE
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics import placement, precision
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.programs import compiled, portable
from bayeslasso_jax.numerics.status import Status, raise_on_failure
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.request import Request, read_request
from bayeslasso_jax.posterior.density.target import Target, prepare
from bayeslasso_jax.posterior.density.whitening import NEEDS_GIBBS
from bayeslasso_jax.posterior.gibbs.indicators import room_beside_sparse
from bayeslasso_jax.posterior.gibbs.strategies import read_strategy
from bayeslasso_jax.posterior.questions import nested
from bayeslasso_jax.posterior.questions.on_host import host_matrix
from bayeslasso_jax.posterior.result import Model, Posterior
from bayeslasso_jax.posterior.sampling import driver
from bayeslasso_jax.posterior.sampling.methods import ByGibbs, ByNuts, Method
from bayeslasso_jax.posterior.sampling.starts import choose_starts
from bayeslasso_jax.priors.sparse import SparsePrior

_SMALL = 50_000


class Lengths(NamedTuple):
    num_chains: int
    num_warmup: int
    num_samples: int
    thin: int | None

    @classmethod
    def read(cls, *given: Any) -> "Lengths":
        for name, value, least in zip(cls._fields, given, (1, 0, 1, 1), strict=True):
            checks.require_count(name, 1 if value is None and name == "thin" else value, least)
        return cls(*given)

    def thinning(self, kind: Method, request: Request) -> int:
        return self.thin or kind.default_thin(request.family, request.prior)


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
        kind = read_method(None, request, shape, None, None, num_warmup, False)
        rows = len(posterior.chains.sampler.target.y) if small else 0
        return run(key, request, kind, lengths, posterior.names, False, False, rows)


def run(
    key: Array,
    request: Request,
    kind: Method,
    lengths: Lengths,
    names: Any,
    keep_local_scales: bool,
    progress: bool | None,
    least_rows: int = 0,
) -> Posterior:
    (n, p), (num_chains, num_warmup, num_samples, _) = request.data.X.shape, lengths
    thin = lengths.thinning(kind, request)
    # A sparse prior's chain also holds a whitened copy of X, and rows of XᵀX.
    held = (
        2
        * min(room_beside_sparse(n, p) if request.is_sparse else n, p)
        * p
        * isinstance(request.prior, SparsePrior)
    )
    working = num_chains * (4 * kind.side(n, p) ** 2 + held)
    driver.require_room(num_chains * num_samples, (1 + keep_local_scales) * p + 4, working)
    chains, model = start(key, request, kind, num_chains, keep_local_scales, least_rows)
    chains, record = driver.run(chains, model.coordinates, num_warmup, num_samples, thin, progress)
    return _collect(model, chains, record, names, thin)


def start(
    key: Array,
    request: Request,
    kind: Method,
    num_chains: int,
    keep_local_scales: bool,
    least_rows: int = 0,
) -> tuple[driver.Chains, Model]:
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
    return _start(*arguments, **options), Model(request, resolved, coordinates)


def read_method(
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
    ranks = jnp.arange(count := nested.count_starts(num_chains))
    starts, survey = choose_starts(*method.pilot(target), default_scale, keys[1, :count], ranks)
    starts = jax.vmap(method.settle, (None, 0, 0))(target, keys[1, :count], starts)
    if count < num_chains:
        starts = jax.tree.map(lambda x: x[np.arange(num_chains) % count], starts)
    states = jax.vmap(sampler.start)(keys[1], starts)
    recording = driver.Recording(method.block(target), keep_local_scales)
    return driver.Chains(sampler, recording, keys[0], states, jnp.int32(0), survey)


def resume(posterior: Posterior, num_samples: int, progress: bool | None) -> Posterior:
    count, length, p = posterior.coef.shape
    kept, model, thin = (
        posterior.chains.recording.keep_local_scales,
        posterior.model,
        posterior.thin,
    )
    # The chains go on in the precision in which they began.
    float64 = posterior.shifted_intercept.dtype == np.float64
    direct = float64 and precision.is_direct(posterior)
    is_large = placement.is_large([] if model.request.is_sparse else [model.data.X], count)
    with (
        precision.direct_call(posterior.chains, is_large)
        if direct
        else jax.enable_x64(float64) as placed
    ):
        driver.require_room(count * (length + num_samples), (1 + kept) * p + 4, 0)
        chains, new = driver.run(
            placed if direct else posterior.chains,
            model.coordinates,
            0,
            num_samples,
            thin,
            progress,
        )
        whole: dict[str, Any] = {name: posterior.unrounded(name) for name in posterior.remainders}
        old = driver.Record(*(whole.get(name, getattr(posterior, name)) for name in new._fields))
        join = jnp.concatenate if is_traced(new) else np.concatenate
        record = jax.tree.map(lambda a, b: join([a, b], 1), old, new)
        longer = _collect(model, chains, record, posterior.names, thin)
        longer = dataclasses.replace(longer, encoding=posterior.encoding)
        if not posterior.remainders:
            return longer.on_device()
    return longer.rounded()


def _collect(
    model: Model, chains: driver.Chains, record: driver.Record, names: Any, thin: int
) -> Posterior:
    """Assemble the result. A failure raises, or under a trace turns every draw into NaN."""
    data = model.data
    status, intercept = _conclude(
        data.x_shift * model.request.family.has_intercept,
        data.y_shift,
        chains,
        record.coef,
        record.shifted_intercept,
    )
    raise_on_failure(status)
    if is_traced(status):
        record, intercept = jax.tree.map(
            lambda x: x if x.dtype == bool else jnp.where(status == 0, x, jnp.nan),
            (record, intercept),
        )
    return Posterior(
        **record._asdict(),
        intercept=intercept,
        status=status,
        # A copy, so that the result does not change if the caller's arrays do.
        model=jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, model),
        chains=chains,
        names=names,
        thin=thin,
    )


@portable()
def _conclude(
    x_shift: Array, y_shift: Array, chains: driver.Chains, coef: Array, shifted: Array
) -> tuple[Array, Array]:
    intercept = shifted + y_shift - coef @ x_shift
    return status_of(chains, intercept), intercept


def status_of(chains: driver.Chains, figures: Array) -> Array:
    failed = xp.any(chains.sampler.failed(chains.states)) | ~xp.all(xp.isfinite(figures))
    status = xp.where(failed, Status.FACTORISATION_FAILED.value, Status.OK.value)
    status = xp.where(chains.sampler.target.status == 0, status, chains.sampler.target.status)
    return status.astype(xp.int32)
