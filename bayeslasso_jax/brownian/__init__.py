"""Exit times of Brownian motion: exact laws, exact draws, and stepped paths."""

from bayeslasso_jax.brownian.exit import BrownianExit
from bayeslasso_jax.brownian.moving import FirstPassage, first_passage
from bayeslasso_jax.brownian.polya_gamma import polya_gamma
from bayeslasso_jax.brownian.sampling import ExitSample
from bayeslasso_jax.brownian.stepping import SimulatedExit, simulate_exit
from bayeslasso_jax.brownian.wiener import Wiener

__all__ = [
    "BrownianExit",
    "ExitSample",
    "FirstPassage",
    "SimulatedExit",
    "Wiener",
    "first_passage",
    "polya_gamma",
    "simulate_exit",
]
