"""Runs the recorded cases and then the benchmark on a GPU, and writes a report.

The exit status is 1 if a case failed or was not reached, or if a benchmark failed, and 2 if there is no GPU.
"""

import argparse
import signal
import sys
import time
from pathlib import Path

from benchmarks.processes import ROOT
from checks.gpu import benchmark, cases, machine
from checks.gpu.commands import Commands
from checks.gpu.report import Report

CASES_SHARE = 0.4  # of the time, at most, so that the benchmark has the rest
RESERVE = 5  # seconds, for ending processes and writing the report


def main() -> int:
    options, began = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the commands end too
    device = "rehearsal" if options.rehearse else "gpu"
    commands = Commands(device, options.output.absolute() / "logs", began + options.seconds - RESERVE)
    title = "A rehearsal on the CPU: no figure here is a GPU's" if options.rehearse else "jcaffe on a GPU"
    report = Report(options.output / "report.md", title, [cases.TITLE, *map(str, benchmark.rows(device))])
    try:
        report.add("Machine", machine.describe(commands))
    except machine.NoGpu as error:
        report.add("Machine", str(error), failed=True)
        print(error, file=sys.stderr)
        return 2
    try:
        cases.run(commands, report, CASES_SHARE * options.seconds)
        benchmark.run(commands, report, options.peer_python)
    finally:
        print(f"{report.verdict} The report is {report.path}, after {time.monotonic() - began:.0f} seconds.")
    return int(bool(report.failures) or cases.TITLE in report.pending)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m checks.gpu", description=__doc__)
    flag = parser.add_argument
    flag("--seconds", type=float, default=600, help="the deadline: %(default)s")
    flag("--rehearse", action="store_true", help="run the GPU's code path on the CPU, with LeNet and tiny batches")
    flag("--peer-python", default=sys.executable, metavar="PYTHON", help="the one that has torch and ocnn: this one")
    flag("--output", type=Path, default=ROOT / "build/gpu", metavar="FOLDER", help="of the report and logs: build/gpu")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
