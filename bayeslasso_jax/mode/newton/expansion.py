"""The quadratic model of the loss at a point, with the intercept profiled out."""

from typing import NamedTuple

from jax import Array

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.newton.on_host import OnHost, Products
from bayeslasso_jax.mode.newton.systems import Factorised, Iterative, System
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.numerics.arrays import uses_numpy


class Expansion(NamedTuple):
    hessian: Hessian
    system: System
    mean: Array
    mass: Array


def expand(problem: Problem, eta: Array) -> Expansion:
    design, hessian = problem.design, problem.loss.hessian(eta)
    mean, mass = steps.profile(problem, hessian)
    system: System
    if uses_numpy():
        stored = problem.gram or hessian.stored_gram(design, mean)
        system = OnHost(stored or Products(design, hessian, mean))
    elif design.is_sparse:
        system = Iterative(design, hessian, mean)
    else:
        system = Factorised(hessian.root(problem.Z - mean))
    return Expansion(hessian, system, mean, mass)
