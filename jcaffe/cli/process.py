"""Tunes the whole process for the command line, in ways that a library must not."""

import gc
import importlib.util
import io
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from jcaffe.cli import allocator

_MOST_WARMED = 2**29  # bytes


@contextmanager
def fast_startup(words: Sequence[str]) -> Iterator[None]:
    """Sets up the process around the import of a command's module. `words` are the command line's arguments.

    It tunes the allocator, pauses garbage collection during the import, and then enables the disk cache of programs.
    """
    began = time.time()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may have letters that the terminal lacks
    allocator.keep_freed_memory()
    if paths := [word.rpartition("=")[2] for word in words if word.endswith((".caffemodel", ".h5"))]:
        threading.Thread(target=_warm_memory, args=(paths[-1],)).start()
    if not _may_use_accelerator():
        # On some Intel processors XLA logs an error for each program that it reloads. The CPU's real errors are raised.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the collector would go through the modules again and again, and once more at the exit
        gc.enable()
    if cache := sys.modules.get("jcaffe.runtime.disk_cache"):  # a command that runs no net imports no JAX
        cache.enable(began)


def _may_use_accelerator() -> bool:
    """Tells whether JAX has a plugin for a GPU or TPU, whose libraries explain their failures only in XLA's log."""
    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def _warm_memory(weights: str) -> None:
    """Touches enough memory for the weights file and its arrays while JAX is imported. The heap keeps the pages."""
    with suppress(OSError, MemoryError):
        np.ones(min(2 * os.path.getsize(weights), _MOST_WARMED), np.uint8)
