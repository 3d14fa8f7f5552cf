"""``marginals``: the summary of a posterior whose draws are never kept."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.inputs.data import Data
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.status import raise_on_failure
from bayeslasso_jax.posterior import running
from bayeslasso_jax.posterior.density.request import ByShape, read_frame, read_request
from bayeslasso_jax.posterior.density.target import Coordinates
from bayeslasso_jax.posterior.entry import refuse_derivatives
from bayeslasso_jax.posterior.sampling import driver
from bayeslasso_jax.posterior.sampling.streaming import Stream
from bayeslasso_jax.priors import Prior


class Marginals(NamedTuple):
    """The last axis of each array has the p coefficients, then the intercept, then σ.

    Attributes:
        mean, sd: of the posterior.
        quantiles: one row for each of ``probs``.
        r_hat: between the halves of all the chains; NaN for a constant. Above 1.01, draw more.
        status: a ``Status``. Under a trace, anything but OK comes with NaN.
    """

    mean: Array
    sd: Array
    quantiles: Array
    r_hat: Array
    status: Array


@direct_in_float64
def marginals(
    key: Array,
    X: Any,
    y: Any,
    prior: Prior | None = None,
    sigma2: Any = None,
    *,
    probs: Any = (0.025, 0.5, 0.975),
    family: Any = "gaussian",
    fit_intercept: bool = True,
    offset: Any = None,
    sample_weight: Any = None,
    num_chains: int = 4,
    num_warmup: int = 500,
    num_samples: int = 1000,
    thin: int | None = None,
) -> Marginals:
    """Run the chains of ``sample``, and keep running means and quantiles in place of their draws.

    It is for ``vmap`` and ``batched``, where a member's memory then does not grow with the run.

    Args:
        key, X, y, prior, sigma2, family, fit_intercept, offset, sample_weight, num_chains,
            num_warmup, num_samples, thin: as for ``sample``.
        probs: the levels of the quantiles. Each is met to within about 0.003.

    Returns:
        ``Marginals``.

    Example:
        >>> X = np.arange(12.0)[:, None]
        >>> y = 2 * X[:, 0] + np.tile([0.3, -0.3, -0.3, 0.3], 3)
        >>> round(float(marginals(jax.random.key(0), X, y).mean[0]), 1)
        2.0
    """
    lengths = running.Lengths.read(num_chains, num_warmup, num_samples, thin)
    checks.require_count("num_samples", num_samples, 4)
    probs = checks.as_float("probs", probs).ravel()
    checks.require("probs", probs, lambda x: (x > 0) & (x < 1), "between 0 and 1")
    encoded, prior = read_frame(X, y, ByShape() if prior is None else prior, family, fit_intercept)
    request = refuse_derivatives(
        read_request(
            encoded.X, y, prior, sigma2, family, fit_intercept, None, offset, sample_weight
        )
    )
    kind = running.read_method(None, request, request.data.X.shape, None, None, num_warmup, False)
    chains, model = running.start(checks.as_key(key), request, kind, num_chains, False)
    sizes = {
        "skip": num_warmup,
        "num_samples": num_samples,
        "thin": lengths.thinning(kind, request),
    }
    shifts = request.data._replace(
        X=None, x_shift=request.data.x_shift * request.layout.fit_intercept
    )
    result = _summarise(chains, model.coordinates, shifts, probs, **sizes)
    raise_on_failure(result.status)
    return result


@compiled("skip", "num_samples", "thin")
def _summarise(
    chains: driver.Chains, coordinates: Coordinates, data: Data, probs: Array, **sizes: int
) -> Marginals:
    def add(stream: Stream, rows: driver.Record, slot: Array, kept: Array) -> Stream:
        intercept = rows.shifted_intercept + data.y_shift - rows.coef @ data.x_shift
        draws = jnp.concatenate([rows.coef, jnp.stack([intercept, rows.sigma], 2)], 2)
        return stream.add(draws, kept, 2 * slot >= sizes["num_samples"])

    empty = Stream.empty(len(chains.keys), len(coordinates.widths) + 2)
    states, stream = driver.fold_blocks(chains, coordinates, add, empty, **sizes)
    mean, sd, r_hat = stream.moments()
    status = running.status_of(chains._replace(states=states), mean)
    figures = (
        jnp.where(status == 0, x, jnp.nan) for x in (mean, sd, stream.quantiles(probs), r_hat)
    )
    return Marginals._make([*figures, status])
