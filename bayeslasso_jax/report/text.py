"""An analysis as tables for a terminal."""

import textwrap
from collections.abc import Sequence

import numpy as np
from tabulate import tabulate

from bayeslasso_jax.posterior.questions.prediction import Prediction
from bayeslasso_jax.report.analysis import Analysis

_ROWS_SHOWN = 30
_WRAPPER = textwrap.TextWrapper(88, break_on_hyphens=False)
_PARAMETERS = {"intercept": "intercept", "sigma": "noise sd (sigma)", "scale": "prior scale"}


def number(value: float, digits: int = 4) -> str:
    """Significant digits, without an exponent for the sizes that people write in full."""
    if np.isnan(value):
        return "-"
    rounded = float(f"{value:.{digits}g}") + 0.0
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(rounded) < 1e12 else f"{rounded:.{digits}g}"


def printable(text: str) -> str:
    """Control characters in a file must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def summary_text(analysis: Analysis) -> str:
    """The lasso beside the posterior, with the selection and the verdict on mixing."""
    summary, p, selected = analysis.summary, len(analysis.names), analysis.selected
    columns = (analysis.lasso, summary.mean, summary.sd, summary.lower, summary.upper)

    def row(label: str, j: int) -> list[str]:
        ess = np.fmin(summary.ess_bulk[j], summary.ess_tail[j])
        mixing = ["-", "-"] if np.isnan(ess) else [f"{summary.r_hat[j]:.3f}", f"{ess:.0f}"]
        return [label, *(number(column[j]) for column in columns), *mixing]

    shown = range(p) if p <= _ROWS_SHOWN else analysis.ranking()[:_ROWS_SHOWN].tolist()
    marks = np.where(selected, "* ", "  " * bool(selected.any()))
    heads = ["lasso", "mean", "sd", *_ends(summary.prob), "R-hat", "ESS"]
    rows = [["Variable", *heads], *(row(f"{marks[j]}{analysis.names[j]}", j) for j in shown)]
    rows += [["Parameter", *heads]]
    rows += [row(_PARAMETERS[name], p + k) for k, name in enumerate(analysis.parameters)]
    lines = _align(rows)
    lines.insert(len(shown) + 1, "")

    effect = "log-odds" if analysis.family == "binomial" else "target"
    remarks = [
        f"Estimates are the change in the {effect} per unit of each variable. The lasso's penalty "
        "is cross-validated; the other columns describe the posterior."
    ]
    if p > _ROWS_SHOWN:
        remarks.append(
            f"Shown are the {_ROWS_SHOWN} of {p:,} variables that matter most. --out or --json "
            "gives them all."
        )
    if analysis.selection is not None:
        remarks.append("* " * bool(selected.any()) + selection_text(analysis))
    remarks.append(summary.verdict_advising("Pass a larger --draws."))
    return "\n".join([*lines, "", *(_WRAPPER.fill(remark) for remark in remarks)])


def selection_text(analysis: Analysis) -> str:
    selection, p = analysis.selection, len(analysis.names)
    assert selection is not None
    size = len(selection.indices)
    if not size:
        text = "No variable clearly improves the predictions."
    elif size == p:
        text = "Every variable is selected: no smaller set predicts as well."
    elif selection.matches:
        text = (
            f"Selecting {size:,} of the {p:,} variables predicts about as well as using them all."
        )
    else:
        text = f"No small set predicts as well as all {p:,} variables; {size:,} come closest."
    doubt = " Some rows sway the fit strongly, so the size of the selection is uncertain."
    return text + doubt * (not selection.reliable)


def predictions_text(lines: np.ndarray, prediction: Prediction, prob: float) -> str:
    """The first rows' predictions, by their line in the file."""
    table = np.column_stack([prediction.mean, prediction.lower, prediction.upper])[:_ROWS_SHOWN]
    rows = [[str(line), *map(number, row)] for line, row in zip(lines, table, strict=False)]
    text = _align([["Line", "predicted", *_ends(prob)], *rows])
    if len(lines) > _ROWS_SHOWN:
        text.append(
            f"Shown are the first {_ROWS_SHOWN} of {len(lines):,}. --out or --json gives them all."
        )
    return "\n".join(text)


def _ends(prob: float) -> list[str]:
    return [f"{50 * (1 - prob):g}%", f"{50 * (1 + prob):g}%"]


def _align(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    sides = ["left"] + ["right"] * (len(cells[0]) - 1)
    return tabulate(
        cells, tablefmt="plain", colalign=sides, disable_numparse=True, preserve_whitespace=True
    ).splitlines()
