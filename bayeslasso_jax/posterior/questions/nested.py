"""R-hat and effective sample sizes for many short chains (Margossian et al. 2024).

A short chain never agrees with the others, however well it was warmed up. So chain k belongs to
superchain k mod ``SUPERCHAINS``, whose chains share a start, and it is the superchains that must
agree. Blocks have axes [quantity, chain, draw].
"""

import numpy as np

SUPERCHAINS = 8
_LEAST_CHAINS, _LONG = 32, 200


def count_starts(chains: int) -> int:
    return SUPERCHAINS if chains >= _LEAST_CHAINS else chains


def applies(chains: int, length: int) -> bool:
    return chains >= _LEAST_CHAINS and length < _LONG


def r_hat(block: np.ndarray) -> np.ndarray:
    count, chains, length = block.shape
    nested = block[:, : chains - chains % SUPERCHAINS].reshape(count, -1, SUPERCHAINS, length)
    means = nested.mean(3)
    within = means.var(1, ddof=1) + (nested.var(3, ddof=1).mean(1) if length > 1 else 0)
    return np.sqrt(1 + means.mean(1).var(1, ddof=1) / within.mean(1))


def ess(block: np.ndarray) -> np.ndarray:
    """The chains are independent, so the spread of their means gives the error of the whole's."""
    total, between = block.var((1, 2), ddof=1), block.mean(2).var(1, ddof=1)
    return np.where(total > 0, block.shape[1] * total / between, block[0].size)
