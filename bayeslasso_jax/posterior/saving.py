"""A ``Posterior`` as the contents of a saved model. docs/saving.md gives the format."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from bayeslasso_jax.mode.saving import baseline_group
from bayeslasso_jax.numerics.status import NotMixedWarning
from bayeslasso_jax.posterior.questions import export
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.storage import parts

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior

ROW_GROUPS = ("observed_data", "constant_data", "log_likelihood")


def contents(posterior: "Posterior", rows: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The groups of the file, and its description."""
    import xarray as xr

    draws, groups = posterior.host_draws(), export.draw_groups(posterior)
    effects = posterior.new_level_effects
    variables = {
        "intercept": ("sample", draws.intercept),
        "sigma": ("sample", draws.sigma),
        "scale": ("sample", posterior.unrounded("scale").ravel()),
        "x_shift": ("feature", draws.x_shift),
        "y_shift": ((), draws.y_shift),
        "column_sd": ("feature", posterior.column_sd),
        **{f"new_level_{k}": ("sample", x) for k, x in effects.items()},
    }
    if "included" in posterior.latent:
        with warnings.catch_warnings(action="ignore", category=NotMixedWarning):
            variables["inclusion"] = "feature", np.asarray(posterior.inclusion)
    groups["predictor"] = xr.Dataset(variables)
    if not draws.family.has_independent_rows:
        groups["baseline"] = baseline_group(posterior.baseline, ("kept",))
    if rows:
        groups |= export.row_groups(draws, False) | {"constant_data": _rows(draws)}
    description = {
        "names": posterior.names,
        "encoding": posterior.encoding,
        "family": posterior.family,
        "prior": posterior.prior,
        "has_offset": posterior.has_offset,
        "thin": posterior.thin,
        "scalars": list(posterior.scalars(groups=False)),
        "learned": list(posterior.family_parameters()),
        "latent": list(posterior.latent),
        "groups": posterior.prior.groups and list(posterior.group_scales()),
        "new_levels": list(effects),
    }
    description = {name: parts.describe(value) for name, value in description.items()}
    return groups, description | {"kind": "posterior", "trouble": posterior.trouble._asdict()}


def _rows(draws: Draws) -> Any:
    import xarray as xr

    by_row = {name: getattr(draws, name) for name in ("y", "offset", "weights")}
    variables = {name: (("row", "outcome")[: x.ndim], x) for name, x in by_row.items()}
    if not scipy.sparse.issparse(draws.X):
        return xr.Dataset(variables | {"X": (("row", "feature"), draws.X)})
    entries = draws.X.tocoo()
    return xr.Dataset(
        variables
        | {f"X_{name}": ("entry", getattr(entries, name)) for name in ("data", "row", "col")}
    )


def read_rows(tree: Any, p: int) -> tuple[Any, ...]:
    """X, y, the offset and the weights; of no rows, if none were saved."""
    if "constant_data" not in tree.children:
        return np.empty((0, p)), *np.empty((3, 0))
    own = {name: x.to_numpy() for name, x in tree["constant_data"].data_vars.items()}
    if "X" not in own:
        entries = own["X_data"], (own["X_row"], own["X_col"])
        own["X"] = scipy.sparse.csr_array(entries, (len(own["y"]), p))
    return own["X"], own["y"], own["offset"], own["weights"]
