"""R-hat and effective sample sizes, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
"Rank-normalization, folding, and localization". Draws have axes [quantity, chain, draw].
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len
from scipy.special import ndtri

from bayeslasso_jax.numerics import cores
from bayeslasso_jax.posterior.questions import nested

MIN_DRAWS = 8
_NUMBERS_PER_BLOCK = 2**17
"""Few enough for a block's intermediate arrays to stay in the CPU's cache."""
_MOST_THREADS = 8
_TAILS = (0.05, 0.95)


class Mixing(NamedTuple):
    """One entry for each quantity."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def mixing(draws: np.ndarray) -> Mixing:
    """The rank-normalised split R-hat, and the effective sample sizes of the bulk and the tails.

    All are NaN for a quantity that is constant or not finite, and for chains of fewer than
    ``MIN_DRAWS``. A single chain gets the R-hat of its two halves. Many short chains get the
    ``nested`` ones.
    """
    if nested.applies(*draws.shape[1:]):
        return Mixing(*in_blocks(_nested_mixing, draws))
    if draws.shape[2] < MIN_DRAWS:
        return Mixing(*np.full((3, len(draws)), np.nan))
    return Mixing(*in_blocks(_mixing, draws))


def ess_mean(draws: np.ndarray) -> np.ndarray:
    """The effective sample size of each mean: the number of draws if the quantity is constant.

    It is NaN for a quantity that is not finite, and for chains of fewer than 4 draws.
    """
    if draws.shape[2] < 4:
        return np.full(len(draws), np.nan)
    return in_blocks(lambda block: _ess(_split(block)), draws)


