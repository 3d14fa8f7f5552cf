"""What the plots share: new axes, colours, and users' names as labels."""

import numpy as np
from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#8c8c8c"
_LONGEST_LABEL = 36


def new_axes(rows: int = 1, height: float = 4.2) -> np.ndarray:
    """A column of axes on a new figure."""
    # Imported late, so that a caller who brings axes never starts a GUI backend.
    from matplotlib import pyplot

    _, axes = pyplot.subplots(
        rows, sharex=True, squeeze=False, figsize=(7, height), layout="constrained"
    )
    return axes[:, 0]


def prepare(ax: Axes | None, xlabel: str, ylabel: str, height: float = 4.2) -> Axes:
    axes: Axes = new_axes(height=height)[0] if ax is None else ax
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def shorten(name: str) -> str:
    """One line, cut in the middle because the levels of a category differ only at the end."""
    name, half = " ".join(name.split()), _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"
