"""``bayeslasso exit-time``: simulated and exact figures of a Brownian exit, side by side."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bayeslasso_jax.brownian import BrownianExit, simulate_exit
from bayeslasso_jax.numerics.precision import direct_call
from bayeslasso_jax.numerics.programs import compiled

# The default horizon censors one path in a billion.
HORIZON_QUANTILE = 1 - 1e-9
MAX_DEFAULT_STEPS = 1_000_000


class Row(NamedTuple):
    """An exact figure, and one term for each path whose mean estimates it."""

    label: str
    exact: float
    terms: np.ndarray


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of ``exit-time``."""
    add = parser.add_argument
    add("--lower", type=float, default=-1.0, help="lower barrier (-1); --lower=-inf for none")
    add("--upper", type=float, default=1.0, help="upper barrier (1); inf for none")
    add("--drift", type=float, default=0.0, help="mean change per unit of time (0)")
    add("--volatility", type=float, default=1.0, help="standard deviation after unit time (1)")
    add("--start", type=float, default=0.0, help="where each path begins (0)")
    add("--paths", type=int, default=100_000, help="number of paths (100000)")
    add("--seed", type=int, default=0, help="seed of the random numbers (0)")
    add("--dt", type=float, help="step the paths by this much time, instead of drawing exactly")
    add("--horizon", type=float, help="with --dt, censor at this time (default: very few are)")
    add("--no-bridge", action="store_true", help="with --dt, ignore crossings between steps")


def run(args: argparse.Namespace) -> None:
    """Simulate the exits, and print each estimate with its standard error and exact value."""
    if args.paths < 2:
        raise ValueError(f"--paths must be at least 2; got {args.paths}")
    if not 0 <= args.seed < 2**63:
        raise ValueError(f"--seed must be between 0 and 2**63 - 1; got {args.seed}")
    if args.dt is None and (args.horizon is not None or args.no_bridge):
        raise ValueError("--horizon and --no-bridge apply to stepped paths, so they need --dt")
    with direct_call():
        law = BrownianExit(args.lower, args.upper, args.drift, args.volatility, args.start)
        key = jax.random.key(args.seed)
        if args.dt is None:
            time, at_upper = jax.device_get(_draw(key, law.parameters, paths=args.paths))
            method, rows = "exact draws", list(_rows(law, time, at_upper))
        else:
            method, rows = _step(key, law, args)
    print(
        f"Brownian motion from {args.start:g} on [{args.lower:g}, {args.upper:g}], "
        f"drift {args.drift:g}, volatility {args.volatility:g}\n{args.paths:,} {method}\n"
    )
    print(f"{'':24}{'simulated':>13}{'std. error':>13}{'exact':>13}")
    for row in rows:
        print(_format(row))


@compiled("paths")
def _draw(key: jax.Array, parameters: Any, *, paths: int) -> Any:
    return BrownianExit(*parameters).sample(key, paths)


@compiled()
def _figures(parameters: Any) -> dict[str, Any]:
    law = BrownianExit(*parameters)
    return {
        "chance": (law.prob_lower, law.prob_upper),
        "mean given": (law.mean_given(False), law.mean_given(True)),
        "mean": law.mean,
        "variance": law.variance,
    }


def _step(key: jax.Array, law: BrownianExit, args: argparse.Namespace) -> tuple[str, list[Row]]:
    """Step the paths. If any is censored, report only what censoring leaves unbiased."""
    horizon = args.horizon
    if horizon is None:
        horizon = max(float(law.quantile(HORIZON_QUANTILE)), args.dt)
        if args.dt > 0 and horizon > MAX_DEFAULT_STEPS * args.dt:
            raise ValueError("some paths would take over a million steps of --dt; set --horizon")
    options = {"dt": args.dt, "horizon": horizon, "shape": args.paths, "bridge": not args.no_bridge}
    time, at_upper, censored, *_ = jax.device_get(simulate_exit(key, *law.parameters, **options))
    correction = "without" if args.no_bridge else "with"
    method = f"paths stepped by {args.dt:g}, {correction} the bridge correction"
    if not censored.any():
        return method, list(_rows(law, time, at_upper))
    rows = [
        Row("P(upper by horizon)", float(law.cdf(horizon, True)), at_upper),
        Row("P(lower by horizon)", float(law.cdf(horizon, False)), ~at_upper & ~censored),
        Row("P(censored)", float(law.survival(horizon)), censored),
        Row("mean min(time, horizon)", _restricted_mean(law, horizon), np.minimum(time, horizon)),
    ]
    return f"{method}; {censored.sum():,} censored at the horizon, {horizon:g}", rows


def _restricted_mean(law: BrownianExit, horizon: float) -> float:
    """E min(T, horizon): the integral of the survival function, piecewise on a log grid."""
    edges = np.concatenate([[0], horizon * np.geomspace(1e-15, 1, 4000)])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    survival = np.asarray(law.survival(edges[:-1, None] + half * (1 + nodes)))
    return float(np.sum(half * weights * survival))


def _rows(law: BrownianExit, time: np.ndarray, at_upper: np.ndarray) -> Iterator[Row]:
    exact, sides = _figures(law.parameters), [("upper", True), ("lower", False)]
    finite = {True: np.isfinite(law.parameters.upper), False: np.isfinite(law.parameters.lower)}
    for name, side in sides:
        yield Row(
            f"P({name if finite[side] else 'never arrives'})",
            float(exact["chance"][side]),
            at_upper == side,
        )
    yield Row("mean time", float(exact["mean"]), time)
    squares = (time - time.mean()) ** 2 if np.isfinite(time).all() else time
    yield Row("variance of time", float(exact["variance"]), squares * time.size / (time.size - 1))
    for name, side in sides:
        if finite[side]:
            yield Row(
                f"mean time, {name}", float(exact["mean given"][side]), time[at_upper == side]
            )


def _format(row: Row) -> str:
    """A dash stands for an estimate that has too few paths, or whose target is infinite."""
    estimate = error = "-"
    if row.terms.size > 1 and np.isfinite(row.exact):
        estimate = f"{row.terms.mean():.6g}"
        error = f"{row.terms.std(ddof=1) / np.sqrt(row.terms.size):.2g}"
    return f"{row.label:24}{estimate:>13}{error:>13}{row.exact:13.6g}"
