"""The findings as one self-contained page, for a reader who is not a statistician."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from scipy.special import xlogy

from bayeslasso_jax import plots
from bayeslasso_jax.posterior.questions.draws import interval_ends
from bayeslasso_jax.report import version
from bayeslasso_jax.report.analysis import Analysis
from bayeslasso_jax.report.files import Findings, predictions_frame
from bayeslasso_jax.report.text import number, selection_text

_ROWS_SHOWN = 25
_PREDICTIONS_SHOWN = 10
_PLOTTED = 20
_TRACED = 4


def to_html(findings: Findings) -> str:
    analysis, forecast = findings.analysis, findings.forecast
    ranking = analysis.ranking()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayeslasso_jax.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value: number(value, 3).replace("-", "−")
    environment.filters["count"] = "{:,}".format
    return environment.get_template("report.html").render(
        findings=findings,
        analysis=analysis,
        summary=analysis.summary,
        settings=analysis.settings,
        target=findings.design.encoding.target.name,
        labels=findings.design.encoding.labels,
        percent=f"{100 * analysis.settings.prob:g}%",
        shown=ranking[:_ROWS_SHOWN],
        leading=[analysis.names[j] for j in ranking[analysis.selected[ranking]]],
        selection=analysis.selection and selection_text(analysis),
        explained=_share_explained(analysis),
        categories=list(_categories(findings)),
        predictions=forecast and predictions_frame(forecast)[:_PREDICTIONS_SHOWN],
        pictures=_pictures(analysis),
        version=version(),
    )


def _share_explained(analysis: Analysis) -> float | None:
    """The lasso's held-out deviance against that of always predicting the average."""
    if analysis.cv is None:
        return None
    y, mean = analysis.y, analysis.y.mean()
    binomial = analysis.family == "binomial"
    null = -2 * (xlogy(mean, mean) + xlogy(1 - mean, 1 - mean)) if binomial else y.var()
    return max(0.0, 1 - float(analysis.cv.loss[analysis.cv.index_min] / null))


def _categories(findings: Findings) -> Iterator[dict[str, Any]]:
    """Each level against the average row.

    With an indicator for every level, the data fix only the differences between the coefficients,
    so their own intervals can all span zero even where the levels clearly differ.
    """
    analysis, stop = findings.analysis, 0
    coef = np.asarray(analysis.posterior.coef).reshape(-1, len(analysis.names))
    for column in findings.design.encoding.columns:
        part = slice(stop, stop := stop + len(column.names))
        if not column.levels or column.reference is not None:
            continue
        rows = analysis.X[:, part].sum(0)
        contrasts = coef[:, part] - (coef[:, part] @ rows / rows.sum())[:, None]
        mean = contrasts.mean(0)
        lower, upper = np.quantile(contrasts, interval_ends(analysis.settings.prob), axis=0)
        largest = np.argsort(-np.abs(mean))[:_ROWS_SHOWN]
        levels = [
            (column.levels[k], int(rows[k]), mean[k], lower[k], upper[k])
            for k in largest[np.argsort(-mean[largest])]
        ]
        yield {"name": column.name, "levels": levels, "total": len(mean)}


def _pictures(analysis: Analysis) -> dict[str, str]:
    posterior, cv, p = analysis.posterior, analysis.cv, len(analysis.names)
    lasso = None if cv is None else analysis.lasso[:p]
    options: dict[str, Any] = {"prob": analysis.settings.prob, "top": _PLOTTED, "standardize": True}
    panels = min(_TRACED, p + len(analysis.parameters) - 1)
    pictures = {
        "intervals": _svg(
            lambda ax: plots.intervals(posterior, lasso, ax=ax, **options),
            1.2 + 0.26 * min(p, _PLOTTED),
        ),
        "traces": _svg(lambda ax: plots.traces(posterior, ax=ax), 0.5 + 1.1 * panels, panels),
    }
    if cv is not None and cv.lams[0] > 0:
        pictures["cv"] = _svg(lambda ax: plots.cv_curve(cv, ax=ax), 3.2)
    return pictures


def _svg(draw: Callable[[Any], object], height: float, rows: int = 1) -> str:
    """A data URL. Text stays text, so that the browser finds a font for any script."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "report"}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, buffer = Figure((8, height), layout="constrained"), io.BytesIO()
        draw(figure.subplots(rows, sharex=True))
        figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
