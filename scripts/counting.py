"""Counts the turns of a function's data-dependent loops. On a GPU each waits for the host."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun, jaxprs_in_params


def with_turns(fn: Callable[..., Any]) -> Callable[..., tuple[Any, int]]:
    """``fn`` of arrays, compiled, and returning the count too. A turn of a whole batch is one."""
    turns = []

    def rewrite(value: Any) -> Any:
        # The two are one class in the newest JAX, so Jaxpr is asked for first.
        if not isinstance(value, Jaxpr):
            closed = isinstance(value, ClosedJaxpr)
            return value.replace(jaxpr=rewrite(value.jaxpr)) if closed else value
        equations = [rewrite_equation(equation) for equation in value.eqns]
        return value.replace(
            eqns=equations, effects=value.effects.union(*(x.effects for x in equations))
        )

    def rewrite_equation(equation: Any) -> Any:
        params = jax.tree.map(rewrite, dict(equation.params))
        if equation.primitive.name == "while":
            body = jaxpr_as_fun(params["body_jaxpr"])

            def counted(*state: Any) -> Any:
                jax.debug.callback(lambda: turns.append(1))
                return body(*state)

            params["body_jaxpr"] = jax.make_jaxpr(counted)(*params["body_jaxpr"].in_avals)
        effects = set(equation.effects).union(*(x.effects for x in jaxprs_in_params(params)))
        return equation.replace(params=params, effects=effects)

    def call(*arrays: Any) -> tuple[Any, int]:
        jaxpr, shapes = jax.make_jaxpr(fn, return_shape=True)(*arrays)
        turns.clear()
        leaves = jax.block_until_ready(jax.jit(jaxpr_as_fun(rewrite(jaxpr)))(*arrays))
        jax.effects_barrier()
        return jax.tree.structure(shapes).unflatten(leaves), len(turns)

    return call
