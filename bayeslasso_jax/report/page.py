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

from bayeslasso_jax import plots
from bayeslasso_jax.numerics.status import NotMixedWarning
from bayeslasso_jax.posterior.questions.draws import interval_ends
from bayeslasso_jax.report.analysis import Analysis
from bayeslasso_jax.report.files import Findings
from bayeslasso_jax.report.text import number, performance_text, selection_text
from bayeslasso_jax.report.wording import parameter_words
from bayeslasso_jax.storage.netcdf import version

_ROWS_SHOWN = 25
_PREDICTIONS_SHOWN = 10
_PLOTTED = 20
_TRACED = 4


def template(name: str, in_ratios: bool) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayeslasso_jax.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    environment.filters["effect"] = _ratio if in_ratios else _number
    environment.filters["count"] = "{:,}".format
    return environment.get_template(name, globals={"version": version()})


def to_html(findings: Findings) -> str:
    analysis, forecast = findings.analysis, findings.forecast
    ranking = analysis.ranking()
    return template("report.html", bool(analysis.wording.ratio)).render(
        words=analysis.wording,
        parameter_words=parameter_words,
        findings=findings,
        analysis=analysis,
        summary=analysis.summary,
        settings=analysis.settings,
        target=findings.dataset.schema.target,
        labels=findings.dataset.schema.labels,
        percent=f"{100 * analysis.settings.prob:g}%",
        shown=ranking[:_ROWS_SHOWN],
        leading=[
            analysis.names[j] for j in ranking[(analysis.selected & ~analysis.forced)[ranking]]
        ],
        selection=analysis.selection and selection_text(analysis),
        performance=performance_text(analysis),
        inclusion=analysis.inclusion,
        categories=list(_categories(findings)),
        predictions=forecast and forecast.frame[:_PREDICTIONS_SHOWN],
        pictures=_pictures(analysis),
    )


def _number(value: float) -> str:
    return number(value, 3).replace("-", "−")


def _ratio(logarithm: float) -> str:
    """With enough digits to tell it from 1, as it may be close to that for a small unit."""
    zeros = np.clip(-np.floor(np.log10(abs(logarithm))) - 1, 0, 9) if abs(logarithm) > 0 else 0
    with np.errstate(over="ignore"):
        return number(np.exp(logarithm), 3 + int(zeros)).replace("-", "−")


def _categories(findings: Findings) -> Iterator[dict[str, Any]]:
    """Each level against the average row.

    With an indicator for every level, the data fix only the differences between the coefficients,
    so their own intervals can all span zero even where the levels clearly differ.
    """
    analysis, stop = findings.analysis, 0
    coef = np.asarray(analysis.posterior.coef).reshape(-1, len(analysis.names))
    for column in findings.dataset.encoding.columns:
        part = slice(stop, stop := stop + len(column.names))
        if not column.has_every_level:
            continue
        labels = (*column.levels, "(missing)")
        rows = np.average(analysis.X[:, part], 0, analysis.weights) * len(analysis.X)
        contrasts = coef[:, part] - (coef[:, part] @ rows / rows.sum())[:, None]
        mean = contrasts.mean(0)
        lower, upper = np.quantile(contrasts, interval_ends(analysis.settings.prob), axis=0)
        largest = np.argsort(-np.abs(mean))[:_ROWS_SHOWN]
        levels = [
            (labels[k], int(analysis.X[:, part][:, k].sum()), mean[k], lower[k], upper[k])
            for k in largest[np.argsort(-mean[largest])]
        ]
        yield {"name": column.name, "levels": levels, "total": len(mean)}


def _pictures(analysis: Analysis) -> dict[str, str]:
    posterior, cv, p = analysis.posterior, analysis.cv, len(analysis.names)
    lasso = None if cv is None else analysis.lasso[:p]
    options: dict[str, Any] = {"prob": analysis.settings.prob, "top": _PLOTTED, "standardize": True}
    panels = min(_TRACED, p + len(analysis.parameters) - 1)
    pictures = {
        "intervals": svg(
            lambda ax: plots.intervals(posterior, lasso, ax=ax, **options),
            1.2 + 0.26 * min(p, _PLOTTED),
        ),
        "traces": svg(lambda ax: plots.traces(posterior, ax=ax), 0.5 + 1.1 * panels, panels),
    }
    if analysis.inclusion is not None:
        prob = analysis.settings.prob
        pictures["inclusion"] = svg(lambda ax: plots.inclusion(posterior, prob=prob, ax=ax), 3.6)
    if (
        analysis.family == "binomial"
        and analysis.weights is None
        and analysis.performance
        and (held := analysis.selection)
    ):
        outcomes = analysis.y[held.rows]
        pictures["calibration"] = svg(
            lambda ax: plots.calibration(outcomes, held.held_out, ax=ax), 3.6
        )
    if cv is not None and cv.lams[0] > 0:
        pictures["cv"] = svg(lambda ax: plots.cv_curve(cv, ax=ax), 3.2)
    return pictures


def svg(draw: Callable[[Any], object], height: float, rows: int = 1) -> str:
    """A data URL. Text stays text, so that the browser finds a font for any script."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "report"}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        warnings.simplefilter("ignore", NotMixedWarning)
        figure, buffer = Figure((8, height), layout="constrained"), io.BytesIO()
        draw(figure.subplots(rows, sharex=True))
        figure.savefig(buffer, format="svg", dpi=130, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
