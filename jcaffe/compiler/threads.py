"""Runs the pieces of one call side by side, with a thread for each core."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from jcaffe.limits import CORES

T = TypeVar("T")

_helpers = ThreadPoolExecutor(CORES, "jcaffe")  # its threads start when they are first needed


def for_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    """The caller's thread works too, so it never waits for helpers that other callers keep busy."""
    waiting = deque(items)

    def work() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            function(item)

    jobs = []
    with suppress(RuntimeError):  # once the main thread has ended, no pool takes work
        for _ in range(min(CORES, len(items)) - 1):
            jobs.append(_helpers.submit(work))
    try:
        work()
    finally:
        waiting.clear()
        if started := [job for job in jobs if not job.cancel()]:
            wait(started)
    for job in started:
        job.result()
