"""An analysis as tables for a terminal."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from bayeslasso_jax.report.analysis import Analysis
from bayeslasso_jax.report.wording import parameter_words

ROWS_SHOWN = 30
_SETS_LISTED, _NAMES_LISTED = 10, 3
WRAPPER = textwrap.TextWrapper(88, break_on_hyphens=False)
_SHARES = {
    "r2": "variation (R-squared {:.3f})",
    "absolute": "absolute error of guessing the median",
    "deviance": "variation (Poisson deviance)",
}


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
    inclusion, forced = analysis.inclusion, analysis.forced
    columns = (analysis.lasso, summary.mean, summary.sd, summary.lower, summary.upper)

    def row(label: str, j: int) -> list[str]:
        ess = np.fmin(summary.ess_bulk[j], summary.ess_tail[j])
        mixing = ["-", "-"] if np.isnan(ess) else [f"{summary.r_hat[j]:.3f}", f"{ess:.0f}"]
        cells = [label, *(number(column[j]) for column in columns), *mixing]
        if inclusion is None:
            return cells
        return [*cells, f"{inclusion[j]:.2f}" if j < p and not forced[j] else ""]

    shown = range(p) if p <= ROWS_SHOWN else analysis.ranking()[:ROWS_SHOWN].tolist()
    marks = np.where(forced, "+ ", np.where(selected, "* ", "  " * bool(np.any(selected | forced))))
    heads = ["lasso", "mean", "sd", *_ends(summary.prob), "R-hat", "ESS"]
    last = [] if inclusion is None else ["P(in)"]
    rows = [["Variable", *heads, *last], *(row(f"{marks[j]}{analysis.names[j]}", j) for j in shown)]
    rows += [["Parameter", *heads, *[""] * len(last)]]
    rows += [row(parameter_words(name)[0], p + k) for k, name in enumerate(analysis.parameters)]
    lines = align(rows)
    lines.insert(len(shown) + 1, "")

    words = analysis.wording
    ratios = f", and their exponentials are {words.ratio}s" * bool(words.ratio)
    lasso = "The lasso's penalty is cross-validated"
    if words.lasso != analysis.family:
        lasso = (
            "The lasso is Poisson's, and cross-validated"
            if words.lasso
            else "This model has no lasso"
        )
    remarks = [
        f"Estimates are the change in the {words.scale} per unit of each variable{ratios}. "
        f"{lasso}; the other columns describe the posterior, whose prior is "
        f"{analysis.settings.prior}."
    ]
    if p > ROWS_SHOWN:
        remarks.append(
            f"Shown are the {ROWS_SHOWN} of {p:,} variables that matter most. --out or --json "
            "gives them all."
        )
    if analysis.selection is not None:
        remarks.insert(0, performance_text(analysis))
        remarks.append("* " * bool(np.any(selected & ~forced)) + selection_text(analysis))
    if forced.any():
        remarks.append("+ Forced in by --unshrunk, and not chosen by the data.")
    if analysis.credible_sets is not None:
        remarks.append(_sets_text(analysis, analysis.credible_sets))
    remarks.append(summary.verdict_advising("Pass a larger --draws."))
    return "\n".join([*lines, "", *(WRAPPER.fill(remark) for remark in remarks)])


def selection_text(analysis: Analysis) -> str:
    selection, p = analysis.selection, len(analysis.names)
    assert selection is not None
    size, forced = len(selection.indices), int(analysis.forced.sum())
    if not selection.reliable:
        return (
            f"The search chose {size:,} of the {p:,} variables, but how well they predict new rows "
            "could not be checked."
        )
    if size == forced and selection.matches:
        return f"No {'other ' * (forced > 0)}variable clearly improves the predictions."
    if size == p:
        return "Every variable is selected: no smaller set predicts as well."
    among = f", {forced:,} of them forced in," * (forced > 0)
    if selection.matches:
        chosen = f"Selecting {size:,} of the {p:,} variables{among}"
        return f"{chosen} predicts about as well as using them all."
    return f"No small set predicts as well as all {p:,} variables; {size:,}{among} come closest."


def performance_text(analysis: Analysis) -> str:
    if (performance := analysis.performance) is None:
        return "How well the model predicts new rows could not be checked."
    value, opening = performance.value, "On rows that it had not seen, the model"
    if performance.measure == "auc":
        # Holding a row out moves the fit against it, so with no signal the AUC falls below a half.
        if value < 0.505:
            return f"{opening} told the two outcomes apart no better than guessing does."
        return (
            f"{opening} ranked a row with the outcome above one without it {value:.0%} of the time "
            f"(AUC {value:.2f}); guessing would do so half of the time."
        )
    if performance.measure == "concordance":
        if value < 0.505:
            return f"{opening} told who would have the event first no better than guessing does."
        return (
            f"{opening} told which of two would have the event first {value:.0%} of the time "
            f"(concordance {value:.2f}); guessing would do so half of the time."
        )
    if value < 0.005:
        return f"{opening} predicted no better than the average does."
    share = "over 99%" if value > 0.99 else f"{value:.0%}"
    return f"{opening} accounted for {share} of the {_SHARES[performance.measure].format(value)}."


def _sets_text(analysis: Analysis, sets: list[list[str]]) -> str:
    meaning = (
        "P(in) is the probability that a variable has an effect that stands out from the rest."
    )
    if not sets:
        return f"{meaning} No set of similar variables reaches {100 * analysis.settings.prob:g}%."
    listed = [
        " or ".join(names[:_NAMES_LISTED])
        + f" or {len(names) - _NAMES_LISTED} more" * (len(names) > _NAMES_LISTED)
        for names in sets[:_SETS_LISTED]
    ]
    listed += [f"and {len(sets) - _SETS_LISTED} more"] * (len(sets) > _SETS_LISTED)
    level = f"With probability {100 * analysis.settings.prob:g}%, each of these holds one"
    return f"{meaning} {level}: {printable('; '.join(listed))}."


def predictions_text(frame: Any, prob: float) -> str:
    """The first rows of a ``Forecast``'s frame."""
    heads = dict(zip(("lower", "upper"), _ends(prob), strict=True))
    heads = {
        "line": "Line",
        "mean": "predicted",
        "predicted": "predicted",
        "chance": "chance",
    } | heads
    shown = frame[[name for name in heads if name in frame]][:ROWS_SHOWN]
    rows = [
        [number(cell) if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.itertuples(index=False)
    ]
    text = align([[heads[name] for name in shown], *rows])
    if len(frame) > ROWS_SHOWN:
        text.append(
            f"Shown are the first {ROWS_SHOWN} of {len(frame):,}. --out or --json gives them all."
        )
    return "\n".join(text)


def _ends(prob: float) -> list[str]:
    return [f"{50 * (1 - prob):g}%", f"{50 * (1 + prob):g}%"]


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    sides = ["left"] + ["right"] * (len(cells[0]) - 1)
    return tabulate(
        cells, tablefmt="plain", colalign=sides, disable_numparse=True, preserve_whitespace=True
    ).splitlines()
