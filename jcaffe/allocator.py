"""Has glibc keep the memory that a compiled program frees.

On the CPU, XLA asks for all of a program's working memory at each call. Above 32 MB glibc fetches that from the kernel
afresh, a page at a time, which takes a third of a training step and half of a call on a large picture. The settings
hold for the whole process, so none is made if its owner has set `GLIBC_TUNABLES`, even to nothing.
"""

import ctypes
import math
import mmap
import os
import platform

LARGEST_KEPT = 2**25  # bytes in a block that glibc keeps by itself

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # malloc.h
_HUGE_HEAP = 2**30  # bytes, of which only those in use take memory

_kept = 0.0


def share_one_heap() -> None:
    """For threads that start from now on. XLA's would get heaps of their own, too small for a program."""
    if libc := _glibc():
        libc.mallopt(_ARENA_MAX, 1)


def keep_freed_memory(size: float = math.inf) -> None:
    """What the process frees then serves it again. Only more than `size` bytes at the heap's end go back at once."""
    global _kept
    size = size if size < _HUGE_HEAP else math.inf
    if size > _kept and (libc := _glibc()):
        _kept = size
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1 if size == math.inf else int(size))
        if size == math.inf:
            _ask_for_huge_pages(libc)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if "GLIBC_TUNABLES" not in os.environ and platform.libc_ver()[0] == "glibc" else None


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Weights then come in 500 times fewer page faults. The heap keeps the advice after the block is freed."""
    import resource  # which Windows lacks

    libc.valloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(_HUGE_HEAP)
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY and (address := libc.valloc(size)):
        libc.madvise(ctypes.c_void_p(address), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))
