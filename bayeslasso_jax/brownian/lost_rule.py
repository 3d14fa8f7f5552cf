"""Turns a derivative that would be silently wrong into one that is not finite.

Once a scan has been differentiated, JAX 0.10 forgets the custom rules inside it. A second
derivative then goes through the body of the function, which for an implicit one gives zero.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def undifferentiable_zero(tree: Any) -> Array | float:
    """Zero, with no finite derivative in any of these arrays."""
    total: Array | float = 0.0
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            finite = jnp.where(jnp.isfinite(leaf), leaf, 0)
            total += jnp.sum(jnp.abs(finite - jax.lax.stop_gradient(finite)) ** 0.5)
    return total
