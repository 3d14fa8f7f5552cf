"""From users' files to a numeric design, and from results back to files.

A user's mistake raises ``ValueError`` or ``OSError`` with a one-paragraph message. Whatever was
skipped, left out or reinterpreted is listed in ``notes``, for the caller to print.
"""

from bayeslasso_jax.tables.columns import Column
from bayeslasso_jax.tables.design import Design, Encoding, apply_encoding, build_design
from bayeslasso_jax.tables.reading import read_table
from bayeslasso_jax.tables.table import Table
from bayeslasso_jax.tables.writing import check_outputs, csv_bytes, write_outputs

__all__ = [
    "Column",
    "Design",
    "Encoding",
    "Table",
    "apply_encoding",
    "build_design",
    "check_outputs",
    "csv_bytes",
    "read_table",
    "write_outputs",
]
