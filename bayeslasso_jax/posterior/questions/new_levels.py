"""The effect of a category's level that no fitted row had: a draw from the category's prior."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.priors import Prior

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior

_TAIL = 0.001
"""Draws beyond this quantile are moved in to it. One from a heavy tail would swamp the mean."""


def draw(posterior: "Posterior") -> dict[int, np.ndarray]:
    """For each shrunk category, by its place in the frame, one effect for each posterior draw."""
    if (encoding := posterior.encoding) is None:
        return {}
    prior = precision.on_host(posterior.model.prior)
    sigma = posterior.unrounded("sigma").ravel()
    scale = posterior.unrounded("scale").ravel() * sigma**prior.noise_scaled
    latent = {
        name: np.asarray(posterior.latent[name], np.float64).reshape(len(sigma), -1)
        for name in prior.hyperpriors()
    }
    factors, effects = latent.pop("group_factors", None), {}
    for k, column in enumerate(encoding.columns):
        own = np.flatnonzero(encoding.sources == k)[: len(column.terms)]
        weights = np.asarray(prior.weights, np.float64)[own]
        if not column.levels or not weights.all():
            continue
        if column.reference is not None and len(column.levels) > 2:
            continue
        width = scale
        if factors is not None:
            width = scale * factors[:, prior.group_index[own[0]]]
        with precision.direct_call():
            exchangeable = precision.in_working_precision(prior.exchangeable())
            unit = _draw_units(jax.random.key(k), exchangeable, latent, width / sigma)
        # The one coefficient of two levels is their difference. About their midpoint, a third level
        # has three quarters of its variance.
        share = 1.0 if column.reference is None else 0.75**0.5
        effect = share * np.asarray(unit) * width * np.median(1 / weights)
        effect = np.clip(effect, *np.quantile(effect, [_TAIL, 1 - _TAIL]))
        effects[k] = effect - effect.mean()
    return effects


@compiled()
def _draw_units(key: Array, prior: Prior, latent: dict[str, Array], over_sigma: Array) -> Array:
    def one(key: Array, latent: dict[str, Array], over_sigma: Array) -> Any:
        first, second = jax.random.split(key)
        local = prior.local_scale()
        unit = prior.unit_given(latent, over_sigma).sample(first)
        return unit if local is None else unit * local.sample(second)

    keys = jax.random.split(key, len(over_sigma))
    return jax.vmap(one)(keys, jax.tree.map(jnp.ravel, latent), over_sigma)


def extend(draws: Draws, posterior: "Posterior", unseen: dict[int, np.ndarray]) -> Draws:
    """With a column for each category that has a new level in some of the rows.

    Under a log link a new level's mean is infinite, since its prior has a heavier tail than a
    normal law. There the mean alone is taken with each effect held within the fitted levels'.
    """
    encoding: Any = posterior.encoding
    effects = np.column_stack([posterior.new_level_effects[k] for k in unseen])
    wider = draws.with_columns(np.column_stack([*unseen.values()]), effects)
    if draws.family.is_location or np.max(draws.mean(np.array([30.0]))) < 1e6:
        return wider
    for place, k in enumerate(unseen):
        fitted = draws.coef[:, encoding.sources == k][:, : len(encoding.columns[k].terms)]
        fitted = fitted if encoding.columns[k].reference is None else fitted * [-0.5, 0.5]
        effects[:, place] = np.clip(effects[:, place], fitted.min(1), fitted.max(1))
    return wider.replace(coef_for_means=np.hstack([draws.coef, effects]))
