"""Every traced call lowers for CUDA, with no call back to the host and no endless loop."""

import jax
import numpy as np
import pytest

import bayeslasso_jax as bl
from bayeslasso_jax import penalties, priors
from tests.loops import equations
from tests.problems import WIDE, regression

KEY = jax.random.key(0)
SHORT = {"num_warmup": 5, "num_samples": 5}
GROUPS = penalties.GroupLasso(np.arange(WIDE[1]) // 4)


def binary(y):
    return 1.0 * (y > 0)


def through_kernel(X, y):
    kernel = bl.Gibbs()
    return kernel.sample(kernel.init(KEY, 5, None, (X, y), {}), (X, y), {}).z


CALLS = {
    "lasso": lambda X, y: jax.grad(lambda y: bl.lasso(X, y, 1.0).predict(X).sum())(y),
    "lasso_path": lambda X, y: bl.lasso_path(X, binary(y), family="binomial", penalty=GROUPS),
    "lam_max": lambda X, y: bl.lam_max(X, y, penalty_weights=X[0] ** 2),
    "ridge": lambda X, y: bl.ridge(X, y, 1.0),
    "relaxed_lasso": lambda X, y: bl.relaxed_lasso(
        X, jax.numpy.c_[y**2, binary(y)], 1.0, family="cox"
    ),
    "cross_validate": lambda X, y: bl.cross_validate(X, y),
    "cv_loss": lambda X, y: bl.cv_loss(X, y, 1.0),
    "holdout_loss": lambda X, y: bl.holdout_loss(X, y, 1.0, X, y),
    "alo_loss": lambda X, y: bl.alo_loss(X, y, 1.0),
    "tune": lambda X, y: bl.tune(X, y, num_steps=2),
    "sample": lambda X, y: bl.sample(KEY, X, binary(y), family="binomial", **SHORT).coef,
    "marginals": lambda X, y: bl.marginals(
        KEY, X, binary(y), priors.Laplace(), family="poisson", **SHORT
    ),
    "expectation": lambda X, y: bl.expectation(
        KEY, abs, X, y, priors.Laplace(), method="nuts", **SHORT
    ),
    "empirical_bayes": lambda X, y: bl.empirical_bayes(KEY, X, y).scales,
    "Gibbs": through_kernel,
    "BrownianExit": lambda _, y: bl.BrownianExit(-1.0, 1.0, y).sample(KEY),
    "Wiener": lambda _, y: bl.Wiener(y, 1.5, drift_sd=1.0).log_prob(bl.Wiener(y, 1.5).sample(KEY)),
    "first_passage": lambda _, y: bl.first_passage(-1.0, lambda t: 1 + t, y[0], horizon=2.0).cdf(
        1.0
    ),
    "simulate_exit": lambda _, y: bl.simulate_exit(KEY, -1.0, 1.0, y, dt=0.01, horizon=1.0).time,
    "polya_gamma": lambda _, y: bl.polya_gamma(KEY, y),
    "LaplacePosterior": lambda _, y: bl.LaplacePosterior(y, 1.0, 1.0).mean,
}
NOT_TRACED = {"batched", "load", "Posterior", "Status", "NotMixedWarning", "NumericalError"}
ARITHMETIC, INSIDE_OTHERS = {"soft_threshold", "ridge_shrink"}, {"model"}


def jitted(fn):
    return jax.jit(lambda X, y: jax.tree.leaves(fn(X, y)))


def for_cuda(program):
    return jax.export.export(program, platforms=["cuda"])(*regression(WIDE))


def sums_in_conditions(program):
    """Under ``vmap`` a loop's condition is evaluated twice. If the two differ, it never ends."""
    loops = (
        x for x in equations(program.trace(*regression(WIDE)).jaxpr) if "cond_jaxpr" in x.params
    )
    return [
        x
        for loop in loops
        for x in equations(loop.params["cond_jaxpr"].jaxpr)
        if x.primitive.name in ("dot_general", "reduce_sum") and x.outvars[0].aval.dtype.kind == "f"
    ]


@pytest.mark.very_slow
@pytest.mark.every_case
@pytest.mark.parametrize("name", CALLS)
def test_a_traced_call_lowers_for_cuda(as_on_a_gpu, name):
    program = jitted(CALLS[name])
    assert for_cuda(program).platforms == ("cuda",)
    assert not sums_in_conditions(program)


def test_a_sum_in_a_condition_would_be_found():
    assert sums_in_conditions(jitted(lambda _, y: jax.lax.while_loop(lambda y: y @ y > 1, abs, y)))


def test_a_host_callback_would_fail():
    """One that is bound to the CPU cannot be lowered for another platform, or serialised."""
    with pytest.raises((NotImplementedError, ValueError), match=r"allback|lowering platform"):
        for_cuda(jitted(lambda X, y: jax.pure_callback(np.sin, y, y)))


def test_every_public_call_is_listed():
    public = {name for name in bl.__all__ if callable(getattr(bl, name))}
    assert public == {*CALLS, *NOT_TRACED, *ARITHMETIC, *INSIDE_OTHERS}
