"""Engines in processes of their own."""

import contextlib
import json
import os
import select
import subprocess
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
OUT_OF_TIME = "it was not ready in time."


class Failure(Exception):
    """An engine gave no answer, or a wrong one."""


def environment(device: str = "cpu") -> dict[str, str]:
    slowing_caffe = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in slowing_caffe} | {
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_PLATFORMS": "cuda" if device == "gpu" else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # PyTorch shares the GPU
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }


def output_of(*command: str | Path, folder: Path) -> str:
    """Runs a command in `folder`, and gives all that it printed."""
    done = subprocess.run(
        command, cwd=folder, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise Failure(f"{' '.join(map(str, command))}: {_reason(done.stdout)}")
    return done.stdout


class Worker:
    """An engine that stays alive between requests. After a failure, the next request starts it again."""

    def __init__(self, engine: str, python: Path, device: str, folder: Path) -> None:
        self._command, self._device = [python, "-m", "benchmarks.engines", engine], device
        self._log = folder / f"{engine}.log"
        self._process: Any = None

    def send(self, **request: Any) -> None:
        if self._process is None:
            with self._log.open("w") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                self._process = subprocess.Popen(self._command, env=environment(self._device), text=True, **pipes)
        print(json.dumps(request), file=self._process.stdin, flush=True)

    def receive(self, deadline: float | None = None) -> Any:
        """Returns the engine's reply. Raises `Failure` if it has none by `deadline`, a time of `time.monotonic`."""
        seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            self.close()
            raise Failure(OUT_OF_TIME)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        self.close()
        raise Failure(_reason(self._log.read_text(errors="replace")))

    def peak_memory(self) -> int:
        """The most bytes that its process has had resident."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()  # not for the end of its output, which its own children may hold open
            self._process.stdout.close()
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()
            self._process = None


def _reason(log: str) -> str:
    """Caffe's failed check, or else the last line that says anything. Caffe's stack trace is indented or starred."""
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith((" ", "*"))]
    lines = [line for line in lines if "] Check failed" in line] or lines
    return lines[-1][:200] if lines else "it stopped with no message"
