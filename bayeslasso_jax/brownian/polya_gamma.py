"""The Pólya-Gamma variable, as an exit time from a symmetric interval."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.brownian.chunks import in_chunks
from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.brownian.inversion import (
    centred_side,
    invert,
    invert_centred_in_steps,
    open_uniform,
)


def _quantile(uniform: Array, speed: Array) -> Array:
    finite = jnp.isfinite(speed)
    law = centred_side(jnp.where(finite, speed, 0)), uniform, 1 - uniform
    root = invert_centred_in_steps(*law) if runs_in_lockstep() else invert(*law, centred=True)
    return jnp.where(finite, root * root, jnp.nan)


@jax.jit
def polya_gamma(key: Array, z: ArrayLike) -> Array:
    """Draw PG(1, z) exactly, once for each element of ``z``.

    PG(1, z) is a quarter of the time that Brownian motion with drift z/2 takes to leave [−1, 1],
    which is the time to leave [−½, ½] with drift z. Its mean is tanh(z/2)/(2z). A ``z`` that is
    not finite gives NaN.

    Args:
        key: a JAX random key.
        z: the tilt, such as the linear predictor of a logistic regression.

    Returns:
        Positive draws, with the shape of ``z``.

    Example:
        >>> draws = polya_gamma(jax.random.key(0), jnp.zeros(4000))
        >>> round(float(1 / draws.mean()))
        4
    """
    z = jnp.asarray(z)
    dtype = jnp.result_type(z, float)
    speed = jnp.abs(z).astype(jnp.promote_types(dtype, jnp.float32))
    return in_chunks(_quantile, open_uniform(key, speed.shape, speed.dtype), speed).astype(dtype)
