"""Exit times and the paths that lead to them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayeslasso_jax.brownian import BrownianExit
from bayeslasso_jax.brownian.sampling import ExitSample
from bayeslasso_jax.brownian.stepping import Barrier, SimulatedExit
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.plots.canvas import BLUE, GREY, ORANGE, prepare


def exit_times(
    law: BrownianExit, draws: ExitSample | SimulatedExit, *, bins: int = 60, ax: Axes | None = None
) -> Axes:
    """A histogram of the exit times at each barrier, under the exact density.

    Each side's area is its probability. Censored paths and the slowest 1% are counted in that, but
    not drawn.

    Args:
        law: a single ``BrownianExit``, not a batch.
        draws: the result of its ``sample``, or of ``simulate_exit``.
        bins: the number of bars on each side.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, jax, matplotlib.pyplot as plt
        >>> law = bl.BrownianExit(-1.0, 1.0)
        >>> ax = exit_times(law, law.sample(jax.random.key(0), 1000))
        >>> ax.get_xlabel()
        'exit time'
        >>> plt.close(ax.figure)
    """
    checks.require_count("bins", bins, 1)
    if law.batch_shape:
        raise ValueError(f"law must be a single law, but has batch shape {law.batch_shape}")
    time, at_upper = np.asarray(draws.time).ravel(), np.asarray(draws.at_upper).ravel()
    left = time[np.isfinite(time) & (time > 0)]
    if not left.size:
        raise ValueError("draws has no exit at a positive, finite time")
    edges = np.linspace(0, np.quantile(left, 0.99), bins + 1)
    grid = np.linspace(0, edges[-1], 501)[1:]
    ax = prepare(ax, "exit time", "density")
    for name, side, colour in (("upper", True, BLUE), ("lower", False, ORANGE)):
        if np.isfinite(getattr(law.parameters, name)):
            density = np.histogram(time[at_upper == side], edges)[0] / (time.size * edges[1])
            ax.stairs(density, edges, fill=True, color=colour, alpha=0.3, label=f"{name}: drawn")
            ax.plot(grid, np.exp(law.log_prob(grid, side)), color=colour, label=f"{name}: exact")
    ax.set_xlim(0, edges[-1])
    ax.legend(frameon=False)
    return ax


def sample_paths(
    simulated: SimulatedExit,
    dt: float,
    lower: Barrier | None = None,
    upper: Barrier | None = None,
    *,
    max_paths: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Paths from ``simulate_exit(..., keep_paths=True)``, coloured by where they left.

    Censored paths are grey.

    Args:
        simulated: the result of ``simulate_exit``.
        dt: the step that it was given.
        lower, upper: the barriers, as numbers or functions of the time. They are drawn if given.
        max_paths: how many paths to draw, from the first.
        ax: the axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import bayeslasso_jax as bl, jax, matplotlib.pyplot as plt
        >>> options = {"dt": 0.01, "horizon": 1.0, "shape": 3, "bridge": False, "keep_paths": True}
        >>> simulated = bl.simulate_exit(jax.random.key(0), -1.0, 1.0, **options)
        >>> ax = sample_paths(simulated, 0.01, -1.0, 1.0)
        >>> len(ax.lines)  # Three paths and two barriers.
        5
        >>> plt.close(ax.figure)
    """
    if simulated.paths is None:
        raise ValueError("simulated holds no paths; pass keep_paths=True to simulate_exit")
    checks.require_positive("dt", dt)
    checks.require_count("max_paths", max_paths, 1)
    paths = np.asarray(simulated.paths).reshape(-1, simulated.paths.shape[-1])[:max_paths]
    ends, sides = (np.ravel(np.asarray(field))[:max_paths] for field in simulated[:2])
    grid = dt * np.arange(paths.shape[1])
    ax = prepare(ax, "time", "position")
    for path, end, at_upper in zip(paths, ends, sides, strict=True):
        if np.isinf(end):
            ax.plot(grid, path, color=GREY, linewidth=0.7, alpha=0.7)
            continue
        t, x = np.append(grid[grid < end], end), np.append(path[grid < end], path[-1])
        ax.plot(t, x, "o-", color=BLUE if at_upper else ORANGE, markevery=[-1], ms=4, lw=0.7)
    span = np.linspace(0, min(1.05 * ends.max(), grid[-1]), 200)
    barriers: list[Any] = [barrier for barrier in (lower, upper) if barrier is not None]
    for barrier in barriers:
        height = np.broadcast_to(barrier(span) if callable(barrier) else barrier, span.shape)
        ax.plot(span, height, color="black", linewidth=1.2)
    return ax
