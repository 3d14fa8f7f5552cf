"""What ``solver="lockstep"`` would cost on an accelerator, counted on any machine.

The first table gives the turns of data-dependent loops, each of which waits for the host on a GPU.
The second gives the compiler's workspace under ``vmap``, for each further member of a batch.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from common import BINARY, family_of, header, load, parser_with_data, row
from counting import with_turns

import bayeslasso_jax as bl
from bayeslasso_jax import penalties

SETS = ("diabetes", "diabetes64", "prostate", "hitters", "crime", "eyedata", "gasoline")
SETS += ("riboflavin", *BINARY, "wheat")


def count_turns(name: str, X: np.ndarray, y: np.ndarray, with_cv: bool) -> None:
    options = {"family": family_of(name), "solver": "lockstep"}
    path, turns = with_turns(functools.partial(bl.lasso_path, **options))(X, y)
    in_turn = bl.lasso_path(X, y, family=options["family"])
    apart = np.abs(path.predict(X) - in_turn.predict(X)).max() / y.std()
    cells = [turns, int(np.sum(path.converged)), f"{apart:.0e}"]
    if with_cv:
        cv, turns = with_turns(functools.partial(bl.cross_validate, **options))(X, y)
        cells += [turns, bl.Status(int(cv.status)).name]
    row(name, " × ".join(map(str, X.shape)), *cells)


def per_member(fn: Callable[..., Any], shared: list[tuple], own: list[tuple]) -> float:
    """Bytes of workspace: the difference between batches of 128 and of 64, over 64."""

    def workspace(size: int) -> int:
        shapes = [*shared, *((size, *shape) for shape in own)]
        program = jax.jit(jax.vmap(fn, [None] * len(shared) + [0] * len(own)))
        arguments = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
        return program.lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    return (workspace(128) - workspace(64)) / 64


def workspaces() -> None:
    def fit(X: Any, y: Any, weights: Any = None, **options: Any) -> Any:
        return bl.lasso(X, y, 1.0, sample_weight=weights, solver="lockstep", **options).coef

    header("each member has", "n × p", "kB a member", "over X", "over 8(n + p + min(n, p)²) bytes")
    logistic = functools.partial(fit, family="binomial")
    grouped = functools.partial(fit, penalty=penalties.GroupLasso(np.arange(4088) // 4))
    for title, fn, (n, p), shares_x, vectors in (
        ("its own X", fit, (100, 200), False, 1),
        ("its own X", fit, (442, 10), False, 1),
        ("its own X, logistic", logistic, (100, 200), False, 1),
        ("an outcome", fit, (71, 4088), True, 1),
        ("an outcome and weights", fit, (1968, 100), True, 2),
        ("an outcome and weights, logistic", logistic, (71, 4088), True, 2),
        ("an outcome, group lasso", grouped, (71, 4088), True, 1),
    ):
        used = per_member(fn, [(n, p)] * shares_x, [(n, p)] * (not shares_x) + [(n,)] * vectors)
        least = 8 * (n + p + min(n, p) ** 2)
        row(title, f"{n} × {p}", used / 1000, used / (8 * n * p), used / least)


def main() -> None:
    parser = parser_with_data(__doc__, SETS)
    parser.add_argument("--no-cv", action="store_true", help="count only the paths")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    header(
        "data", "n × p", "turns of a path", "λs certified", "differs by", "turns of CV", "status"
    )
    for name in args.sets:
        count_turns(name, *load(args.data, name), not args.no_cv)
    workspaces()


if __name__ == "__main__":
    main()
