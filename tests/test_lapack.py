import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayeslasso_jax import lapack, linalg
from tests.precision import tol

on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU calls LAPACK")


@on_a_cpu
@pytest.mark.parametrize("shape", [(1,), (12,), (12, 3), (20,)])
def test_nested_batches_are_split_and_solved_as_numpy_does(shape):
    rng = np.random.default_rng(0)
    roots, rhs = rng.normal(size=(13, 7, 50, shape[0])), rng.normal(size=(7, *shape))
    matrices = roots.mT @ roots

    def solve(matrix, rhs):
        return linalg.cholesky_solve(linalg.cholesky(matrix), rhs)

    nested = jax.jit(jax.vmap(jax.vmap(solve), (0, None)))
    assert not lapack.has_large_batch(nested.lower(matrices, rhs))
    expected = np.linalg.solve(matrices, rhs.reshape(7, shape[0], -1)).reshape(13, *rhs.shape)
    assert_allclose(nested(matrices, rhs), expected, atol=tol(1e-12, 1e-5))


@on_a_cpu
@pytest.mark.parametrize(
    ("shape", "large"), [((500, 500), False), ((4, 3, 3), False), ((20, 20, 12, 12), True)]
)
def test_a_large_batch_is_seen_in_a_program(shape, large):
    assert lapack.has_large_batch(jax.jit(jnp.linalg.inv).lower(jnp.ones(shape))) == large
