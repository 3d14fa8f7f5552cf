"""Random keys as plain bits, for the arguments and results of a stored program.

Loading one that had typed keys would put a copy of their generator into JAX's caches, and
``jax.random.poisson`` would then refuse the caller's own keys.
"""

from typing import Any

import jax

from bayeslasso_jax.numerics.pytrees import Pytree, static


class KeyBits(Pytree):
    bits: Any
    generator: Any = static()


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_bits(part: Any) -> bool:
    return isinstance(part, KeyBits)


def to_bits(leaf: Any) -> Any:
    return KeyBits(jax.random.key_data(leaf), jax.random.key_impl(leaf)) if is_key(leaf) else leaf


def from_bits(tree: Any) -> Any:
    def wrap(part: Any) -> Any:
        return jax.random.wrap_key_data(part.bits, impl=part.generator) if is_bits(part) else part

    return jax.tree.map(wrap, tree, is_leaf=is_bits)
