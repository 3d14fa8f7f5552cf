"""``bayeslasso fit``: from a file to a table, predictions and a report.

pandas and matplotlib are imported inside the functions, so other commands do not wait for them.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayeslasso_jax.cli.options import (
    add_reading,
    add_settings,
    file_name,
    print_notes,
    read_settings,
    read_table,
)
from bayeslasso_jax.report.analysis import Settings, analyse
from bayeslasso_jax.report.text import summary_text
from bayeslasso_jax.report.wording import WORDING
from bayeslasso_jax.storage.atomic import check_outputs, write_outputs

if TYPE_CHECKING:
    from bayeslasso_jax.report.files import Findings
    from bayeslasso_jax.report.forecast import Forecast
    from bayeslasso_jax.tables import Dataset

_COLUMNS = ("drop", "keep", "categorical", "unshrunk", "drop_missing", "fill_missing", "na_values")
_OUTCOME = ("target", "family", "positive", "event", "offset", "exposure", "weights")
_SUMMARY, _DRAWS, MODEL, _REPORT = _OUTPUTS = "summary.csv", "draws.nc", "model.nc", "report.html"
_PREDICTIONS = "predictions.csv"
_LEVELS = """\
Only the differences between a category's levels are measured, and they are more certain
than each level's interval suggests. The report that --out writes compares the levels."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of ``fit``."""
    parser.usage = "%(prog)s FILE --target COLUMN [options]"
    parser.add_argument("file", metavar="FILE", help="the table, with a header of column names")
    add = parser.add_argument_group("columns").add_argument
    add("--target", required=True, metavar="COLUMN", help="the column to explain")
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--drop", **names, help="leave these out")
    add("--keep", **names, help="use these although they look like IDs or dates")
    add("--categorical", **names, help="treat these as labels")
    add("--unshrunk", **names, help="always keep these in the model, at their full effect")
    add("--drop-missing", action="store_true", help="leave out rows with a missing cell")
    add("--fill-missing", action="store_true", help="fill missing predictors, and mark them")
    add("--na-values", nargs="+", action="extend", metavar="WORD", help="words that mean missing")
    add(
        "--family",
        type=lambda name: name.lower().replace("-", "_"),
        choices=[*WORDING, "multinomial"],
        metavar="NAME",
        help="%(choices)s; by default it is chosen from the target's values",
    )
    add("--positive", metavar="LABEL", help="the value of a yes-or-no target or event that is 1")
    add("--event", metavar="COLUMN", help="1 if the target is the time of an event, 0 if censored")
    add("--offset", metavar="COLUMN", help="add this to the linear predictor")
    add("--exposure", metavar="COLUMN", help="for counts: add its log, to model a rate")
    add("--weights", metavar="COLUMN", help="how many times each row counts")

    add_reading(parser, {"--": "FILE", "--predict-": "the --predict file"})
    add_settings(parser)

    add = parser.add_argument_group("output").add_argument
    add("--predict", metavar="FILE", help="predict the rows of a second file, with intervals")
    add("--json", action="store_true", help="print JSON instead of tables")
    add(
        "--out", type=Path, metavar="DIR", help="write a report, CSV files, the draws and the model"
    )
    add("--overwrite", action="store_true", help="replace files that exist in DIR")


def run(args: argparse.Namespace) -> None:
    """Whatever can be refused is refused before the fit, and files are written before printing."""
    from bayeslasso_jax.tables import read_training_rows

    settings = read_settings(args)
    if args.out is not None:
        _check_outputs(args)
    choices = {name: getattr(args, name) for name in (*_COLUMNS, *_OUTCOME)}
    dataset = read_training_rows(read_table(args, args.file), **choices)
    print_notes(dataset.notes)
    second = None if args.predict is None else _read_second(args, dataset)
    fit = _fit_classes if dataset.schema.family == "multinomial" else _fit_posterior
    print(fit(args, settings, dataset, second))


