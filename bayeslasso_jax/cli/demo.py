"""``bayeslasso demo``: the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004)."""

import argparse
import sys

from bayeslasso_jax.cli.options import add_settings, read_settings
from bayeslasso_jax.report.analysis import analyse
from bayeslasso_jax.report.text import summary_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of ``demo``."""
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the data in their original units, and print the table."""
    from sklearn.datasets import load_diabetes

    settings, data = read_settings(args), load_diabetes(scaled=False)
    n, p = data.data.shape
    print(f"Progression of diabetes after one year: {n} patients, {p} variables\n", flush=True)
    analysis = analyse(data.data, data.target, data.feature_names, settings, select=False)
    for note in analysis.notes:
        print(f"Note: {note}", file=sys.stderr)
    print(summary_text(analysis))
