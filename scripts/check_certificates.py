"""Check that in float32, under jit, the duality gap is a true bound whenever the status is OK.

Each problem is solved in float32 and in float64, and both answers are judged by the objective in
NumPy's float64, on the data as they were before rounding. Run it from the project's root.
"""

import argparse
import collections
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.mode.certificates import KINDS, judge

SHAPES = [(60, 12), (30, 200), (400, 30), (150, 100), (3000, 8), (20_000, 4)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    tally: dict[tuple, collections.Counter] = collections.defaultdict(collections.Counter)
    worst, exceptions = 0.0, 0
    for seed in range(args.first_seed, args.first_seed + args.problems):
        family, kind = ("gaussian", "binomial")[seed % 2], KINDS[seed // 2 % len(KINDS)]
        shape = SHAPES[seed // (2 * len(KINDS)) % len(SHAPES)]
        ok, excess, gap = judge(seed, shape, family, kind)
        tally[family, kind].update(solutions=len(ok), ok=ok.sum())
        if (excess > gap)[ok].any():
            exceptions += 1
            print(f"seed {seed}, {shape}, {family}, {kind}: {excess[ok]} against {gap[ok]}")
        worst = max([worst, *(excess[ok & (gap > 0)] / gap[ok & (gap > 0)])])
    for (family, kind), counts in sorted(tally.items()):
        share = counts["ok"] / max(counts["solutions"], 1)
        print(f"{family:9} {kind:11} {counts['solutions']:6} solutions, {share:6.1%} OK")
    print(f"{exceptions} exceptions in {args.problems} problems; excess/gap is at most {worst:.3f}")
    sys.exit(exceptions > 0)


if __name__ == "__main__":
    main()
