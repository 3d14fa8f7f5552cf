"""An analysis of a file as CSV, JSON and NetCDF. docs/command-line.md gives the formats."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeslasso_jax.posterior.questions import export
from bayeslasso_jax.report.analysis import Analysis
from bayeslasso_jax.report.forecast import Forecast
from bayeslasso_jax.storage import netcdf
from bayeslasso_jax.tables import Dataset, Schema

FORMAT_VERSION = 1
_STATISTICS = ("mean", "sd", "lower", "upper", "r_hat", "ess_bulk", "ess_tail")
_MAX_LOG_LIKELIHOODS = 5_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Findings:
    """All that one run on a file has to tell."""

    source: str
    dataset: Dataset
    analysis: Analysis
    forecast: Forecast | None

    @property
    def notes(self) -> list[str]:
        second = self.forecast.rows.notes if self.forecast else ()
        return [*self.dataset.notes, *second, *self.analysis.notes]


def summary_frame(analysis: Analysis) -> pd.DataFrame:
    """``kind`` tells a column that is named sigma from the parameter."""
    p, extra = len(analysis.names), len(analysis.parameters)
    selected = analysis.selected.tolist() if analysis.selection else [None] * p
    inclusion = np.full(p, np.nan) if analysis.inclusion is None else analysis.inclusion
    return pd.DataFrame(
        {
            "kind": ["variable"] * p + ["parameter"] * extra,
            "name": [*analysis.names, *analysis.parameters],
            "lasso": analysis.lasso,
            **{column: analysis.summary[column] for column in _STATISTICS},
            "selected": selected + [None] * extra,
            "forced": analysis.forced.tolist() + [None] * extra,
            "inclusion": np.pad(inclusion, (0, extra), constant_values=np.nan),
        }
    )


def to_json(findings: Findings) -> str:
    analysis, schema, forecast = findings.analysis, findings.dataset.schema, findings.forecast
    p, cv, selection, weights = (
        len(analysis.names),
        analysis.cv,
        analysis.selection,
        analysis.weights,
    )
    rows = records(summary_frame(analysis).drop(columns="kind"))
    document = {
        "format_version": FORMAT_VERSION,
        "source": findings.source,
        "target": schema.target,
        "family": analysis.family,
        "labels": list(schema.labels) or None,
        "rows": len(analysis.y),
        "settings": dataclasses.asdict(analysis.settings)
        | {"draws": analysis.posterior.coef.shape[1]},
        "mixed": analysis.summary.mixed,
        "verdict": analysis.summary.verdict,
        "performance": analysis.performance and analysis.performance._asdict(),
        "credible_sets": analysis.credible_sets,
        "variables": rows[:p],
        "parameters": {
            row["name"]: {key: row[key] for key in ("lasso", *_STATISTICS)} for row in rows[p:]
        },
        "lasso": cv
        and {
            "lam": float(cv.lam_min),
            "alpha": float(cv.lam_min / (len(analysis.y) if weights is None else weights.sum())),
            "cv_loss": float(cv.loss[cv.index_min]),
        },
        "selection": selection
        and {key: getattr(selection, key) for key in ("names", "matches", "reliable")},
        "predictions": forecast and records(forecast.frame),
        "notes": findings.notes,
    }
    return json.dumps(document, indent=2, allow_nan=False)


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity, so they become null."""
    return [
        {k: None if isinstance(v, float) and not np.isfinite(v) else v for k, v in row.items()}
        for row in frame.to_dict("records")
    ]


def write_draws(findings: Findings, path: Path) -> None:
    """The draws in ArviZ's layout, with the log-likelihood unless it would swamp the file."""
    import xarray as xr

    analysis, schema = findings.analysis, findings.dataset.schema
    entries = analysis.posterior.sigma.size * len(analysis.y)
    groups = export.all_groups(analysis.posterior, entries <= _MAX_LOG_LIKELIHOODS)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        **netcdf.provenance(FORMAT_VERSION),
        "target": schema.target,
        "family": analysis.family,
        **{key: getattr(analysis.settings, key) for key in ("prior", "sampler", "seed")},
        **({} if schema.offset is None else {"offset": schema.offset}),
    }
    netcdf.write(tree, path)


def write_model(contents: tuple[dict, dict], schema: Schema, path: Path) -> None:
    """What ``save`` would write, and how to read a second table."""
    groups, description = contents
    netcdf.write(netcdf.sealed(groups, description | {"table": schema._asdict()}), path)
