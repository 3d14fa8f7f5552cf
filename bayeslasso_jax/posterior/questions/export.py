"""The draws in ArviZ's layout."""

import importlib.metadata
import importlib.util
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.sampling import driver

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior


_AXES = ("chain", "draw")


def all_groups(posterior: "Posterior", log_likelihood: bool) -> dict[str, Any]:
    return draw_groups(posterior) | row_groups(posterior.host_draws(), log_likelihood)


def draw_groups(posterior: "Posterior") -> dict[str, Any]:
    import xarray as xr

    axes, shape = _AXES, posterior.sigma.shape
    coords = {axis: np.arange(size) for axis, size in zip(axes, shape, strict=True)}
    variables: dict[str, tuple] = {
        name: (axes, x) for name, x in posterior.scalars(groups=False).items()
    }
    for name in ("coef", "local_scales"):
        if getattr(posterior, name) is not None:
            variables[name] = ((*axes, "feature"), posterior.unrounded(name))
    for name, drawn in posterior.latent.items():
        last = "group" if name == "group_factors" else "feature"
        variables[name] = ((*axes, last)[: drawn.ndim], np.asarray(drawn))
    labels = {"feature": list(posterior.feature_names)}
    if posterior.prior.groups is not None:
        scales = posterior.group_scales()
        labels["group"] = list(posterior.prior.groups.labels)
        drawn_scales = [scales.get(label, np.full(shape, np.nan)) for label in labels["group"]]
        variables["group_scale"] = ((*axes, "group"), np.stack(drawn_scales, -1))
    return {
        "posterior": xr.Dataset(variables, coords | labels),
        "sample_stats": xr.Dataset({"diverging": (axes, np.asarray(posterior.diverging))}, coords),
    }


def row_groups(draws: Draws, log_likelihood: bool) -> dict[str, Any]:
    """The groups that hold something of each fitted row."""
    import xarray as xr

    groups = {"observed_data": xr.Dataset({k: ("row", x) for k, x in draws.outcomes().items()})}
    if log_likelihood:
        driver.require_room(len(draws.intercept), len(draws.y), 0)
        values = np.empty((len(draws.intercept), len(draws.y)))
        for rows, _, each in draws.log_likelihoods():
            values[:, rows] = draws.units[rows] * each.T
        by_chain = values.reshape(draws.num_chains, -1, len(draws.y))
        coords = {axis: np.arange(size) for axis, size in zip(_AXES, by_chain.shape, strict=False)}
        groups["log_likelihood"] = xr.Dataset({"y": ((*_AXES, "row"), by_chain)}, coords)
    return groups


def for_installed_arviz(groups: dict[str, Any]) -> Any:
    """ArviZ takes a ``DataTree`` from version 1, and before that only its own ``InferenceData``."""
    import xarray as xr

    if not importlib.util.find_spec("arviz") or importlib.metadata.version("arviz")[:2] != "0.":
        return xr.DataTree.from_dict(groups)
    # Importing it warns that version 1 is coming.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz

    return arviz.InferenceData(**groups)
