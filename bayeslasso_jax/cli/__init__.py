"""The ``bayeslasso`` command."""

from bayeslasso_jax.cli.program import main

__all__ = ["main"]
