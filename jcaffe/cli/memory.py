"""Has the C library keep the memory that a compiled program frees.

On the CPU, XLA asks for all of a program's working memory at each call. Above 32 MB glibc fetches that from the kernel
afresh, a page at a time, which takes a third of a training step. These settings hold for the whole process, so the
command makes them and the library never does.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # malloc.h


def keep_freed_memory() -> None:
    """Call this before XLA starts its threads, which would get arenas of their own, too small for a program."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in {_ARENA_MAX: 1, _MMAP_MAX: 0, _TRIM_THRESHOLD: -1}.items():
            ctypes.CDLL(None).mallopt(setting, value)
