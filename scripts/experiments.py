"""What the experiments share: their options, the name of the device, averages and the figure."""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure


def start(name: str, description: str | None) -> argparse.Namespace:
    """Read the options, turn on float64 and name the device."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small size, to check that it runs")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the simulated data")
    parser.add_argument(
        "--out", type=Path, default=Path(f"figures/{name}.png"), help="the figure (%(default)s)"
    )
    args = parser.parse_args()
    if args.out.suffix not in (".png", ".pdf", ".svg"):
        parser.error("--out must end in .png, .pdf or .svg")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_enable_x64", True)
    print(f"Device: {jax.device_count()} × {jax.devices()[0].device_kind}, float64")
    return args


def average(values: np.ndarray, ok: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the last axis of the members that are ``ok``, and its standard error."""
    count = ok.sum(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.sum(values, -1, where=ok) / count
        variance = np.sum((values - mean[..., None]) ** 2, -1, where=ok) / (count - 1)
        return mean, np.sqrt(variance / count)


def finish(figure: Figure, out: Path, ok: np.ndarray) -> None:
    """Count the failures and save the figure. A cell with no result at all is an error."""
    print(f"\n{np.sum(~ok):,} of {ok.size:,} members failed and were left out.")
    figure.savefig(out, dpi=120)
    print(f"Saved {out}")
    if not ok.any(-1).all():
        sys.exit("Every member of one cell failed.")
