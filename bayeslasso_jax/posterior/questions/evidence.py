"""The marginal likelihood, for Bayes factors.

Annealing from a vague prior on σ or a scale would have to jump between distant modes. So the chains
anneal under a narrow reference law q for each, fitted to its draws. The evidence under the real
hyperpriors p is theirs divided by the posterior mean of q/p, a ratio that is bounded.
"""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy  # Its subpackages load on first use, and stats takes half a second.
from jax import Array

from bayeslasso_jax.numerics import cores, precision
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.status import NumericalError, Status
from bayeslasso_jax.posterior.density.noise import NoisePrior
from bayeslasso_jax.posterior.density.request import Request
from bayeslasso_jax.posterior.density.target import Target, prepare
from bayeslasso_jax.posterior.gibbs.strategies import Strategy, default_strategy
from bayeslasso_jax.posterior.questions import diagnostics
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.held_out import require_same_outcomes
from bayeslasso_jax.posterior.questions.leave_one_out import require_enough
from bayeslasso_jax.posterior.sampling import annealing
from bayeslasso_jax.posterior.sampling.methods import ByGibbs
from bayeslasso_jax.priors import Prior

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior

_ROUND_TRIPS = 8


class BayesFactor(NamedTuple):
    """On the log scale, with its Monte Carlo error. Above 0 it favours the first model."""

    value: float
    se: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Evidence:
    """The log of the marginal likelihood, with the intercept's flat prior taken to have density 1.

    Attributes:
        value, se: the estimate and its Monte Carlo standard error.
        lower, upper: the means of the passes from and to the prior. In expectation they bracket it.
        y, discrete, fit_intercept: what ``difference`` requires two models to share.
    """

    value: float
    se: float
    lower: float
    upper: float
    y: np.ndarray
    discrete: bool
    fit_intercept: bool

    def difference(self, other: "Evidence") -> BayesFactor:
        """The log Bayes factor of this model against another of the same outcomes.

        Args:
            other: the other model's ``Evidence``.

        Returns:
            The pair ``value``, ``se``.
        """
        require_same_outcomes(self.y, self.discrete, other.y, other.discrete)
        if self.fit_intercept != other.fit_intercept:
            raise ValueError(
                "Both models must have an intercept, or neither: its flat prior is improper"
            )
        return BayesFactor(self.value - other.value, math.hypot(self.se, other.se))

    def __repr__(self) -> str:
        return f"log evidence {self.value:.2f} ± {self.se:.2f}"


def _require_proper(request: Request) -> None:
    family, noise = request.family, request.noise
    if request.layout.unshrunk:
        raise ValueError(
            "There is no evidence with unshrunk columns: their flat prior is improper, so a Bayes "
            "factor would be arbitrary. Give them a small positive weight, or compare by loo()."
        )
    if request.prior.groups is not None:
        raise ValueError("There is no evidence for a prior with groups; compare by loo()")
    if noise and noise.known is None and not np.all(np.array(noise.parameters()) > 0):
        raise ValueError(
            "There is no evidence under an improper prior on sigma2. Leave sigma2 at None, or give "
            "it an InverseGamma."
        )
    if request.weighted or request.data.offset_for(family) is not None:
        raise ValueError(
            "There is no evidence with sample_weight, or with an offset unless the outcome is "
            "Gaussian; compare by loo()"
        )
    if not (family.is_least_squares or family.augments_means):
        raise ValueError(
            f"The evidence is for Gaussian and binomial outcomes, not {type(family).__name__}"
        )


def of_posterior(posterior: "Posterior", steps: int) -> Evidence:
    draws, prior = posterior.host_draws(), posterior.prior
    require_enough(draws)
    scales = {"scale": posterior.unrounded("scale")} if prior.learns_scale else {}
    if getattr(prior, "learns_slab", False):
        scales["slab_scale"] = np.asarray(posterior.latent["slab_scale"], np.float64)
    with precision.direct_call():
        request = precision.in_working_precision(posterior.model.request)
        _require_proper(request)
        key = jax.random.fold_in(posterior.chains.keys[0], 2**32 - 1)
        return _log_evidence(key, request, draws, scales, steps)


