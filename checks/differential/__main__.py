"""python -m checks.differential --caffe PYTHON --nets 2000 --seed 0"""

import argparse
import contextlib
import gc
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import jax

import jcaffe
from checks.cheap_code import CHEAP_FLAGS
from checks.differential.comparison import TOLERANCE, Caffe, errors_of, steady_case
from jcaffe.compiler import tables
from jcaffe.kernels.cpu.convolution import Method


@dataclass
class Tally:
    nets: int = 0
    arrays: int = 0
    passed_over: int = 0
    worst: tuple[float, str] = (0, "")
    failed: list[int] = field(default_factory=list)
    features: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        return (
            f"{self.nets} nets, {self.arrays} arrays, largest error {self.worst[0]:.1e} ({self.worst[1]}), "
            f"{self.passed_over} unsteady draws passed over, failed seeds: {self.failed or 'none'}"
        )

    def check(self, seed: int, caffe: Caffe, folder: Path) -> list[str]:
        """What is wrong with the net of this seed."""
        case, expected, passed_over = steady_case(seed, caffe, folder)
        errors = errors_of(case, expected, through_model=seed % 2 == 1)
        self.arrays += len(errors)
        self.passed_over += passed_over
        self.worst = max(self.worst, *((error, f"seed {seed}, {name}") for name, error in errors.items()))
        self.features.update(_features(case.model.net))
        return [f"{name} is off by {error:.1e} of its size" for name, error in errors.items() if error > TOLERANCE]


def _features(net: jcaffe.Net) -> set[str]:
    """Its layer types and wiring, and the methods that its convolutions take."""
    found = {node.type for node in net.graph}
    for node in net.graph:
        tuned = tables.select_kernel(
            node.layer, net.options.target(inference=True), *(edge.shape for edge in node.bottoms)
        )
        kernels = _methods(getattr(getattr(tuned, "method", None), "method", None))
        wiring = {
            "in place": any(top.version for top in node.tops),
            "branch": any(len(top.consumers) > 1 for top in node.tops),
            "shared blob": not all(slot.owned for slot in node.stored),
            "propagate_down": not all(node.propagate_down),
        }
        found |= {f"kernel {name}" for name in kernels} | {f"wiring {name}" for name, has in wiring.items() if has}
    return found


def _methods(method: Method | None) -> set[str]:
    if method is None:
        return set()
    kinds = {"depthwise": method.is_depthwise, "grouped": method.groups > 1, "transposed": method.transposed}
    return {str(method.transform or "direct"), *(name for name, has in kinds.items() if has)}


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares values and gradients with Caffe's, on random nets.")
    parser.add_argument("--caffe", required=True, metavar="PYTHON", help="a Python that can import caffe")
    parser.add_argument("--nets", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first net; the others count on from it")
    parser.add_argument("--keep", type=Path, default=Path("build/differential"), help="where failed nets are left")
    parser.add_argument("--optimize", action="store_true", help="optimise the machine code, as in use, which is slower")
    args = parser.parse_args()
    if not args.optimize:
        os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), CHEAP_FLAGS])
    jax.config.update("jax_traceback_in_locations_limit", 0)
    gc.set_threshold(100_000)  # tracing makes many objects and few cycles

    tally = Tally()
    with contextlib.closing(Caffe(args.caffe)) as caffe, contextlib.suppress(KeyboardInterrupt):
        for seed in range(args.seed, args.seed + args.nets):
            args.keep.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=f"seed{seed}-", dir=args.keep))
            try:
                faults = tally.check(seed, caffe, folder)
            except Exception:
                faults = [traceback.format_exc()]
            tally.nets += 1
            if faults:
                tally.failed.append(seed)
                print(f"Seed {seed}, {folder / 'net.prototxt'}:", *faults, sep="\n  ", flush=True)
            else:
                shutil.rmtree(folder)
            if tally.nets % 50 == 0:
                print(f"To seed {seed}: {tally}", flush=True)
                jax.clear_caches()  # each compiled program holds memory maps
    print("Nets with each:", ", ".join(f"{name} {count}" for name, count in sorted(tally.features.items())))
    print(tally)
    return 1 if tally.failed or tally.nets < args.nets else 0


if __name__ == "__main__":
    sys.exit(main())
