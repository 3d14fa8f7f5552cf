"""``batched``: ``vmap`` for a batch of any size, over every device of every host."""

from bayeslasso_jax.batch.mapping import batched

__all__ = ["batched"]
