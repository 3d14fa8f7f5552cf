"""Groups of features that share a hyperparameter."""

from typing import Any

import numpy as np

from bayeslasso_jax.numerics.tracing import is_traced


def read_groups(groups: Any, p: int) -> tuple[np.ndarray, int]:
    """The index of each column's group among the sorted labels, and the number of groups."""
    if isinstance(groups, str) and groups == "features":
        return np.arange(p), p
    if is_traced(groups):
        raise ValueError("groups sets the number of hyperparameters, so it cannot be traced")
    labels = np.asarray(groups)
    if labels.shape != (p,):
        raise ValueError(
            f'groups must be "features" or one label for each of {p} columns, '
            f"but has shape {labels.shape}"
        )
    distinct, index = np.unique(labels, return_inverse=True)
    return index, len(distinct)
