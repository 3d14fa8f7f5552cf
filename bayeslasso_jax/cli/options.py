"""What the commands share: the options of the model and of reading, and the notes."""

import argparse
import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.report.analysis import DEFAULT_DRAWS, PRIORS, Settings
from bayeslasso_jax.report.text import printable


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model and sampler").add_argument
    add(
        "--prior",
        choices=list(PRIORS),
        help="by default laplace for a few variables and many rows, else laplace-plus-sparse",
    )
    add("--sampler", choices=["gibbs", "nuts"], help="both draw the same posterior (%(default)s)")
    add("--seed", type=int, metavar="N", help="seed of the draws and the folds (%(default)s)")
    add("--chains", type=int, metavar="N", help="number of chains (%(default)s)")
    add("--warmup", type=int, metavar="N", help="draws dropped from each chain (%(default)s)")
    add(
        "--draws",
        type=int,
        metavar="N",
        help=f"draws kept from each chain ({DEFAULT_DRAWS}, and more if they have not mixed)",
    )
    add("--prob", type=float, metavar="P", help="probability in each interval (%(default)s)")
    parser.set_defaults(**dataclasses.asdict(Settings()))


def read_settings(args: argparse.Namespace) -> Settings:
    checks.require_count("--chains", args.chains, 1)
    checks.require_count("--warmup", args.warmup, 0)
    if args.draws is not None:
        checks.require_count("--draws", args.draws, 1)
    checks.require("--prob", args.prob, lambda p: 0 < p < 1, "between 0 and 1, such as 0.9")
    if not 0 <= args.seed < 2**63:
        raise ValueError(f"--seed must be between 0 and 2**63 - 1, but it is {args.seed}")
    return Settings(*(getattr(args, field.name) for field in dataclasses.fields(Settings)))


def add_reading(parser: argparse.ArgumentParser, files: dict[str, str]) -> None:
    """``files`` says, by the prefix of its own options, what each file is."""
    add = parser.add_argument_group("reading").add_argument
    add("--separator", metavar="CHAR", help="between cells: one character, or tab")
    add("--decimal", metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", metavar="NAME", help="of a text file (utf-8)")
    for prefix, of in files.items():
        add(f"{prefix}sheet", metavar="NAME", help=f"the sheet of {of}, by name or position")
        add(f"{prefix}header-line", type=int, metavar="N", help=f"the line of names in {of}")
        add(
            f"{prefix}skip-footer", type=int, metavar="N", help=f"rows to ignore at the end of {of}"
        )


def read_table(args: argparse.Namespace, path: str, prefix: str = "--") -> Any:
    # Imported late, so that other commands do not wait for pandas.
    from bayeslasso_jax import tables

    own = prefix.removeprefix("--").replace("-", "_")
    layout = {name: getattr(args, own + name) for name in ("sheet", "header_line", "skip_footer")}
    dialect = {name: getattr(args, name) for name in ("separator", "decimal", "encoding")}
    return tables.read_table(path, **dialect, **layout, prefix=prefix)


def file_name(path: str) -> str:
    """A report is passed around, so it does not say where the user keeps their files."""
    return printable(Path(path).name)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {printable(note)}", file=sys.stderr)
