"""NumPyro's No-U-Turn sampler on our model, in whitened coordinates."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to
from numpyro.infer import NUTS
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from bayeslasso_jax.designs import projected
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.posterior.density.joint import joint
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.density.whitening import Geometry
from bayeslasso_jax.posterior.sampling.chain import Draw, Sampler, Start, Transition


class NutsSampler(Sampler):
    """The model's ``coef`` is θ followed by γ."""

    target: Target
    geometry: Geometry
    target_accept: Array
    num_warmup: int = static()

    @classmethod
    def build(cls, target: Target, target_accept: Any, num_warmup: int) -> "NutsSampler":
        n, p = target.Z.shape
        left, singular_values, directions = jnp.zeros((n, 0)), jnp.zeros(0), jnp.zeros((0, p))
        # Classes that many columns can separate say far less than the curvature at zero suggests,
        # and whitening by it would hurt. Those stay non-centred.
        root = jnp.ones(n) if target.weights is None else jnp.sqrt(target.weights)
        if (target.family.is_location or n >= 5 * p) and not target.is_sparse:
            left, singular_values, directions = linalg.svd(root[:, None] * target.Z)
        directions = jnp.pad(directions, ((0, 0), (0, target.basis.shape[1])))
        projections = (root * target.y if target.family.is_location else 0 * root) @ left
        geometry = Geometry(directions, singular_values, projections)
        return cls(target, geometry, jnp.asarray(target_accept), num_warmup)

    def _model(self) -> None:
        target = self.target
        p, q = target.Z.shape[1], target.basis.shape[1]
        prior = target.prior.padded(p + q).replace(weights=jnp.append(jnp.ones(p), jnp.zeros(q)))

        def predictor(coef: Array) -> Array:
            return target.Z @ coef[:p] + target.basis @ coef[p:]

        given: Any = {"offset": target.offset, "weights": target.weights, "geometry": self.geometry}
        joint(prior, target.noise, target.family, predictor, target.y, **given)

    def _initialise(self, key: Array, position: dict[str, Array]) -> tuple[NUTS, Any]:
        # With p > n the data fix scale·σ far better than either, so the two share a mass matrix.
        both = "scale" in position and "sigma2" in position
        kernel = NUTS(
            potential_fn=functools.partial(potential_energy, self._model, (), {}),
            target_accept_prob=self.target_accept,
            dense_mass=[("scale", "sigma2")] if both else False,
        )
        return kernel, kernel.init(key, self.num_warmup, position)

    def start(self, key: Array, start: Start) -> Any:
        target, prior, q = self.target, self.target.prior, self.target.basis.shape[1]
        latent_key, coef_key, chain_key = jax.random.split(key, 3)
        position = {"coef": jax.random.normal(coef_key, (len(start.variances) + q,))}
        if prior.learns_scale:
            position["scale"] = biject_to(prior.scale.support).inv(jnp.exp(start.log_scale))
        if target.noise.known is None:
            position["sigma2"] = 2 * start.log_sigma
        if prior.local_scale() is not None:
            position["local_scales"] = jnp.pad(0.5 * jnp.log(start.variances), (0, q))
        for name, law in prior.hyperpriors().items():
            value = law.sample(latent_key) if start.latent is None else start.latent[name]
            position[name] = biject_to(law.support).inv(value)
        position |= {name: jnp.zeros(()) for name in target.family.hyperpriors()}
        if start.theta is not None:
            sites = constrain_fn(self._model, (), {}, position)
            sites["coef"] = sites["coef"].at[: len(start.theta)].set(start.theta)
            position = unconstrain_fn(self._model, (), {}, sites)
        return self._initialise(chain_key, position)[1]

    def transition(self, state: Any) -> Transition:
        # A kernel builds its adaptation in ``init``, which costs the block one more gradient.
        kernel, _ = self._initialise(state.rng_key, state.z)
        return lambda state, randoms, iteration: kernel.sample(state, (), {})

    def report(self, state: Any) -> Draw:
        sites = constrain_fn(self._model, (), {}, state.z, return_deterministic=True)
        p, local = self.target.Z.shape[1], sites.get("local_scales")
        prior, theta = self.target.prior, sites["coef"][:p]
        latent = {
            name: sites[name] for name in prior.hyperpriors() | self.target.family.hyperpriors()
        }
        own = sites["coef_scale"] * prior.by_column(latent.get("group_factors"))
        u, over_sigma = theta / own, own / sites["sigma"]
        if (inclusion := prior.inclusion_given(u, latent, over_sigma)) is not None:
            inclusion = jnp.where(projected.column_squares(self.target.Z) > 0, inclusion, 0)
            included = jax.random.bernoulli(jax.random.fold_in(state.rng_key, 7), inclusion)
            latent |= {"included": included, "inclusion": inclusion}
        return Draw(
            theta=theta,
            gamma=sites["coef"][p:],
            sigma=sites["sigma"],
            scale=sites.get("scale", self.target.prior.scale),
            local_scales=None if local is None else local[:p],
            diverging=state.diverging,
            latent=latent,
        )

    def failed(self, state: Any) -> Array:
        return ~xp.isfinite(state.potential_energy)
