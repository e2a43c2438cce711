"""The loading suite: the time and memory that a fresh process needs to get from files to a first answer."""

import json
import re
import sys
import time
from argparse import Namespace
from pathlib import Path

import jax
import numpy as np

import jcaffe
from benchmarks import cases
from benchmarks.processes import output_of
from benchmarks.table import markdown

HEADING = ["Net, batch", "To first answer, s", "XLA on the net, s", "Ratio", "Peak memory, MB", "Weights, MB", "Ratio"]


def run(options: Namespace, folder: Path) -> str:
    rows = [HEADING]
    for net in options.nets or ("resnet50", "vgg16"):
        for case in cases.write(net, options.batches or [1], folder, training=False):
            command = [sys.executable, "-m", __name__, case["definition"], case["weights"], case["inputs"]]
            runs = [output_of(*command, folder=folder).splitlines()[-1] for _ in range(options.rounds or 3)]
            seconds, compiling, peak = np.transpose([json.loads(line) for line in runs])
            size = Path(case["weights"]).stat().st_size
            times = [f"{seconds.min():.2f}", f"{compiling.min():.2f}", f"{seconds.min() / compiling.min():.2f}"]
            memory = [f"{peak.max() / 1e6:.0f}", f"{size / 1e6:.0f}", f"{peak.max() / size:.2f}"]
            rows.append([f"{case['title']}, {case['batch']}", *times, *memory])
    return f"The best times and the highest peak, on JAX {jax.__version__}.\n\n{markdown(rows)}"


def measure(definition: str, weights: str, inputs: str) -> tuple[float, float, int]:
    """Seconds to the first answer, seconds of XLA's longest compilation, and the whole process's peak in bytes."""
    compilations = []

    def note(event: str, seconds: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            compilations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(note)
    arrays = dict(np.load(inputs))
    start = time.perf_counter()
    jax.device_get(jcaffe.load(definition, weights)(arrays))
    seconds = time.perf_counter() - start
    # getrusage would count the memory of the process that started this one.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return seconds, max(compilations), 1024 * int(kilobytes)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
