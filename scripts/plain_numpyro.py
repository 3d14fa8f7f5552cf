"""The Bayesian lasso as one would write it by hand in NumPyro: the rival of the benchmarks.

Run on its own, it samples the model of ``bayeslasso demo`` and prints a summary.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS


def model(X: Any, y: Any, family: str, default_prior: bool) -> None:
    """Non-centred. The priors are 1/scale² ~ Gamma(1, 0.1), or the package's default."""
    p, sigma = X.shape[1], 1.0
    if family in ("gaussian", "student_t"):
        shape, rate = (1e-3, 1e-6 * jnp.var(y)) if default_prior else (0.01, 0.01)
        sigma = jnp.sqrt(numpyro.sample("sigma2", dist.InverseGamma(shape, rate)))
    if default_prior:
        share = numpyro.sample("share", dist.Uniform())
        noise = jnp.pi**2 / 3 if family == "binomial" else 1
        scale = jnp.sqrt(noise * share / (1 - share) / (2 * p))
    else:
        scale = numpyro.sample("precision", dist.Gamma(1.0, 0.1)) ** -0.5
    numpyro.deterministic("scale", scale)
    numpyro.deterministic("sigma", sigma)
    unit = numpyro.sample("unit", dist.Laplace().expand([p]))
    eta = X @ numpyro.deterministic("coef", scale * sigma * unit)
    eta += numpyro.sample("intercept", dist.ImproperUniform(dist.constraints.real, (), ()))
    numpyro.sample("y", outcome(family, eta, sigma), obs=y)


def outcome(family: str, eta: Any, sigma: Any) -> dist.Distribution:
    if family == "student_t":
        excess: Any = numpyro.sample("excess", dist.Gamma(2.0, 0.1))
        return dist.StudentT(numpyro.deterministic("df", 1 + excess), eta, sigma)
    if family == "negative_binomial":
        root: Any = numpyro.sample("root", dist.Exponential(1.0))
        return dist.NegativeBinomial2(
            jnp.exp(eta), 1 / numpyro.deterministic("dispersion", root**2)
        )
    if family == "poisson":
        return dist.Poisson(jnp.exp(eta))
    return dist.Normal(eta, sigma) if family == "gaussian" else dist.Bernoulli(logits=eta)


def run(key: jax.Array, X: Any, y: Any, family: str) -> dict[str, jax.Array]:
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(key, X, y, family, family != "gaussian")
    return mcmc.get_samples() | mcmc.get_extra_fields()
