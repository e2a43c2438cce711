"""The inference and training suites: engines take turns on each row, and each keeps its best time."""

import contextlib
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cases
from benchmarks.engines import THREADS
from benchmarks.peers import TITLES
from benchmarks.processes import OUT_OF_TIME, Failure, Worker
from benchmarks.table import side_by_side

NETS = {
    "inference": ("alexnet", "googlenet", "resnet50", "squeezenet", "mobilenet", "vgg16"),
    "training": ("lenet", "alexnet", "googlenet", "squeezenet", "resnet50", "mobilenet"),
}
GPU_NETS = ("resnet50", "googlenet", "mobilenet")
BATCHES = {"cpu": {"inference": (1, 16), "training": (16,)}, "gpu": {"inference": (1, 256), "training": (256,)}}
BATCHES["rehearsal"] = {"inference": (2,), "training": (2,)}
DEVICES = {"cpu": f"{THREADS} CPU cores", "gpu": "a GPU", "rehearsal": "the CPU, by the GPU's code path"}
TURN = 0.3  # seconds, or two calls if they take longer
PAUSE = 0.2  # seconds in which the last engine's threads stop spinning
TOLERANCES = {"float32": 2e-3, "tf32": 3e-2, "bfloat16": 1e-1}  # of an answer's norm
DIFFERS = "differs from jcaffe's"


def run(suite: str, pythons: Mapping[str, Path], options: Namespace, folder: Path) -> str:
    workers = {name: Worker(name, path, options.device, folder) for name, path in pythons.items()}
    contest = Contest(workers, folder, options.deadline)
    times, peaks, on_cpu = {}, {}, options.device == "cpu"
    with contextlib.closing(contest):
        for net in options.nets or (NETS[suite] if on_cpu else GPU_NETS):
            batches = options.batches or ((64,) if net == "lenet" and on_cpu else BATCHES[options.device][suite])
            for case in cases.write(net, batches, folder, training=suite == "training"):
                case |= {"device": options.device, "precision": options.precision}
                label = f"{case['title']}, {case['batch']}"
                times[label] = contest.row(label, case, options.rounds or 3)
                if suite == "training" and on_cpu:
                    peaks[label] = {name: contest.workers[name].peak_memory() / 1e6 for name in times[label]}
                if suite == "training":
                    contest.close()  # the next row's memory is its own
    tables = [side_by_side("Net, batch", times, list(pythons))]
    if suite == "inference" and options.chart:
        from benchmarks import chart  # here, as only this needs matplotlib

        chart.draw(times, f"How many times faster jcaffe's inference is, on {DEVICES[options.device]}", options.chart)
    if peaks:
        tables.append(side_by_side("Peak resident MB", peaks, list(pythons), "Peer over jcaffe"))
    return contest.report(options.precision, *tables)


class Contest:
    def __init__(self, workers: dict[str, Worker], folder: Path, deadline: float | None = None) -> None:
        self.workers, self.folder = workers, folder
        self.deadline = deadline  # for each engine's first answer to a row
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []

    def row(self, label: str, case: dict[str, Any], rounds: int) -> dict[str, float]:
        """The best time in milliseconds of each engine whose answer agrees with jcaffe's."""
        answers = {name: self.folder / f"{name}.npz" for name in self.workers}
        for name, worker in self.workers.items():
            worker.send(case=case, answer=str(answers[name]))
        best = dict.fromkeys(self.workers, np.inf)
        for name, worker in self.workers.items():
            with self._dropping(name, label, best):
                self.versions[name] = worker.receive(self.deadline)
                check(np.load(answers[name]), np.load(answers["jcaffe"]), TOLERANCES[case["precision"]])
            if "jcaffe" not in best:
                self.close()  # of peers whose answers are still on their way
                return {}
        for _ in range(rounds):
            for name in list(best):
                time.sleep(PAUSE)
                with self._dropping(name, label, best):
                    self.workers[name].send(seconds=TURN)
                    best[name] = min(best[name], 1000 * self.workers[name].receive())
        print(label, *(f"{name} {least:.2f}" for name, least in best.items()), sep="  ", file=sys.stderr)
        return best

    def report(self, precision: str, *tables: str) -> str:
        versions = ", ".join(f"{TITLES[name]} {version}" for name, version in self.versions.items())
        return "\n\n".join([f"Milliseconds, {precision}: {versions}.", *tables, *self.notes])

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    @contextlib.contextmanager
    def _dropping(self, name: str, label: str, best: dict[str, float]) -> Iterator[None]:
        """A peer that fails leaves the row, with a note. If jcaffe fails, the suite ends.

        Rows that are already timed are kept if it is only that jcaffe has run out of time.
        """
        try:
            yield
        except Failure as failure:
            note = f"{label}: {TITLES[name]} has no time: {failure}"
            if name == "jcaffe" and not (self.versions and str(failure) == OUT_OF_TIME):
                raise Failure(note) from None
            self.notes.append(note)
            del best[name]


def check(answer: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], tolerance: float) -> None:
    for name, wanted in expected.items():
        found = answer[name]
        if found.size != wanted.size:
            raise Failure(f'its "{name}" {DIFFERS} in its shape: {found.shape}, not {wanted.shape}.')
        error, norm = np.linalg.norm(found.ravel() - wanted.ravel()), np.linalg.norm(wanted.ravel())
        if not error <= tolerance * norm:
            raise Failure(f'its "{name}" {DIFFERS}, whose norm is {norm:.1e}, by {error:.1e}.')
