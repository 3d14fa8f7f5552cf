"""Small sets of similar columns, each of which very probably holds a real effect."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from bayeslasso_jax.designs import projected
from bayeslasso_jax.numerics.arrays import in_numpy

_IDENTICAL = 1 - 1e-10
_LEAST_SEED = 0.005
"""A set's likeliest column is in at least this share of the draws."""


@in_numpy()
def credible_sets(
    included: np.ndarray, columns: Any, prob: float, min_correlation: float
) -> list[np.ndarray]:
    """``included`` has axes [draw, column]. ``columns`` are orthogonal to the unshrunk ones.

    A set begins at the likeliest column that is in no set yet, and takes in whichever similar
    column covers most of the draws that it still misses. It is kept if it comes to cover enough of
    them.
    """
    by_column = scipy.sparse.csr_array(included.T)
    counts, norms = included.sum(0), np.sqrt(projected.column_squares(columns))

    @functools.cache
    def correlations(j: int) -> np.ndarray:
        products = np.abs(projected.column(columns, j) @ columns)  # type: ignore[arg-type]
        return products / (norms[j] * np.where(norms > 0, norms, 1))

    free, found, needed = norms > 0, [], prob * len(included)
    for seed in np.argsort(-counts, kind="stable"):
        if counts[seed] < _LEAST_SEED * len(included):
            break
        if not free[seed]:
            continue
        members, similar = [seed], np.flatnonzero(free)
        missed = ~included[:, seed]
        while len(included) - missed.sum() < needed:
            similar = similar[correlations(members[-1])[similar] >= min_correlation]
            gains = by_column[similar] @ missed.astype(np.int32)
            if len(included) - missed.sum() + gains.sum() < needed:
                break
            members.append(similar[np.argmax(gains)])
            missed &= ~included[:, members[-1]]
        else:
            members = _pruned(members, included, needed)
            # No data can tell identical columns apart, so none of them is left out by chance.
            twins = np.any([correlations(j) >= _IDENTICAL for j in members], 0)
            found.append(np.flatnonzero(twins & free))
            free[found[-1]] = False
    return found


def _pruned(members: list, included: np.ndarray, needed: float) -> list:
    """Without the columns that later ones have made unnecessary."""
    hits, kept = included[:, members].sum(1), []
    for j in reversed(members):
        if np.count_nonzero(hits - included[:, j]) >= needed:
            hits -= included[:, j]
        else:
            kept.append(j)
    return kept
