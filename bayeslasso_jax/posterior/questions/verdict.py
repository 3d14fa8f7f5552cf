"""What the verdict on a posterior's chains rests on."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslasso_jax.posterior.gibbs.indicators import room_beside_sparse
from bayeslasso_jax.posterior.questions import refusals
from bayeslasso_jax.posterior.questions.draws import Quantities
from bayeslasso_jax.posterior.questions.summary import Trouble

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior


def grounds(posterior: "Posterior") -> tuple[tuple[str, ...], Any, Trouble]:
    """The names, their draws with axes [name, chain, draw], and what else the verdict needs."""
    refusals.require_single(posterior)
    scalars, remainder = posterior.scalars(), posterior.remainders.get("coef")
    table = Quantities(np.asarray(posterior.coef), remainder, [*scalars.values()])
    return posterior.feature_names + tuple(scalars), table, posterior.trouble


def trouble(posterior: "Posterior") -> Trouble:
    """What the sampler knows of a run that its draws do not show."""
    survey, sigma = posterior.chains.survey, np.asarray(posterior.sigma)
    modes = [] if survey is None else survey.modes()
    room, included = room_beside_sparse(*posterior.data.X.shape), posterior.latent.get("included")
    crowded = (
        posterior.model.request.is_sparse
        and included is not None
        and room < posterior.coef.shape[-1]
        and np.asarray(included).sum(-1).max() >= room
    )
    return Trouble(
        most_effects=int(room) if crowded else None,
        divergences=int(np.sum(np.asarray(posterior.diverging))),
        modes=[float(peak) for _, peak, _ in modes],
        mode_missed=any(not np.any((sigma > low) & (sigma < high)) for low, _, high in modes),
    )
