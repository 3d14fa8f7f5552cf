"""From a user's file to the typed frame and the outcome of a regression.

A user's mistake raises ``ValueError`` or ``OSError`` with a one-paragraph message. Whatever was
skipped, left out or reinterpreted is listed in ``notes``, for the caller to print.
"""

from bayeslasso_jax.tables.dataset import Dataset, Schema
from bayeslasso_jax.tables.new_rows import read_new_rows
from bayeslasso_jax.tables.reading import read_table
from bayeslasso_jax.tables.training import read_training_rows

__all__ = ["Dataset", "Schema", "read_new_rows", "read_table", "read_training_rows"]