def _fit_posterior(
    args: argparse.Namespace, settings: Settings, dataset: Dataset, second: Dataset | None
) -> str:
    from bayeslasso_jax.posterior import saving
    from bayeslasso_jax.report import files

    model: dict[str, Any] = {
        name: getattr(dataset, name) for name in ("reading", "offset", "weights")
    }
    analysis = analyse(dataset.X, dataset.y, settings, family=dataset.schema.family, **model)
    print_notes(analysis.notes)
    forecast = _forecast(args, analysis.posterior, second)
    findings = files.Findings(file_name(args.file), dataset, analysis, forecast)
    if args.out is not None:
        from bayeslasso_jax.report.page import to_html

        saved = saving.contents(analysis.posterior, rows=False)
        contents = {
            _SUMMARY: files.summary_frame(analysis),
            _DRAWS: functools.partial(files.write_draws, findings),
            MODEL: functools.partial(files.write_model, saved, dataset.schema),
            _REPORT: to_html(findings),
        }
        _write(args, contents, forecast)
    if args.json and not analysis.summary.mixed:
        print_notes([analysis.summary.verdict])
    return files.to_json(findings) if args.json else _text(findings)


def _fit_classes(
    args: argparse.Namespace, settings: Settings, dataset: Dataset, second: Dataset | None
) -> str:
    from bayeslasso_jax.mode import saving
    from bayeslasso_jax.report.classes import fit_classes
    from bayeslasso_jax.report.files import write_model

    if settings != Settings(seed=settings.seed):
        print_notes(["Several labels have no posterior, so the sampler's options are not used."])
    fit = fit_classes(file_name(args.file), dataset, settings.seed)
    fit = dataclasses.replace(fit, forecast=_forecast(args, fit.best, second))
    if args.out is not None:
        model = functools.partial(write_model, saving.contents(fit.best), dataset.schema)
        contents = {_SUMMARY: fit.summary_frame(), MODEL: model, _REPORT: fit.to_html()}
        _write(args, contents, fit.forecast)
        _note_if_left(args.out / _DRAWS)
    return fit.to_json() if args.json else fit.to_text()


def _note_if_left(path: Path) -> None:
    if path.exists():
        print_notes([f"{path} is not from this fit, and is left as it is."])


def _check_outputs(args: argparse.Namespace) -> None:
    names = [*_OUTPUTS, *[_PREDICTIONS] * (args.predict is not None)]
    inputs = [path for path in (args.file, args.predict) if path is not None]
    check_outputs([args.out / name for name in names], overwrite=args.overwrite, inputs=inputs)
    if args.predict is None:
        _note_if_left(args.out / _PREDICTIONS)


def _read_second(args: argparse.Namespace, fitted: Dataset) -> Dataset:
    """A new level is predicted from a prior, which an unshrunk category and the mode lack."""
    from bayeslasso_jax.tables import read_new_rows

    closed = (
        fitted.X.columns if fitted.schema.family == "multinomial" else fitted.reading["unshrunk"]
    )
    table = read_table(args, args.predict, "--predict-")
    rows = read_new_rows(table, fitted.schema, fitted.encoding, closed, args.drop_missing)
    print_notes(rows.notes)
    return rows


def _forecast(args: argparse.Namespace, model: Any, second: Dataset | None) -> Forecast | None:
    from bayeslasso_jax.report.forecast import forecast

    return second and forecast(file_name(args.predict), model, second, args.prob)


def _write(args: argparse.Namespace, contents: dict[str, Any], forecast: Forecast | None) -> None:
    from bayeslasso_jax.report.spreadsheet import csv_bytes

    contents = contents | ({_PREDICTIONS: forecast.frame} if forecast else {})
    files = {args.out / k: csv_bytes(x) if k.endswith(".csv") else x for k, x in contents.items()}
    write_outputs(files, overwrite=args.overwrite)
    print(f"Wrote {', '.join(contents)} in {args.out}", file=sys.stderr)


def _text(findings: Findings) -> str:
    schema, analysis = findings.dataset.schema, findings.analysis
    outcome = repr(schema.target)
    if schema.labels:
        outcome = f"the chance that {outcome} is {schema.labels[1]!r}"
    elif schema.family != "gaussian":
        outcome += f", by {analysis.wording.model} regression"
    n, p = analysis.X.shape
    parts = [
        f"Model of {outcome}: {n:,} rows, {p:,} variable{'s' * (p > 1)}",
        summary_text(analysis),
    ]
    if any(column.has_every_level for column in findings.dataset.encoding.columns):
        parts.append(_LEVELS)
    if findings.forecast:
        parts.append(findings.forecast.to_text())
    return "\n\n".join(parts)
