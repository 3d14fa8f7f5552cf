"""Groups of features that share a hyperparameter."""

from typing import Any

import numpy as np

from bayeslasso_jax.inputs.groups import Groups


def read_groups(groups: Any, p: int) -> tuple[np.ndarray, int]:
    """The index of each column's group among the sorted labels, and the number of groups."""
    if isinstance(groups, str) and groups == "features":
        return np.arange(p), p
    read = Groups.read(groups).for_columns(None, p)
    return np.array(read.index), len(read.labels)
