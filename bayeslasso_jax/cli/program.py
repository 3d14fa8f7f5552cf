"""From the command line to a command, and from its outcome to an exit code."""

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from bayeslasso_jax.cli import demo, exit_time, fit, predict
from bayeslasso_jax.numerics.status import NotMixedWarning, NumericalError
from bayeslasso_jax.report.text import printable
from bayeslasso_jax.storage.netcdf import version

_COMMANDS = {
    "demo": (demo, "the lasso beside the posterior, on the diabetes data"),
    "fit": (fit, "the lasso beside the posterior, on a CSV, TSV, xlsx or Parquet file"),
    "predict": (predict, "what a saved model predicts for the rows of a file"),
    "exit-time": (exit_time, "when and where Brownian motion leaves an interval"),
}
_BROKEN_PIPE = 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayeslasso", description="The lasso and its posterior, and Brownian exit times."
    )
    parser.add_argument("--version", action="version", version=f"bayeslasso {version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"Show {purpose}.")
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit code is 2 for a mistake in the input, and 1 if the fit failed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        # The verdict on the chains is part of the output.
        with warnings.catch_warnings(action="ignore", category=NotMixedWarning):
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (ValueError, OSError) as error:
        return _fail(str(error), 2)
    except NumericalError as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("Out of memory. Use fewer --draws or --chains, or a smaller table.", 1)
    except KeyboardInterrupt:
        print("\nbayeslasso: interrupted", file=sys.stderr, flush=True)
        # Dying of the signal stops a calling shell loop, and does not wait for busy threads.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return 0


def _fail(message: str, code: int) -> int:
    print(f"bayeslasso: error: {printable(message)}", file=sys.stderr)
    return code
