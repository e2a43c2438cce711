"""Caps on this process's memory and CPU time, on Linux."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Hang(BaseException):
    """No library catches this."""


def cap_memory(more: int = 2**30) -> None:
    """From now on, asking for `more` bytes fails, even if they would never be touched."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + more, resource.getrlimit(resource.RLIMIT_AS)[1]))


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def hang(*_: object) -> None:
        raise Hang

    signal.signal(signal.SIGPROF, hang)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
