import jax


def tol(float64, float32):
    """The tolerance for the precision that the suite is running in."""
    return float64 if jax.config.jax_enable_x64 else float32
