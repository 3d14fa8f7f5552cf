"""From users' files to a numeric design, and from results back to files.

A user's mistake raises ``ValueError`` or ``OSError`` with a one-paragraph message. Whatever was
skipped, left out or reinterpreted is listed in ``notes``, for the caller to print.
"""

from .columns import Column
from .design import Design, Encoding, apply_encoding, build_design
from .reading import read_table
from .table import Table
from .writing import check_outputs, csv_bytes, write_outputs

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
