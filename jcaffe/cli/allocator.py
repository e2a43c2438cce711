"""Tells glibc to keep the memory that a program frees. Only the command line does this, as it owns its process.

On the CPU, XLA asks for all of a program's working memory at each call, and above 32 MB glibc fetches that from the
kernel afresh. Nothing is changed if the user has set `GLIBC_TUNABLES`, even to nothing.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # malloc.h
_MADV_HUGEPAGE = 14  # some builds of Python lack mmap's name for it
_HUGE_HEAP = 2**30  # bytes, of which only those in use take memory


def keep_freed_memory() -> None:
    """Makes malloc reuse all freed memory. Call it before XLA starts threads, which get heaps of their own."""
    if "GLIBC_TUNABLES" not in os.environ and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_ARENA_MAX, 1)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1)
        _ask_for_huge_pages(libc)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Asks the kernel for huge pages on the heap, so that loading weights takes 500 times fewer page faults.

    The advice is given for one large block, and the heap keeps it after that block is freed.
    """
    import resource  # which Windows lacks

    libc.valloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(_HUGE_HEAP)
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY and (address := libc.valloc(size)):
        libc.madvise(ctypes.c_void_p(address), size, _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))
