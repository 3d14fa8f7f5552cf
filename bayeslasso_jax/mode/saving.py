"""A ``Solution`` or a ``Path`` as a saved model, and back. docs/saving.md gives the format."""

import os
from typing import Any

import numpy as np

from bayeslasso_jax.mode.results import Details, Path, Solution
from bayeslasso_jax.mode.survival import Baseline
from bayeslasso_jax.numerics.status import raise_on_failure
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.storage import netcdf, parts

KINDS: dict[str, Any] = {"mode": Solution, "path": Path}
_OF_BASELINE = ("time", "stratum", "event", "log_hazard")


def save(fit: Any, path: str | os.PathLike[str]) -> None:
    netcdf.save(netcdf.sealed(*contents(fit)), path)


def contents(fit: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The groups of the file, and its description."""
    import xarray as xr

    along = ("lam",) * isinstance(fit, Path)
    if is_traced(fit) or np.ndim(fit.gap) != len(along):
        raise ValueError(
            "save needs one finished fit. Call it outside jit and vmap, and take member k of a "
            "batch with jax.tree.map(lambda x: x[k], batch)."
        )
    raise_on_failure(fit.status)
    coef, intercept = fit.unrounded()
    by_class = (*along, "class")[: intercept.ndim]
    variables = {"coef": ((*by_class, "feature"), coef), "intercept": (by_class, intercept)}
    variables |= {k: (along, np.asarray(getattr(fit, k))) for k in ("gap", "converged", "status")}
    if (lams := fit.lams if along else fit.lam) is not None:
        variables["lams"] = along, np.asarray(lams)
    if fit.column_sd is not None:
        variables["column_sd"] = ("feature",), np.asarray(fit.column_sd)
    groups = {"mode": xr.Dataset(variables, {"feature": list(fit.names)} if fit.names else {})}
    description = {name: parts.describe(value) for name, value in fit.details._asdict().items()}
    if fit.baseline is not None:
        groups["baseline"], description["cox"] = (
            baseline_group(fit.baseline, along),
            parts.describe(fit.baseline.family),
        )
    return groups, description | {"kind": "path" if along else "mode"}


def restore(tree: Any, description: dict[str, Any]) -> Solution | Path:
    kind, stored = KINDS[description["kind"]], tree["mode"].data_vars
    arrays = {name: variable.to_numpy() for name, variable in stored.items()}
    return kind(*(arrays[name] for name in kind._fields)).with_extras(
        details=Details(*(parts.build(description[name]) for name in Details._fields)),
        baseline=read_baseline(tree, parts.build(description.get("cox"))),
        lam=arrays.get("lams") if kind is Solution else None,
        column_sd=arrays.get("column_sd"),
    )


def baseline_group(baseline: Baseline, leading: tuple[str, ...]) -> Any:
    import xarray as xr

    steps = dict(zip(_OF_BASELINE, baseline.at_events()[1:], strict=True))
    return xr.Dataset({k: ((*leading, "step")[-x.ndim :], x) for k, x in steps.items()})


def read_baseline(tree: Any, family: Any) -> Baseline | None:
    if "baseline" not in tree.children:
        return None
    return Baseline(family, *(tree["baseline"][name].to_numpy() for name in _OF_BASELINE))
