"""Rewrites a function so that LAPACK gets its batches one matrix at a time.

Running members in turn removes their batch. This removes those that one member has of its own.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

_ON_MATRICES = frozenset(
    {"cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"}
    | {"ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"}
)


def one_matrix_at_a_time(fn: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """``fn``, from arrays to a list of arrays, with a loop for each batch of matrices."""
    return lambda *arrays: jaxpr_as_fun(_rewrite(jax.make_jaxpr(fn)(*arrays)))(*arrays)


def _rewrite(value: Any) -> Any:
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[_rewrite_equation(equation) for equation in value.eqns])
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    return value


def _rewrite_equation(equation: Any) -> Any:
    if equation.primitive.name not in _ON_MATRICES:
        return equation.replace(params=jax.tree.map(_rewrite, dict(equation.params)))
    operands = [variable.aval for variable in equation.invars]
    batch = max((operand.shape for operand in operands), key=len)[:-2]
    if math.prod(batch) <= 1:
        return equation

    def loop(*arrays: Any) -> Any:
        flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in arrays]
        out = jax.lax.map(lambda own: equation.primitive.bind(*own, **equation.params), flat)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), out)

    (call,) = jax.make_jaxpr(jax.jit(loop))(*operands).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
