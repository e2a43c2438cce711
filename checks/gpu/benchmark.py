"""Runs rows of the GPU benchmark, the most valuable first, for as long as there is time."""

import sys
from typing import NamedTuple

from benchmarks.nets import NETS
from benchmarks.peers import TITLES
from benchmarks.processes import OUT_OF_TIME
from benchmarks.turns import DIFFERS
from checks.gpu.commands import Commands
from checks.gpu.report import Report

MOST_SECONDS = 150  # for one row, so that an engine that compiles for ever does not take the time of all the others
LEAST_SECONDS = 30  # with fewer left, no row is begun
TIMING_SECONDS = 12  # of a row's time, kept for the turns of the engines that are ready by then

_ASK_TORCH = """
import importlib.util, sys, torch
if sys.argv[1] == "gpu" and not torch.cuda.is_available():
    sys.exit(f"PyTorch {torch.__version__} finds no GPU.")
print("torch torch_compiled", "ocnn" * bool(importlib.util.find_spec("ocnn")))
"""


class Row(NamedTuple):
    suite: str
    subject: str  # a net, or a part of the octree suite
    precision: str

    def __str__(self) -> str:
        subject = self.subject if self.suite == "octrees" else NETS[self.subject][0]
        return f"{self.suite.title()}: {subject}, {self.precision}"


ROWS = (
    Row("training", "resnet50", "bfloat16"),
    Row("octrees", "step", "bfloat16"),
    Row("training", "resnet50", "float32"),
    Row("training", "mobilenet", "bfloat16"),
    Row("training", "googlenet", "bfloat16"),
    Row("octrees", "convolution", "bfloat16"),
    Row("inference", "resnet50", "bfloat16"),
    Row("octrees", "step", "float32"),
    Row("inference", "resnet50", "float32"),
    Row("training", "mobilenet", "float32"),
    Row("training", "googlenet", "float32"),
    Row("octrees", "convolution", "float32"),
    *(Row("inference", net, precision) for precision in ("bfloat16", "float32") for net in ("mobilenet", "googlenet")),
)


def rows(device: str) -> list[Row]:
    """Returns the rows to run. In a rehearsal LeNet stands for every net."""
    if device == "gpu":
        return list(ROWS)
    return list(dict.fromkeys(row if row.suite == "octrees" else row._replace(subject="lenet") for row in ROWS))


def run(commands: Commands, report: Report, peer_python: str) -> None:
    """Adds a section for each row. One fails if jcaffe does, or if a peer's answer differs from jcaffe's."""
    if commands.seconds_left < LEAST_SECONDS:
        return
    engines = ("--engines", "jcaffe", *_peers(commands, report, peer_python), "--python", peer_python)
    for row in rows(commands.device):
        if (seconds := min(commands.seconds_left, MOST_SECONDS)) < LEAST_SECONDS:
            return
        subject = ("--suites", row.suite, "--octree-parts" if row.suite == "octrees" else "--nets", row.subject)
        settings = ("--device", commands.device, "--precision", row.precision, "--seconds", seconds - TIMING_SECONDS)
        command = (sys.executable, "-m", "benchmarks", *subject, *settings, *engines)
        outcome = commands.run("-".join(row), *command, seconds=seconds)
        if outcome.status == 0:
            report.add(
                str(row), outcome.output.partition("\n")[2], failed=DIFFERS in outcome.output
            )  # less its heading
        elif outcome.status is not None and OUT_OF_TIME not in outcome.errors:
            report.add(str(row), outcome.last_lines, failed=True)
        elif seconds == MOST_SECONDS:  # otherwise the deadline cut it short, and it stays among those not reached
            report.add(str(row), f"It did not end in {seconds} seconds.\n\n{outcome.last_lines}", failed=True)


def _peers(commands: Commands, report: Report, python: str) -> list[str]:
    """Returns the peers that can run, and names the others in the report."""
    outcome = commands.run("peers", python, "-c", _ASK_TORCH, commands.device, seconds=60)
    found = outcome.output.split() if outcome.status == 0 else []
    if missing := [TITLES[name] for name in ("torch", "torch_compiled", "ocnn") if name not in found]:
        advice = f"{', '.join(missing)}. `pip install '.[gpu-peers]'` installs them."
        report.add("Peers left out", advice + ("" if found else f"\n\n{outcome.last_lines}"))
    return found