def _log_evidence(
    key: Array, request: Request, draws: Draws, scales: dict[str, np.ndarray], steps: int
) -> Evidence:
    """``scales`` holds the draws of each learned scale. This is part of a direct call."""
    target, n = prepare(request)[0], len(draws.y)
    strategy = default_strategy(*draws.X.shape)
    references, log_ratio = precision.on_host(_fit_references(target.prior, scales))
    if target.noise.known is None:
        noise, ratio = _reference_noise(target.noise, draws.sigma)
        target, log_ratio = target._replace(noise=noise), np.ravel(log_ratio) + ratio
    ratio = np.broadcast_to(np.ravel(log_ratio), draws.sigma.shape)
    relative = np.exp(ratio - ratio.max()).reshape(1, draws.num_chains, -1)
    ratio_variance = relative.var() / relative.mean() ** 2 / diagnostics.ess_mean(relative)[0]

    centre, null = _null_model(draws, request.layout.fit_intercept)
    some = slice(None, None, len(draws.sigma) // 50 + 1)
    fitted = (draws.X - draws.X.mean(0) * request.layout.fit_intercept) @ draws.coef[some].T
    size = n + np.median(np.sum(fitted**2, 0) / draws.sigma[some] ** 2)
    target = ByGibbs(strategy, 0).prepare(target)
    arguments = target, references, strategy, np.float64(centre), size, np.int32(steps)
    trips = cores.side_by_side(functools.partial(_round_trip, key, *arguments), range(_ROUND_TRIPS))
    passes, failed = (np.array(part) for part in zip(*trips, strict=True))
    if failed.any() or not np.isfinite(passes).all():
        raise NumericalError(Status.FACTORISATION_FAILED)

    upper, lower = passes.mean(0) + null - ratio.max() - np.log(relative.mean())
    # Each direction is biased by half its variance. A wider gap shows a mode that was slow to
    # appear or fade, and then the truth may be anywhere in it.
    variance = passes.var(0, ddof=1).mean()
    unexplained = max(abs(upper - lower) - variance - 2 * np.sqrt(2 * variance / len(passes)), 0)
    se = np.sqrt(variance / passes.size + ratio_variance + (unexplained / 2) ** 2)
    fitted_to = *draws.fitted_to(), request.layout.fit_intercept
    return Evidence(float(upper + lower) / 2, float(se), float(lower), float(upper), *fitted_to)


def _reference(law: Any, mean: Array, sd: Array) -> dist.Distribution:
    normal = dist.Normal(mean, sd, validate_args=False)
    return dist.TransformedDistribution(normal, dist.biject_to(law.support), validate_args=False)


@compiled()
def _fit_references(prior: Prior, scales: dict[str, Array]) -> tuple[dict[str, tuple], Array]:
    """The mean and sd of each scale on the real line, and log q/p of each draw."""
    references, log_ratio = {}, jnp.zeros(())
    for name, values in scales.items():
        law = getattr(prior, name)
        free = dist.biject_to(law.support).inv(values)
        references[name] = jnp.median(free), jnp.std(free)
        log_ratio += _reference(law, *references[name]).log_prob(values) - law.log_prob(values)
    return references, log_ratio


def _reference_noise(noise: NoisePrior, sigma: np.ndarray) -> tuple[NoisePrior, np.ndarray]:
    """An inverse gamma law about as wide as the draws, and log q/p of each."""
    shape, rate = map(float, noise.parameters())
    narrow: Any = 1 / np.var(2 * np.log(sigma)) + 2
    reference = NoisePrior(shape=narrow, rate=narrow * np.median(sigma**2))
    ratio = scipy.stats.invgamma.logpdf(sigma**2, narrow, scale=reference.rate)
    ratio -= scipy.stats.invgamma.logpdf(sigma**2, shape, scale=rate)
    if noise.taper is not None:
        # The mass that the taper leaves is a confluent hypergeometric function.
        small = rate / float(noise.taper)
        mass = small**shape * scipy.special.hyperu(shape, shape, small)
        ratio += np.log1p(float(noise.taper) / sigma**2) + np.log(mass)
    return reference, ratio


def _null_model(draws: Draws, fit_intercept: bool) -> tuple[float, float]:
    """The outcome at temperature 0, and the log evidence there."""
    family: Any = draws.family
    n = len(draws.y)
    if family.is_least_squares:
        return 0.0, -0.5 * np.log(n) * fit_intercept
    centre = float(draws.y.mean() if fit_intercept else draws.mean(np.zeros(())))
    best = draws.ask(family.link, np.array(centre))

    def log_likelihood(level: Any) -> np.ndarray:
        return n * draws.ask(family.log_density, np.array(centre), best + level, 1.0)

    if not fit_intercept:
        return centre, float(log_likelihood(0.0))
    width = (n * draws.ask(family.curvature, np.array(centre), best)) ** -0.5
    levels = width * np.linspace(-60, 60, 2401)
    return centre, float(scipy.special.logsumexp(log_likelihood(levels), b=levels[1] - levels[0]))


@compiled(suits_old_generator=lambda _, target, *rest: target.family.is_least_squares)
def _round_trip(
    key: Array,
    target: Target,
    references: dict[str, tuple],
    strategy: Strategy,
    centre: Array,
    size: Array,
    steps: Array,
    trip: int,
) -> tuple[Array, Array]:
    laws = {name: _reference(getattr(target.prior, name), *fit) for name, fit in references.items()}
    target = target._replace(prior=target.prior.replace(**laws))
    return annealing.round_trip(
        jax.random.fold_in(key, trip), target, strategy, centre, size, steps
    )
