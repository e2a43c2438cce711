"""What the command may do because the process is its own."""

import gc
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jcaffe import allocator


@contextmanager
def starting() -> Iterator[None]:
    """For the import of a verb."""
    began = time.time()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may have letters that the terminal lacks
    allocator.keep_freed_memory()
    # On some Intel processors XLA logs an error for each program that it reloads. Real errors are raised as well.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the collector would go through the modules again and again, and once more at the exit
        gc.enable()
    if cache := sys.modules.get("jcaffe.compiler.cache"):  # a verb that runs no net imports no JAX
        cache.enable(began)
