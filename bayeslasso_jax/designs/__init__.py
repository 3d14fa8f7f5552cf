"""The matrix X, in whatever form it is held. The path driver sees only ``Design``."""

from typing import Any

from bayeslasso_jax.designs.base import Design
from bayeslasso_jax.designs.dense import Dense

__all__ = ["Design"]


def as_design(X: Any) -> Design:
    return X if isinstance(X, Design) else Dense(X)
