"""Which of a traced function's operations are known not to hang a CPU.

An operation hangs if it hands work to XLA's threads and waits, while all of those threads do the
same. Whatever is not listed here is assumed to be able to, so a new operation costs only speed.
"""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params

from bayeslasso_jax.numerics import lapack

CALLBACKS = frozenset({"debug_callback", "debug_print", "io_callback", "pure_callback"})

_ARITHMETIC = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    clz complex conj cos cosh digamma div dot_general eq eq_to erf erf_inv erfc exp exp2 expm1 floor
    fma fmuladd ge gt igamma igamma_grad_a igammac imag integer_pow is_finite le le_to lgamma log
    log1p log2 logistic lt lt_to max min mul mulhi ne neg nextafter not one_minus_square or
    polygamma polynomial population_count pow real reduce_precision regularized_incomplete_beta rem
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt
    square sub tan tanh xor zeta
"""
_REDUCTIONS = """
    argmax argmin cumlogsumexp cummax cummin cumprod cumsum reduce reduce_and reduce_max reduce_min
    reduce_or reduce_prod reduce_sum reduce_window reduce_window_max reduce_window_min
    reduce_window_sum reduce_xor sort top_k
"""
_MOVES = """
    axis_index bitcast_convert_type broadcast_in_dim concatenate convert_element_type copy
    device_put dynamic_slice dynamic_update_slice empty empty2 gather iota name optimization_barrier
    pad platform_index reshape reshard rev scatter scatter-add scatter-max scatter-min scatter-mul
    scatter-sub sharding_constraint slice split squeeze stack stage stop_gradient tile transpose
    unstack
"""
_RANDOM = """
    random_bits random_clone random_fold_in random_gamma random_gamma_grad random_poisson
    random_seed random_split random_unwrap random_wrap threefry2x32
"""
_CONTROL = """
    call closed_call cond custom_jvp_call custom_linear_solve custom_vjp_call custom_vmap_call
    eval_jaxpr jit remat2 scan shard_map while
"""
_SAFE = frozenset((_ARITHMETIC + _REDUCTIONS + _MOVES + _RANDOM + _CONTROL).split())
_FACTORISATIONS = frozenset({"cholesky", "eigh", "lu", "qr", "svd", "triangular_solve"})
"""Safe on one matrix, or on as few as ``lapack.in_small_batches`` puts together."""


def not_known_safe(jaxpr: Any) -> set[str]:
    """The names of the primitives, at any depth, that might wait for XLA's threads."""
    names = set()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name not in _SAFE and not (name in _FACTORISATIONS and _is_small_batch(equation)):
            names.add(name)
        for inner in jaxprs_in_params(equation.params):
            names |= not_known_safe(inner)
    return names


def _is_small_batch(equation: Any) -> bool:
    shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
    batch = shapes[0][:-2]
    return math.prod(batch) <= lapack.safe_batch([shape[len(batch) :] for shape in shapes])
