"""python -m checks.kernels --cases 2000 --seed 0"""

import argparse
import contextlib
import faulthandler
import sys
import traceback

import jax

from checks.kernels.cases import KINDS, Draw
from checks.kernels.comparison import check


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares the CPU's kernels with XLA's operations, on random shapes.")
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first case; the others count on from it")
    args = parser.parse_args()
    faulthandler.enable()

    cases, calls, failed = 0, 0, []
    with contextlib.suppress(KeyboardInterrupt):
        for seed in range(args.seed, args.seed + args.cases):
            kind, draw = KINDS[seed % len(KINDS)], Draw(seed)
            print(f"Seed {seed}, {kind.__name__:20}", end="\r", flush=True)  # it stays if a guard page ends the process
            try:
                calls += len(check(kind(draw), draw))
            except Exception:
                failed.append(seed)
                print("", traceback.format_exc(), sep="\n", flush=True)
            if (cases := cases + 1) % 100 == 0:
                jax.clear_caches()  # each compiled program holds memory maps
    print(f"{cases} cases, {calls} calls of kernels, failed seeds: {failed or 'none'}")
    return 1 if failed or cases < args.cases else 0


if __name__ == "__main__":
    sys.exit(main())
