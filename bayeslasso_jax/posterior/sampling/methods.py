"""What ``sample`` needs to know about a sampler before it has built one."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.families import Family
from bayeslasso_jax.numerics.programs import runs_in_numpy
from bayeslasso_jax.numerics.pytrees import Pytree, static
from bayeslasso_jax.posterior.density.target import Target, compress
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler
from bayeslasso_jax.posterior.gibbs.strategies import Iterative, Strategy, default_strategy
from bayeslasso_jax.posterior.sampling.chain import Sampler, Start
from bayeslasso_jax.posterior.sampling.nuts import NutsSampler
from bayeslasso_jax.posterior.sampling.starts import after_gibbs
from bayeslasso_jax.priors import Prior

_NUMBERS_PER_BLOCK = 2**16


class Method(Pytree, abc.ABC):
    def default_thin(self, family: Family, prior: Prior) -> int:
        return 1

    def side(self, n: int, p: int) -> int:
        """The size of the matrix that each chain factorises."""
        return 0

    def prepare(self, target: Target, least_rows: int = 0) -> Target:
        """The work that a direct call does in NumPy. The rest of the methods get its result."""
        return target

    @abc.abstractmethod
    def build(self, target: Target) -> Sampler: ...

    @abc.abstractmethod
    def pilot(self, target: Target) -> tuple[Target, Strategy]:
        """For the Gibbs chain that looks for starting points."""

    def settle(self, target: Target, key: Array, start: Start) -> Start:
        return start

    @abc.abstractmethod
    def block(self, target: Target) -> int:
        """How many sweeps to run at a time."""


class ByGibbs(Method):
    strategy: Strategy
    num_warmup: Any

    def default_thin(self, family: Family, prior: Prior) -> int:
        return self.strategy.default_thin(family) * prior.sweeps_per_draw

    def side(self, n: int, p: int) -> int:
        return self.strategy.side(n, p)

    def prepare(self, target: Target, least_rows: int = 0) -> Target:
        target = compress(target)
        if target.is_sparse or not runs_in_numpy(target):
            return target
        rows, columns = self.strategy.padded_shape(*target.Z.shape)
        return target.padded(max(rows, least_rows), columns)

    def build(self, target: Target) -> Sampler:
        return GibbsSampler.build(target, self.strategy, self.num_warmup)

    def pilot(self, target: Target) -> tuple[Target, Strategy]:
        return target, self.strategy

    def block(self, target: Target) -> int:
        width = max(target.Z.shape) if target.is_sparse else target.Z.shape[1]
        # In lockstep the last block runs to its end, so it is short.
        return min(max(_NUMBERS_PER_BLOCK // width, 4), 50 if runs_in_lockstep() else 250)


class ByNuts(Method):
    target_accept: Any
    num_warmup: int = static()
    """NumPyro's schedule of adaptation is static."""

    def build(self, target: Target) -> Sampler:
        return NutsSampler.build(target, jnp.asarray(self.target_accept), self.num_warmup)

    def pilot(self, target: Target) -> tuple[Target, Strategy]:
        n, p = target.Z.shape
        strategy = (
            Iterative() if target.is_sparse else default_strategy(n, p, target.loss is not None)
        )
        return compress(target), strategy

    def settle(self, target: Target, key: Array, start: Start) -> Start:
        """NUTS may never find the columns that stand out of a sparse prior, as Gibbs does."""
        suits_gibbs = target.family.suits_gibbs(target.weights is not None)
        if not (target.prior.hyperpriors() and suits_gibbs) or (target.is_sparse and target.loss):
            return start
        return after_gibbs(*self.pilot(target), key, start)

    def block(self, target: Target) -> int:
        return 25
