"""The command suite: `jcaffe train` against `caffe train` on LeNet, from the start of the process to its end."""

import re
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.datasets import write_idx
from benchmarks.peers import TITLES
from benchmarks.processes import ROOT, output_of
from benchmarks.table import side_by_side
from jcaffe.demo.segments import DIGITS, draw
from jcaffe.formats import text
from jcaffe.formats.schema import SolverParameter

JCAFFE = (sys.executable, "-m", "jcaffe")
SOLVER = "configs/lenet/solver.prototxt"


def run(pythons: Mapping[str, Path], options: Namespace, folder: Path) -> str:
    shutil.copytree(ROOT / "configs", folder / "configs")
    solver = text.parse((ROOT / SOLVER).read_text(), SolverParameter(solver_mode="CPU"), SOLVER)
    solver.max_iter, solver.test_interval = options.iterations, min(solver.test_interval, options.iterations)
    (folder / SOLVER).write_text(str(solver))
    _write_database(folder, "train", 60_000, seed=0)
    _write_database(folder, "test", 10_000, seed=1)

    seconds, accuracies = dict.fromkeys(pythons, np.inf), {}
    for _ in range(options.rounds or 1):
        for name, python in pythons.items():
            program = JCAFFE if name == "jcaffe" else [python.with_name("caffe")]
            for snapshot in folder.glob("build/**/*_iter_*"):
                snapshot.unlink()
            start = time.perf_counter()
            log = output_of(*program, "train", f"-solver={SOLVER}", folder=folder)
            seconds[name] = min(seconds[name], time.perf_counter() - start)
            accuracies[name] = float(re.findall(r"Test net output #\d+: accuracy = (\S+)", log)[-1])
    scores = ", ".join(f"{TITLES[name]} {accuracy:.3f}" for name, accuracy in accuracies.items())
    table = side_by_side("Net, iterations", {f"LeNet, {options.iterations:,}": seconds}, list(pythons))
    return f"Seconds, with compilation, tests and snapshots. The last test's accuracy: {scores}.\n\n{table}"


def _write_database(folder: Path, part: str, count: int, seed: int) -> None:
    for name, array in zip(("images", "labels"), draw(DIGITS, count, seed), strict=True):
        write_idx(folder / name, array)
    (folder / "build/lenet").mkdir(parents=True, exist_ok=True)
    output_of(*JCAFFE, "convert_mnist_data", "images", "labels", f"build/lenet/{part}_lmdb", folder=folder)
