import jax
from jax.extend.core import jaxprs_in_params


def equations(jaxpr, skip=lambda equation: False):
    for equation in jaxpr.eqns:
        yield equation
        if not skip(equation):
            for inner in jaxprs_in_params(equation.params):
                yield from equations(inner, skip)


def outermost_loops(fn, *args):
    """The loops whose length depends on the data, but for those inside another."""

    def is_loop(equation):
        return equation.primitive.name == "while"

    return list(filter(is_loop, equations(jax.make_jaxpr(fn)(*args).jaxpr, is_loop)))
