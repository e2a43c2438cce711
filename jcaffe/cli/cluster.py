"""Several hosts that train together, and all end at once, with the cause, if one of them fails.

The others would wait in a collective, from which Python cannot be woken. So the cause goes to the coordinator's
key-value store, where a thread on each host finds it and ends the process.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import jax
from jax.errors import JaxRuntimeError

from jcaffe.errors import Error
from jcaffe.jax_internals import cluster_client
from jcaffe.training import snapshots
from jcaffe.training.signals import die_of

_CAUSE, _GONE, _DONE = "jcaffe/cause", "jcaffe/gone", "jcaffe/done"
_LOOK_EVERY = 0.25  # seconds
_FAREWELL, _FOR_EVER = 3000, 2**31 - 1  # milliseconds


@contextmanager
def joined(coordinator: str, hosts: int, index: int) -> Iterator[None]:
    """Joins `hosts` processes, before JAX is first used. Host 0 listens at `coordinator` and at no other address."""
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM
    try:
        jax.distributed.initialize(
            coordinator, hosts, index, coordinator_bind_address=coordinator, cluster_detection_method="deactivate"
        )
    except RuntimeError as error:
        raise Error(f"Cannot join the cluster at {coordinator}: {error}") from None
    member = _Member(cluster_client(), index)
    signal.signal(signal.SIGTERM, member.terminate)
    try:
        yield
        member.finish()
    except Exception as error:
        member.fail(error)


class _Member:
    def __init__(self, store: Any, index: int) -> None:
        self._store, self._index = store, index
        self._finished, self._leaving = threading.Event(), threading.Lock()
        self._watcher = threading.Thread(target=self._watch, name="jcaffe-cluster", daemon=True)
        self._watcher.start()

    def finish(self) -> None:
        """Each host runs the last test at its own pace, and may still fail in it."""
        self._store.wait_at_barrier(_DONE, _FOR_EVER)
        self._finished.set()
        self._watcher.join()

    def terminate(self, number: int, _: object) -> NoReturn:
        """Dies of the signal together with the other hosts, to all of which training passes it on."""
        self._finished.set()
        self._wait_for_the_others()
        die_of(number)

    def fail(self, error: Exception) -> NoReturn:
        """The first cause counts. Later ones, such as a broken connection, follow from it."""
        if "Gloo" in str(error):  # the CPU's collectives
            cause = f"Host {self._index} has lost another host, which may have been killed: {error}"
        else:
            cause = f"Host {self._index} failed: {error}"
            if not isinstance(error, Error):
                traceback.print_exception(error)
        with suppress(JaxRuntimeError):
            self._store.key_value_set(_CAUSE, cause.encode(errors="backslashreplace").decode())
        self._leave(self._cause() or cause)

    def _watch(self) -> None:
        while not self._finished.wait(_LOOK_EVERY):
            if cause := self._cause():
                self._leave(cause)

    def _cause(self) -> str | None:
        with suppress(JaxRuntimeError):
            return self._store.key_value_try_get(_CAUSE)
        return None

    def _leave(self, cause: str) -> NoReturn:
        """Prints the cause and exits. A snapshot that this host has begun is finished."""
        with self._leaving, snapshots.saving:
            print(f"jcaffe train: {cause}", file=sys.stderr, flush=True)
            self._wait_for_the_others()
            os._exit(1)

    def _wait_for_the_others(self) -> None:
        """Host 0 goes last, as JAX aborts any host that outlives it."""
        with suppress(JaxRuntimeError):
            self._store.wait_at_barrier(_GONE, _FAREWELL)
        if not self._index:
            time.sleep(2 * _LOOK_EVERY)
