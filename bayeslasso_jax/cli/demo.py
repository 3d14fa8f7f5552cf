"""``bayeslasso demo``: the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004)."""

import argparse
import importlib.util
from pathlib import Path

import numpy as np

from bayeslasso_jax.cli.options import add_settings, print_notes, read_settings
from bayeslasso_jax.report.analysis import analyse
from bayeslasso_jax.report.text import summary_text

_NAMES = ("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6")
_FILES = ("diabetes_data_raw.csv.gz", "diabetes_target.csv.gz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of ``demo``."""
    add_settings(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the data in their original units, and print the table."""
    settings, (X, y) = read_settings(args), read_diabetes()
    n, p = X.shape
    print(f"Progression of diabetes after one year: {n} patients, {p} variables\n", flush=True)
    analysis = analyse(X, y, settings, names=_NAMES, select=False)
    print_notes(analysis.notes)
    print(summary_text(analysis))


def read_diabetes() -> tuple[np.ndarray, np.ndarray]:
    """X and y from scikit-learn's files. Importing it would take longer than the fit."""
    package = importlib.util.find_spec("sklearn")
    if package and package.origin:
        paths = [Path(package.origin).parent / "datasets" / "data" / name for name in _FILES]
        if all(path.is_file() for path in paths):
            return np.loadtxt(paths[0]), np.loadtxt(paths[1])
    # Where the files lie is not a promise of scikit-learn's, but its loader is.
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True, scaled=False)
