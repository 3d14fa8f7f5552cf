import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from bayeslasso_jax.batch.primitives import not_known_safe
from bayeslasso_jax.numerics import lapack, linalg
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
    assert not not_known_safe(nested.trace(matrices, rhs).jaxpr)
    expected = np.linalg.solve(matrices, rhs.reshape(7, shape[0], -1)).reshape(13, *rhs.shape)
    assert_allclose(nested(matrices, rhs), expected, atol=tol(1e-12, 1e-5))


@on_a_cpu
@pytest.mark.parametrize(
    ("shape", "large"), [((500, 500), False), ((4, 3, 3), False), ((20, 20, 12, 12), True)]
)
def test_a_large_batch_is_seen_in_a_program(shape, large):
    assert bool(not_known_safe(jax.make_jaxpr(jnp.linalg.inv)(jnp.ones(shape)))) == large


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    def set_threads(count):
        # From a thread that then ends, since threadpoolctl reserves the setting to a living one.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, count, "blas").result()

    if not (before := blas_threads()):
        pytest.skip("this BLAS has no thread count to set")
    set_threads(2)
    yield
    set_threads(max(before))


@pytest.mark.parametrize("workers", [1, 2])
def test_users_that_overlap_leave_the_threads_of_blas_as_they_were(two_blas_threads, workers):
    entered, first_has_left = threading.Event(), threading.Event()

    def second():
        with lapack.blas_shared_by(workers):
            entered.set()
            assert first_has_left.wait(30)
            return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with lapack.blas_shared_by(2):
            during = pool.submit(second)
            assert entered.wait(30)
        first_has_left.set()
        assert (1 in during.result()) == (workers > 1)
    assert blas_threads() == {2}
