"""Time a path of 100 λs beside glmnet, scikit-learn, celer and adelie, in float64, on Linux.

Each solver runs in its own process, and every answer is judged here by the same duality gap.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import family_of, geometric_mean, header, load, parser_with_data, row
from scipy.special import entr, expit

SETS = ("diabetes64", "crime", "eyedata", "gasoline", "riboflavin", "wheat", "500x5000", "5000x500")
SOLVERS = (
    "ours",
    "ours, jit",
    "glmnet 1e-16",
    "glmnet 1e-7",
    "lars_path",
    "lasso_path",
    "celer",
    "adelie",
)
HERE = Path(__file__).parent


class Answer(NamedTuple):
    seconds: float
    first: float
    peak: float
    gap: float
    coef: np.ndarray


def relative_gap(X: np.ndarray, y: np.ndarray, lams: np.ndarray, fit: tuple, family: str) -> float:
    """The largest primal less dual objective along the path, over the null objective."""
    coef, intercept = fit
    eta = coef @ X.T + intercept[:, None]
    residual = y - (eta if family == "gaussian" else expit(eta))
    if family == "gaussian":
        residual -= residual.mean(1, keepdims=True)
    else:
        # Make the residuals sum to zero while every y − residual stays a probability.
        residual -= abs(residual) * (residual.sum(1) / abs(residual).sum(1))[:, None]
    dual_point = residual * np.minimum(1, lams / np.abs(residual @ X).max(1))[:, None]
    if family == "gaussian":
        loss, null = 0.5 * np.sum((y - eta) ** 2, 1), 0.5 * len(y) * y.var()
        dual = dual_point @ y - 0.5 * np.sum(dual_point**2, 1)
    else:
        loss = np.logaddexp(0, (1 - 2 * y) * eta).sum(1)
        null = len(y) * (entr(y.mean()) + entr(1 - y.mean()))
        dual = np.sum(entr(abs(dual_point)) + entr(1 - abs(dual_point)), 1)
    return float(np.max(loss + lams * np.abs(coef).sum(1) - dual) / null)


def run_all(X: np.ndarray, y: np.ndarray, family: str, commands: dict) -> dict[str, Answer]:
    n, p = X.shape
    lams = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-2 if p > n else 1e-3, 100)
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "lams": lams}.items():
            values.tofile(Path(folder, name))
        Path(folder, "family").write_text(family)
        for solver, command in commands.items():
            if family != "gaussian" and not solver.startswith(("ours", "glmnet")):
                continue
            try:
                subprocess.run([*map(str, command), folder], check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError) as error:
                detail = getattr(error, "stderr", b"").decode().strip().splitlines()[-1:]
                print(f"{solver} skipped: {detail or error}", file=sys.stderr)
                continue
            figures, intercept, coef = np.split(np.fromfile(Path(folder, "answer")), [3, 103])
            fit = coef.reshape(100, p), intercept
            answers[solver] = Answer(*figures, relative_gap(X, y, lams, fit, family), fit[0])
    return answers


def main() -> None:
    parser = parser_with_data(__doc__, SETS)
    parser.add_argument("--solvers", nargs="+", default=SOLVERS, help="glmnet takes any thresh")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has glmnet")
    parser.add_argument("--adelie-python", default=sys.executable, help="a Python that has adelie")
    args = parser.parse_args()
    commands = {}
    for solver in args.solvers:
        python = args.adelie_python if solver == "adelie" else sys.executable
        commands[solver] = [python, HERE / "path_solvers.py", solver]
        if solver.startswith("glmnet"):
            commands[solver] = [args.rscript, HERE / "path_glmnet.R", solver.split()[1]]

    results = {}
    print("Milliseconds (worst duality gap over the null objective)")
    header("data", *commands)
    for name in args.sets:
        found = results[name] = run_all(*load(args.data, name), family_of(name), commands)
        cells = {s: f"{1e3 * a.seconds:,.1f} ({a.gap:.0e})" for s, a in found.items()}
        row(name, *(cells.get(solver, "") for solver in commands))

    print("\nPeak memory of the process in MB (largest coefficient difference from ours, relative)")
    header("data", *commands)
    for name, found in results.items():
        ours = found["ours"].coef
        cells = {
            solver: f"{a.peak:.0f} ({np.abs(a.coef - ours).max() / np.abs(ours).max():.0e})"
            for solver, a in found.items()
        }
        row(name, *(cells.get(solver, "") for solver in commands))

    header("their time over ours", "geometric mean", "least")
    rivals = [(solver,) for solver in commands if solver != "ours"] + [("lars_path", "lasso_path")]
    for group in rivals:
        ratios = [
            min(found[solver].seconds for solver in group) / found["ours"].seconds
            for found in results.values()
            if set(group) <= found.keys()
        ]
        if ratios:
            row(" or ".join(group), geometric_mean(ratios), min(ratios))


if __name__ == "__main__":
    main()
