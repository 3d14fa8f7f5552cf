"""The posteriors that a question cannot be asked of, and why."""

from typing import TYPE_CHECKING

from bayeslasso_jax.numerics.status import raise_on_failure
from bayeslasso_jax.numerics.tracing import is_traced

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior


def require_single(posterior: "Posterior") -> None:
    if is_traced(posterior.coef) or posterior.coef.ndim != 3:
        raise ValueError(
            "This method needs one finished posterior. Call it outside jit and vmap, and take "
            "member k of a batch with jax.tree.map(lambda x: x[k], batch)."
        )
    raise_on_failure(posterior.status)


def require_dense(posterior: "Posterior", method: str) -> None:
    if posterior.model.request.is_sparse:
        raise ValueError(
            f"{method} would make the sparse X dense. If there is room, sample X.toarray()."
        )


def require_indicators(posterior: "Posterior") -> None:
    if "included" not in posterior.latent:
        raise ValueError(
            f"Under {posterior.prior_name} no column is ever in or out. Sample with "
            "priors.SpikeAndSlab() or priors.LaplacePlusSparse(), or use select()."
        )
