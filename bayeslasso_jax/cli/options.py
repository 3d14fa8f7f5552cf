"""The options of the model and the sampler, which ``demo`` and ``fit`` share."""

import argparse
import dataclasses

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.report.analysis import DEFAULT_DRAWS, PRIORS, Settings


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model and sampler").add_argument
    add(
        "--prior",
        choices=list(PRIORS),
        help="by default laplace for a few variables and many rows, else laplace-plus-sparse",
    )
    add("--sampler", choices=["gibbs", "nuts"], help="both draw the same posterior (%(default)s)")
    add("--seed", type=int, metavar="N", help="seed of the draws and the folds (%(default)s)")
    add("--chains", type=int, metavar="N", help="number of chains (%(default)s)")
    add("--warmup", type=int, metavar="N", help="draws dropped from each chain (%(default)s)")
    add(
        "--draws",
        type=int,
        metavar="N",
        help=f"draws kept from each chain ({DEFAULT_DRAWS}, and more if they have not mixed)",
    )
    add("--prob", type=float, metavar="P", help="probability in each interval (%(default)s)")
    parser.set_defaults(**dataclasses.asdict(Settings()))


def read_settings(args: argparse.Namespace) -> Settings:
    checks.require_count("--chains", args.chains, 1)
    checks.require_count("--warmup", args.warmup, 0)
    if args.draws is not None:
        checks.require_count("--draws", args.draws, 1)
    checks.require("--prob", args.prob, lambda p: 0 < p < 1, "between 0 and 1, such as 0.9")
    if not 0 <= args.seed < 2**63:
        raise ValueError(f"--seed must be between 0 and 2**63 - 1, but it is {args.seed}")
    return Settings(*(getattr(args, field.name) for field in dataclasses.fields(Settings)))
