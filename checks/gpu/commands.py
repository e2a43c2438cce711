"""Runs commands under one deadline. The process that calls them never opens the GPU itself."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import ROOT, environment


class Outcome(NamedTuple):
    status: int | None  # None if its time ran out
    output: str
    errors: str

    @property
    def last_lines(self) -> str:
        """Gives the end of what it printed, as a block of Markdown."""
        return "\n".join(["```text", *(self.output + self.errors).strip().splitlines()[-12:], "```"])


@dataclass(frozen=True)
class Commands:
    device: str  # "gpu", where JAX gets no back end but CUDA's and preallocates nothing, or "rehearsal"
    logs: Path
    deadline: float  # by `time.monotonic`

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def run(self, name: str, *words: object, seconds: float) -> Outcome:
        """Runs a command for at most `seconds`, and then ends every process that it started. `name` names its logs."""
        self.logs.mkdir(parents=True, exist_ok=True)
        paths, status = [self.logs / f"{name}.{kind}" for kind in ("out", "err")], None
        with paths[0].open("w") as output, paths[1].open("w") as errors:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            try:
                process = subprocess.Popen(
                    list(map(str, words)), cwd=ROOT, env=environment(self.device), process_group=0, **pipes
                )
            except OSError as error:
                return Outcome(127, "", str(error))
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(min(seconds, self.seconds_left))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return Outcome(status, *(path.read_text(errors="replace") for path in paths))