def in_blocks(statistic: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """``statistic`` of a few quantities at a time, joined along the last axis of its results.

    Each block is contiguous and in float64, so ``draws`` may be any view and is never copied whole.
    """
    step = max(_NUMBERS_PER_BLOCK // (draws.shape[1] * draws.shape[2]), 1)

    def run(start: int) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return statistic(np.ascontiguousarray(draws[start : start + step], np.float64))

    # NumPy releases the GIL while it sorts and transforms.
    return np.concatenate(cores.side_by_side(run, range(0, len(draws), step), _MOST_THREADS), -1)


def quantiles(block: np.ndarray, probs: Iterable[float]) -> list[np.ndarray]:
    """``np.quantile`` over the chains and draws. NumPy sorts faster than it selects."""
    ordered = np.sort(block.reshape(len(block), -1))
    places = (divmod((ordered.shape[1] - 1) * prob, 1) for prob in probs)
    found = (np.quantile(ordered[:, int(k) : int(k) + 2], share, axis=1) for k, share in places)
    return [np.where(np.isnan(ordered[:, -1]), np.nan, values) for values in found]


def _mixing(block: np.ndarray) -> np.ndarray:
    count, chains, length = block.shape
    scores, folded = _rank_normalise(_split(block))
    bulk = _ess(scores)
    below = (block <= end[:, None, None] for end in quantiles(block, _TAILS))
    tail = np.minimum(*(_ess(_split(indicator)) for indicator in below))
    if chains == 1:
        scores, folded = _rank_normalise(_split(block[..., length % 2 :].reshape(count, 2, -1)))
    r_hat = np.fmax(_r_hat(scores), _r_hat(folded))
    return _unless_constant(block, [r_hat, bulk, tail])


def _nested_mixing(block: np.ndarray) -> np.ndarray:
    scores, folded = _rank_normalise(block)
    tails = (nested.ess(1.0 * (block <= end[:, None, None])) for end in quantiles(block, _TAILS))
    r_hat = np.fmax(nested.r_hat(scores), nested.r_hat(folded))
    return _unless_constant(block, [r_hat, nested.ess(scores), np.minimum(*tails)])


def _unless_constant(block: np.ndarray, figures: list[np.ndarray]) -> np.ndarray:
    span = np.ptp(block, axis=(1, 2))
    return np.where((span > 0) & (span < np.inf), figures, np.nan)


def _split(block: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift looks like a disagreement. A middle draw is left out."""
    count, chains, length = block.shape
    if length % 2:
        block = np.delete(block, length // 2, axis=2)
    return block.reshape(count, 2 * chains, length // 2)


def _rank_normalise(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal scores of the draws, and of their distances from the median."""
    size = block[0].size
    starts = size * np.arange(len(block))[:, None]
    order = np.argsort(block.reshape(-1, size)) + starts
    ordered = block.take(order)
    median = ordered[:, (size - 1) // 2 : size // 2 + 1].mean(1, keepdims=True)
    distance = np.abs(ordered - median)
    # The distances fall and then rise, and a stable sort merges two such runs in linear time.
    outward = np.argsort(distance, kind="stable") + starts
    scores, folded = np.empty((2, block.size))
    scores[order] = _normal_scores(ordered)
    folded[order.take(outward)] = _normal_scores(distance.take(outward))
    return scores.reshape(block.shape), folded.reshape(block.shape)


def _normal_scores(ordered: np.ndarray) -> np.ndarray:
    """Φ⁻¹((rank − 3/8)/(size + 1/4)) along sorted rows. Equal values share their mean rank."""
    count, size = ordered.shape
    table = _score_table(size)
    scores = np.tile(table[::2], count)
    equals_next = np.zeros(ordered.shape, bool)
    equals_next[:, :-1] = ordered[:, :-1] == ordered[:, 1:]
    tied = np.flatnonzero(equals_next)
    begins_run, ends_run = np.diff(tied, prepend=-2) > 1, np.diff(tied, append=scores.size + 1) > 1
    first, last = tied[begins_run] % size, tied[ends_run] % size + 1
    scores[tied] = scores[tied + 1] = table[first + last][np.cumsum(begins_run) - 1]
    return scores.reshape(count, size)


@functools.lru_cache(maxsize=2)
def _score_table(size: int) -> np.ndarray:
    """The scores of the ranks 1, 1½, 2, …, size."""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _r_hat(block: np.ndarray) -> np.ndarray:
    length = block.shape[2]
    within, between = block.var(2, ddof=1).mean(1), block.mean(2).var(1, ddof=1)
    return np.sqrt((length - 1) / length + between / within)


def _ess(block: np.ndarray) -> np.ndarray:
    """The number of draws over the autocorrelation time, by Geyer's initial monotone sequence."""
    count, chains, length = block.shape
    size, rho = chains * length, _autocorrelation(block)
    stop = 2 * max((length - 1) // 2, 1)
    even, pairs = rho[:, :stop:2], rho[:, :stop:2] + rho[:, 1:stop:2]
    summed = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    time = 2 * np.sum(np.minimum.accumulate(pairs[:, :-1], axis=1), axis=1, where=summed) - 1
    # One more even lag averages the sums that end on an odd and on an even lag, which steadies
    # the estimate for antithetic chains.
    cut = np.arange(count), summed.sum(1)
    time += np.where(pairs[cut] >= 0, even[cut], np.maximum(even[cut], 0))
    ess = np.where(np.isnan(rho[:, 1]), np.nan, size / np.maximum(time, 1 / np.log10(size)))
    return np.where(block.min((1, 2)) == block.max((1, 2)), size, ess)


def _autocorrelation(block: np.ndarray) -> np.ndarray:
    """At each lag, 1 − (W − the chains' mean autocovariance)/var⁺, with axes [quantity, lag]."""
    count, chains, length = block.shape
    means = block.mean(2, keepdims=True)
    padded = np.zeros((count, chains, next_fast_len(2 * length, real=True)))
    np.subtract(block, means, out=padded[..., :length])
    # The transform is linear, so the chains' power spectra are summed before a single inverse.
    parts = np.fft.rfft(padded).view(np.float64)
    squares = np.einsum("qcf,qcf->qf", parts, parts)
    power = squares[:, ::2] + squares[:, 1::2]
    covariance = np.fft.irfft(power, padded.shape[2])[:, :length] / (chains * length)
    within = covariance[:, :1] * length / (length - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(1, ddof=1))
    rho[:, 0] = 1
    return rho
