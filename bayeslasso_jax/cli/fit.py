"""``bayeslasso fit``: from a file to a table, predictions and a report.

pandas and matplotlib are imported inside the functions, so other commands do not wait for them.
"""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayeslasso_jax.cli.options import add_settings, read_settings
from bayeslasso_jax.report.analysis import Settings, analyse
from bayeslasso_jax.report.text import predictions_text, printable, summary_text
from bayeslasso_jax.report.wording import WORDING

if TYPE_CHECKING:
    from bayeslasso_jax.report.files import Findings
    from bayeslasso_jax.tables import Design, Encoding

_DIALECT = ("separator", "decimal", "encoding")
_LAYOUT = ("sheet", "header_line", "skip_footer")
_ROLES = ("drop", "keep", "categorical", "unshrunk", "drop_missing", "na_values")
_OUTCOME = ("family", "positive", "event", "offset", "exposure", "weights")
_OUTPUTS = ("summary.csv", "draws.nc", "report.html")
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

    add = parser.add_argument_group("reading").add_argument
    add("--separator", metavar="CHAR", help="between cells: one character, or tab")
    add("--decimal", metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", metavar="NAME", help="of a text file (utf-8)")
    for prefix, of in (("--", "FILE"), ("--predict-", "the --predict file")):
        add(f"{prefix}sheet", metavar="NAME", help=f"the sheet of {of}, by name or position")
        add(f"{prefix}header-line", type=int, metavar="N", help=f"the line of names in {of}")
        add(
            f"{prefix}skip-footer", type=int, metavar="N", help=f"rows to ignore at the end of {of}"
        )
    add_settings(parser)

    add = parser.add_argument_group("output").add_argument
    add("--predict", metavar="FILE", help="predict the rows of a second file, with intervals")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--out", type=Path, metavar="DIR", help="write an HTML report, CSV files and the draws")
    add("--overwrite", action="store_true", help="replace files that exist in DIR")


def run(args: argparse.Namespace) -> None:
    """Whatever can be refused is refused before the fit, and files are written before printing."""
    from bayeslasso_jax import tables
    from bayeslasso_jax.report.files import Findings, Forecast, to_json

    settings = read_settings(args)
    if args.out is not None:
        _check_outputs(args)
    table = tables.read_table(args.file, **_pick(args, *_DIALECT, *_LAYOUT))
    design = tables.build_design(table, args.target, **_pick(args, *_ROLES, *_OUTCOME))
    del table  # Its text takes many times the memory of the design, and the fit needs that.
    encoding = design.encoding
    _note(design.notes)
    second = None if args.predict is None else _read_second(args, encoding)
    if encoding.family == "multinomial":
        _run_classes(args, settings, design, second)
        return

    model = _pick(encoding, "family", "shrunk") | _pick(design, "offset", "weights")
    analysis = analyse(design.X, design.y, encoding.names, settings, **model)
    _note(analysis.notes)
    forecast = None
    if second is not None:
        prediction = analysis.posterior.predict(second.X, settings.prob, offset=second.offset)
        forecast = Forecast(_name(args.predict), second, prediction)
    findings = Findings(_name(args.file), design, analysis, forecast)
    if args.out is not None:
        _write(findings, args.out, args.overwrite)
    if args.json and not analysis.summary.mixed:
        _note([analysis.summary.verdict])
    print(to_json(findings) if args.json else _text(findings))


def _run_classes(
    args: argparse.Namespace, settings: Settings, design: Design, second: Design | None
) -> None:
    from bayeslasso_jax.report.classes import fit_classes
    from bayeslasso_jax.tables import csv_bytes

    if settings != Settings(seed=settings.seed):
        _note(["Several labels have no posterior, so the options of the sampler are not used."])
    fit = fit_classes(
        _name(args.file), design, settings.seed, args.predict and _name(args.predict), second
    )
    if args.out is not None:
        summary, draws, report = _OUTPUTS
        contents = {summary: csv_bytes(fit.summary_frame()), report: fit.to_html()}
        if (predictions := fit.predictions_frame()) is not None:
            contents[_PREDICTIONS] = csv_bytes(predictions)
        _write_files(contents, args.out, args.overwrite)
        _note_if_left(args.out / draws)
    print(fit.to_json() if args.json else fit.to_text())


def _note_if_left(path: Path) -> None:
    if path.exists():
        _note([f"{path} is not from this fit, and is left as it is."])


def _pick(args: Any, *names: str, prefix: str = "") -> dict[str, Any]:
    return {name: getattr(args, prefix + name) for name in names}


def _name(path: str) -> str:
    """A report is passed around, so it does not say where the user keeps their files."""
    return printable(Path(path).name)


def _note(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


def _check_outputs(args: argparse.Namespace) -> None:
    from bayeslasso_jax.tables import check_outputs

    names = [*_OUTPUTS, *[_PREDICTIONS] * (args.predict is not None)]
    inputs = [path for path in (args.file, args.predict) if path is not None]
    check_outputs([args.out / name for name in names], overwrite=args.overwrite, inputs=inputs)
    if args.predict is None:
        _note_if_left(args.out / _PREDICTIONS)


def _read_second(args: argparse.Namespace, encoding: Encoding) -> Design:
    from bayeslasso_jax.tables import apply_encoding, read_table

    options = _pick(args, *_DIALECT) | _pick(args, *_LAYOUT, prefix="predict_")
    table = read_table(args.predict, **options, prefix="--predict-")
    design = apply_encoding(encoding, table, drop_missing=args.drop_missing)
    _note(design.notes)
    return design


def _write(findings: Findings, folder: Path, overwrite: bool) -> None:
    from bayeslasso_jax.report import files, page
    from bayeslasso_jax.tables import csv_bytes

    summary, draws, report = _OUTPUTS
    contents: dict[str, Any] = {
        summary: csv_bytes(files.summary_frame(findings.analysis)),
        draws: functools.partial(files.write_draws, findings),
        report: page.to_html(findings),
    }
    if findings.forecast:
        contents[_PREDICTIONS] = csv_bytes(files.predictions_frame(findings.forecast))
    _write_files(contents, folder, overwrite)


def _write_files(contents: dict[str, Any], folder: Path, overwrite: bool) -> None:
    from bayeslasso_jax.tables import write_outputs

    write_outputs(
        {folder / name: content for name, content in contents.items()}, overwrite=overwrite
    )
    print(f"Wrote {', '.join(contents)} in {folder}", file=sys.stderr)


def _text(findings: Findings) -> str:
    encoding, analysis, forecast = findings.design.encoding, findings.analysis, findings.forecast
    outcome = repr(encoding.target.name)
    if encoding.labels:
        outcome = f"the chance that {outcome} is {encoding.labels[1]!r}"
    elif encoding.family != "gaussian":
        outcome += f", by {analysis.wording.model} regression"
    n, p = analysis.X.shape
    parts = [
        f"Model of {outcome}: {n:,} rows, {p:,} variable{'s' * (p > 1)}",
        summary_text(analysis),
    ]
    if any(column.levels and column.reference is None for column in encoding.columns):
        parts.append(_LEVELS)
    if forecast:
        table = predictions_text(forecast.design.lines, forecast.prediction, analysis.settings.prob)
        relative = ": the hazard, relative to the average row" * (encoding.family == "cox")
        parts.append(f"Predictions for {forecast.source}{relative}\n{table}")
    return "\n\n".join(parts)
