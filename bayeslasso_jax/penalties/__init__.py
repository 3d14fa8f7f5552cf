"""Penalties of the mode. Each is one file, and the solvers see only ``Penalty``."""

from bayeslasso_jax.penalties.base import Penalty
from bayeslasso_jax.penalties.grouped import GroupLasso, MultiTask
from bayeslasso_jax.penalties.l1 import L1

__all__ = ["L1", "GroupLasso", "MultiTask", "Penalty"]
