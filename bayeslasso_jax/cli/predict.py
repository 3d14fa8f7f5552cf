"""``bayeslasso predict``: a saved model's predictions for the rows of a file."""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import Any

from bayeslasso_jax import families, loading
from bayeslasso_jax.cli.fit import MODEL
from bayeslasso_jax.cli.options import add_reading, file_name, print_notes, read_table
from bayeslasso_jax.frames import Encoding
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.mode.results import Solution
from bayeslasso_jax.numerics.status import NotMixedWarning
from bayeslasso_jax.posterior import Posterior
from bayeslasso_jax.report.wording import WORDING
from bayeslasso_jax.storage import netcdf
from bayeslasso_jax.storage.atomic import check_outputs, write_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of ``predict``."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the folder of fit --out, or a saved model")
    add("file", metavar="FILE", help="the rows to predict, with the fitted columns")
    add("--prob", type=float, default=0.95, metavar="P", help="in each interval (%(default)s)")
    add("--drop-missing", action="store_true", help="leave out rows whose gaps cannot be filled")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--out", type=Path, metavar="CSV", help="write all the predictions to this file")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--offset", metavar="COLUMN", help="for a model that was saved from Python with an offset")
    add("--exposure", metavar="COLUMN", help="the same, if the offset is this column's log")
    add_reading(parser, {"--": "FILE"})


def run(args: argparse.Namespace) -> None:
    """Predict, write any file, and then print."""
    from bayeslasso_jax.report.files import FORMAT_VERSION, records
    from bayeslasso_jax.report.forecast import forecast
    from bayeslasso_jax.report.spreadsheet import csv_bytes
    from bayeslasso_jax.tables import read_new_rows

    checks.require("--prob", args.prob, lambda p: 0 < p < 1, "between 0 and 1, such as 0.9")
    path = args.model / MODEL if args.model.is_dir() else args.model
    if args.out is not None:
        check_outputs([args.out], overwrite=args.overwrite, inputs=[path, args.file])
    model, schema = _load(path, args)
    encoding = model.encoding or Encoding.of_numbers(model.names)
    takes_new = getattr(model, "new_level_effects", ())
    closed = [column.name for k, column in enumerate(encoding.columns) if k not in takes_new]
    rows = read_new_rows(read_table(args, args.file), schema, encoding, closed, args.drop_missing)
    with warnings.catch_warnings(record=True, action="always", category=NotMixedWarning) as doubts:
        result = forecast(file_name(args.file), model, rows, args.prob)
    notes = [*rows.notes, *(str(doubt.message) for doubt in doubts or ())]
    print_notes(notes)
    if args.out is not None:
        write_outputs({args.out: csv_bytes(result.frame)}, overwrite=args.overwrite)
        print(f"Wrote {args.out}", file=sys.stderr)
    document = {"format_version": FORMAT_VERSION, "source": result.source, "family": schema.family}
    document |= {"labels": list(schema.labels) or None, "notes": notes}
    if args.json:
        print(json.dumps(document | {"predictions": records(result.frame)}, indent=2))
    else:
        print(result.to_text())


def _load(path: Path, args: argparse.Namespace) -> tuple[Any, Any]:
    """The model, and the ``Schema`` of its table. One that Python saved has none of its own."""
    from bayeslasso_jax.tables import Schema

    tree, description = netcdf.read(path)
    model = loading.restore(tree, description)
    if isinstance(model, Posterior):
        family, has_offset = families.name_of(model.family), model.has_offset
    else:
        family, has_offset = model.details.family, model.details.has_offset
        if not isinstance(model, Solution) or (model.coef.ndim > 1 and family != "multinomial"):
            raise ValueError(f"{path} holds a path or several outcomes. Predict them in Python.")
        if family not in (*WORDING, "multinomial"):
            raise ValueError(f"{path} has a family of your own, {family}. Predict it in Python.")
    if model.names is None:
        raise ValueError(f"{path} was fitted to an array, so it has no names to find columns by")
    schema = Schema(**(description or {}).get("table", {"family": family}))
    if (column := args.offset or args.exposure) is not None:
        if not has_offset:
            raise ValueError(f"{path} was fitted without an offset or an exposure")
        schema = schema._replace(offset=column, is_exposure=args.exposure is not None)
    if has_offset and schema.offset is None:
        raise ValueError(f"{path} was fitted with an offset. Pass --offset or --exposure.")
    return model, schema
