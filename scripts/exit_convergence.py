"""Show how the bias of stepped exit times falls with the step, with and without the bridge."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate

from bayeslasso_jax.brownian import BrownianExit, simulate_exit

BATCH = 8192


def mean_exit_time(
    key: jax.Array, process: tuple[Any, ...], dt: float, bridge: bool, count: int
) -> tuple[float, float]:
    """The mean and its standard error, for a process from 0 that does not depend on the time.

    Censored paths are restarted from where they stand, so few steps go to paths that have left.
    """
    leg = dt * np.ceil(0.2 / dt)
    positions, elapsed, times = np.zeros(count), 0.0, []
    while positions.size:
        survivors = []
        for starts in np.split(positions, range(BATCH, positions.size, BATCH)):
            key, batch_key = jax.random.split(key)
            padded = np.resize(starts, BATCH)
            result = simulate_exit(
                batch_key, *process, start=padded, dt=dt, horizon=leg, bridge=bridge
            )
            time, censored, position = (
                np.asarray(field)[: starts.size]
                for field in (result.time, result.censored, result.position)
            )
            times.append(elapsed + time[~censored])
            survivors.append(position[censored])
        positions, elapsed = np.concatenate(survivors), elapsed + leg
    exits = np.concatenate(times)
    return exits.mean(), exits.std(ddof=1) / np.sqrt(count)


def exact_mean(lower: float, upper: float, drift: Callable, volatility: Callable) -> float:
    """From 0. The mean m(x) solves volatility² m''/2 + drift m' = −1, and is 0 at the barriers."""

    def slopes(x: np.ndarray, m: np.ndarray) -> np.ndarray:
        return np.array([m[1], -2 * (1 + drift(x, 0) * m[1]) / volatility(x, 0) ** 2])

    grid = np.linspace(lower, upper, 400)
    solved = integrate.solve_bvp(slopes, lambda a, b: [a[0], b[0]], grid, [0 * grid] * 2, tol=1e-6)
    return float(solved.sol(0.0)[0])


def report(
    title: str, process: tuple[Any, ...], exact: float, steps: list[float], count: int
) -> None:
    """Print the relative bias at each step, and the slope of its log against that of the step."""
    print(f"\n{title}: exact mean {exact:.6f}")
    print(f"{'dt':>8} {'bias, plain':>20} {'bias, bridge':>20}")
    rows = []
    for index, dt in enumerate(steps):
        key = jax.random.key(index)
        # The plain scheme's bias is large, so a hundredth of the paths shows it as clearly.
        plain = mean_exit_time(key, process, dt, False, count // 100)
        bridged = mean_exit_time(key, process, dt, True, count)
        rows.append([(mean / exact - 1, error / exact) for mean, error in (plain, bridged)])
        cells = (f"{bias:+.3%} ± {error:.3%}".rjust(20) for bias, error in rows[-1])
        print(f"{dt:8g}", *cells, flush=True)
    orders = []
    for bias, error in np.transpose(rows, (1, 2, 0)):
        clear = abs(bias) > 3 * error
        if clear.sum() < 2:
            orders.append("no bias to fit")
            continue
        logs = np.log(steps)[clear], np.log(abs(bias[clear]))
        orders.append(f"{np.polyfit(*logs, 1, w=abs(bias / error)[clear])[0]:.2f}")
    print(f"{'order':>8}", *(order.rjust(20) for order in orders))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=500_000, help="paths for each step length")
    count = parser.parse_args().paths
    jax.config.update("jax_enable_x64", True)

    steps = [0.16, 0.08, 0.04, 0.01]
    reverting = (-1.0, 1.0, lambda x, t: -x, lambda x, t: 1.0)
    report("dX = −X dt + dW on [−1, 1]", reverting, exact_mean(*reverting), steps, count)

    varying = (-1.0, 1.0, lambda x, t: 1 - 2 * x, lambda x, t: 0.8 + 0.3 * jnp.sin(2 * x))
    title = "dX = (1 − 2X) dt + (0.8 + 0.3 sin 2X) dW on [−1, 1]"
    report(title, varying, exact_mean(*varying), steps[:3], count)

    drifting = (-0.5, 2.0, 0.7)
    exact = float(BrownianExit(*drifting).mean)
    report("dX = 0.7 dt + dW on [−0.5, 2]", drifting, exact, [0.1], count)


if __name__ == "__main__":
    main()
