"""Finds how many cores and how much memory this process may use. A container may allow less than its host has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Returns the cores that the process may run on, or its control group's CPU quota, rounded up, if that is less."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _control_groups("cpu", root):
        # Version 2 has the quota and the period in one file, and version 1 in two.
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and all(map(str.isdigit, words)):
            cores.append(math.ceil(int(words[0]) / int(words[1])))
    return min(cores)


def memory(root: Path = Path("/")) -> float:
    """Returns the least of the machine's memory, its control group's limit and `ulimit -v`, in bytes."""
    sizes = [math.inf]
    with suppress(ImportError):  # Windows has none of these
        import resource

        sizes += [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize(), resource.getrlimit(resource.RLIMIT_AS)[0]]
    for folder in _control_groups("memory", root):
        sizes += map(int, filter(str.isdigit, _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")))
    return min(size for size in sizes if size > 0)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """Yields the folders of the process's control group and of each group above it, whose limits hold too."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):  # version 2 names none
            mount, own = root / "sys/fs/cgroup" / (controllers and controller), Path(group.lstrip("/"))
            yield from (mount / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
