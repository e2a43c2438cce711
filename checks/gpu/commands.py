"""Runs commands under one deadline. The process that calls them never opens the GPU itself."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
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
        try:
            return self.run_together({name: words}, seconds)[name]
        except OSError as error:
            return Outcome(127, "", str(error))

    def run_together(self, commands: Mapping[str, Sequence[object]], seconds: float) -> dict[str, Outcome]:
        """Runs several commands at once, each as `run` does."""
        end, statuses = min(time.monotonic() + seconds, self.deadline), dict.fromkeys(commands)
        with contextlib.ExitStack() as stack:
            processes = {name: stack.enter_context(self._started(name, words)) for name, words in commands.items()}
            for name, process in processes.items():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    statuses[name] = process.wait(max(end - time.monotonic(), 0))
        return {
            name: Outcome(status, *(path.read_text(errors="replace") for path in self._log_files(name)))
            for name, status in statuses.items()
        }

    @contextlib.contextmanager
    def _started(self, name: str, words: Sequence[object]) -> Iterator[subprocess.Popen]:
        self.logs.mkdir(parents=True, exist_ok=True)
        output, errors = self._log_files(name)
        with output.open("w") as stdout, errors.open("w") as stderr:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            process = subprocess.Popen(
                list(map(str, words)), cwd=ROOT, env=environment(self.device), process_group=0, **pipes
            )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _log_files(self, name: str) -> tuple[Path, Path]:
        return self.logs / f"{name}.out", self.logs / f"{name}.err"
