"""From a ``Posterior`` to the ``Draws`` that its questions work on."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayeslasso_jax.designs.sparse import Sparse
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.survival import SurvivalDraws

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior


def host_matrix(X: Any) -> Any:
    """A NumPy array, or for a sparse X a SciPy one."""
    return (
        X.entries.tocsr().astype(np.float64) if isinstance(X, Sparse) else np.asarray(X, np.float64)
    )


def host_draws(posterior: "Posterior") -> Draws:
    data, family, _, _, layout, weights = precision.on_host(posterior.model.request)
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(family)):
        raise ValueError("This method needs a family whose parameters are single numbers")
    family = family.replace(**{k: x.ravel() for k, x in posterior.family_parameters().items()})
    coef, intercept, sigma = map(posterior.unrounded, ("coef", "shifted_intercept", "sigma"))
    coef, intercept, n = coef.reshape(sigma.size, -1), intercept.ravel(), len(data.y)
    X, (y, *shifts) = host_matrix(data.X), (np.asarray(x, np.float64) for x in data[1:4])
    offset = np.zeros(n) + (0 if data.offset is None else data.offset)
    weights = np.ones(n) * (1 if weights is None else weights)
    y = y + offset if family.is_location else y
    if layout.centred and not layout.fit_intercept:
        intercept = -coef @ (weights @ X / weights.sum()) - np.average(offset, 0, weights)
    kind = Draws if family.has_independent_rows else SurvivalDraws
    return kind(coef, intercept, sigma.ravel(), len(sigma), family, X, y, offset, weights, *shifts)
