"""How the Gibbs sampler scales with size and cores, and what its progress bar costs."""

import subprocess
import sys
from pathlib import Path

import jax
from common import header, row, synthetic, timed

import bayeslasso_jax as bl

HERE = Path(__file__).parent
ON_CORES = """
import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
import jax, common, bayeslasso_jax as bl
jax.config.update("jax_enable_x64", True); X, y = common.synthetic({n}, {p})
print(common.timed(lambda: bl.sample(jax.random.key(0), X, y, bl.priors.Laplace()).coef, 2).seconds)
"""


def sweep_cost(n: int, p: int, sweeps: int) -> None:
    X, y = synthetic(n, p)
    options = {
        "prior": bl.priors.Laplace(),
        "num_chains": 1,
        "num_warmup": 0,
        "num_samples": 1,
        "thin": sweeps,
    }
    start = timed(lambda: bl.sample(jax.random.key(0), X, y, **options), 0)
    more = timed(lambda: start.result.resume(1).coef).seconds
    row(f"{n:,} × {p:,}", max(start.seconds - more, 0.0), 1e3 * more / sweeps)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    header("one chain", "set-up, s", "ms a sweep")
    for n, p, sweeps in ((71, 4000, 300), (71, 40_000, 60), (1000, 50, 9000), (10**6, 50, 9000)):
        sweep_cost(n, p, sweeps)

    header("default run", "one core, s", "two cores, s", "ratio")
    for n, p in ((442, 64), (120, 200), (71, 4000)):
        programs = [ON_CORES.format(cores=cores, n=n, p=p) for cores in (1, 2)]
        one, two = (
            float(subprocess.check_output([sys.executable, "-c", text], cwd=HERE))
            for text in programs
        )
        row(f"{n} × {p:,}", one, two, one / two)

    X, y = synthetic(442, 10)
    silent, shown = (
        timed(lambda bar=bar: bl.sample(jax.random.key(0), X, y, progress=bar).coef, 3).seconds
        for bar in (False, True)
    )
    header("442 × 10", "no bar, s", "with a bar, s", "cost")
    row("default run", silent, shown, f"{shown / silent - 1:+.1%}")


if __name__ == "__main__":
    main()
