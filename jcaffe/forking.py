"""Refuses to compute in a process that was forked from one in which JAX was running.

A fork copies none of XLA's threads, so the child would wait for them for ever.
"""

import os
import sys

from jcaffe.errors import Error

_lost_threads = False


def check_not_forked() -> None:
    """Raises an `Error` if this process cannot use JAX. Call it before any work on arrays."""
    if _lost_threads:
        raise Error(
            "This process was forked after JAX had started, and JAX's threads do not survive a fork. Start workers "
            'with multiprocessing.get_context("spawn"), use threads, or fork before the first net is loaded.'
        )


def _after_fork() -> None:
    global _lost_threads
    if "jax" in sys.modules:
        from jcaffe.jax_internals import has_started  # here, as a process without JAX must not wait for its import

        _lost_threads = has_started()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_after_fork)
