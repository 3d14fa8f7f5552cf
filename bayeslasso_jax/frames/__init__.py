"""From a data frame to a design: for the functions, the estimators and the command line.

pandas is imported only once a frame needs encoding.
"""

from bayeslasso_jax.frames.encoding import Column, Encoding
from bayeslasso_jax.frames.training import (
    Encoded,
    count_variables,
    encode,
    encode_with_prior,
    holds_numbers,
)

__all__ = [
    "Column",
    "Encoded",
    "Encoding",
    "count_variables",
    "encode",
    "encode_with_prior",
    "holds_numbers",
]
