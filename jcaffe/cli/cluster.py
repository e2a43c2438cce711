"""Joins several hosts into a cluster for training. If one host fails, all print its error and exit.

The others would wait in a collective, from which Python cannot be woken. So the error goes to the coordinator's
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
from typing import Any, NamedTuple, NoReturn

import jax
from jax.errors import JaxRuntimeError

from jcaffe.errors import Error
from jcaffe.jax_internals import cluster_client, detect_slurm
from jcaffe.training import snapshots
from jcaffe.training.signals import die_of

_CAUSE, _GONE, _DONE = "jcaffe/cause", "jcaffe/gone", "jcaffe/done"
_POLL_INTERVAL = 0.25  # seconds
_EXIT_TIMEOUT, _NO_TIMEOUT = 3000, 2**31 - 1  # milliseconds


class Place(NamedTuple):
    """A process's place in a cluster."""

    coordinator: str  # host 0's address and port
    hosts: int
    host: int
    gpus: list[int] | None = None  # if it is to see only some of its machine's


def has_port(address: str) -> bool:
    """Tells whether an address has the form HOST:PORT."""
    host, _, port = address.rpartition(":")
    return bool(host) and port.isdecimal() and 0 < int(port) < 2**16


def place_under_slurm(chooses_gpus: bool) -> Place:
    """Returns this task's place, as JAX detects it. Raises `Error` outside a job step of Slurm's.

    JAX gives each task the GPU of its own number on the node. That is right only for tasks that share a node, see the
    same GPUs, and do not choose among them.
    """
    try:
        coordinator, hosts, host, gpus = detect_slurm()
    except ValueError as error:
        raise Error(f"-cluster auto cannot read Slurm's variables: {error}") from None
    if coordinator is None:
        raise Error(
            "-cluster auto finds no job step of Slurm's. Start the command with srun, or give -cluster "
            "HOST:PORT,HOSTS,INDEX."
        )
    is_alone = int(os.environ.get("SLURM_STEP_NUM_NODES", 0)) == hosts
    has_own = "SLURM_GPUS_PER_TASK" in os.environ or "," not in os.environ.get("CUDA_VISIBLE_DEVICES", ",")
    return Place(coordinator, hosts, host, None if is_alone or has_own or chooses_gpus else gpus)


@contextmanager
def joined(place: Place) -> Iterator[None]:
    """Makes this process a host of a cluster while the context lasts. Enter it before JAX is first used.

    Host 0 listens at the coordinator's address and at no other. An exception in the context ends every host's process.
    """
    coordinator, hosts, index, gpus = place
    listens_at = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
    if not has_port(listens_at):
        raise Error(f'JAX_COORDINATOR_BIND_ADDRESS is "{listens_at}", but must be an address and a port: HOST:PORT.')
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            index,
            gpus,
            coordinator_bind_address=listens_at,
            cluster_detection_method="deactivate",
        )
    except (RuntimeError, ValueError) as error:
        raise Error(f"Cannot join the cluster at {coordinator}: {error}") from None
    member = _Member(cluster_client(), index)
    signal.signal(signal.SIGTERM, member.terminate)
    try:
        yield
        member.finish()
    except Exception as error:
        member.fail(error)


class _Member:
    """This host's part in the cluster: it watches for other hosts' failures, and publishes its own."""

    def __init__(self, store: Any, index: int) -> None:
        self._store, self._index = store, index
        self._finished, self._leaving = threading.Event(), threading.Lock()
        self._watcher = threading.Thread(target=self._watch, name="jcaffe-cluster", daemon=True)
        self._watcher.start()

    def finish(self) -> None:
        """Waits until all hosts are done. Each runs the last test at its own pace, and may still fail in it."""
        self._store.wait_at_barrier(_DONE, _NO_TIMEOUT)
        self._finished.set()
        self._watcher.join()

    def terminate(self, number: int, _: object) -> NoReturn:
        """Handles SIGTERM: waits for the other hosts, to which training passes the signal on, and then dies of it."""
        self._finished.set()
        self._wait_for_the_others()
        die_of(number)

    def fail(self, error: Exception) -> NoReturn:
        """Publishes this host's error, and exits with the first error that any host has published.

        Later errors, such as a broken connection, follow from the first.
        """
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
        while not self._finished.wait(_POLL_INTERVAL):
            if cause := self._cause():
                self._leave(cause)

    def _cause(self) -> str | None:
        with suppress(JaxRuntimeError):
            return self._store.key_value_try_get(_CAUSE)
        return None

    def _leave(self, cause: str) -> NoReturn:
        """Prints the cause and exits, after any snapshot that this host has begun is complete."""
        with self._leaving, snapshots.saving:
            print(f"jcaffe train: {cause}", file=sys.stderr, flush=True)
            self._wait_for_the_others()
            os._exit(1)

    def _wait_for_the_others(self) -> None:
        """Waits briefly until all hosts are ready to exit. Host 0 goes last, as JAX aborts any that outlives it."""
        with suppress(JaxRuntimeError):
            self._store.wait_at_barrier(_GONE, _EXIT_TIMEOUT)
        if not self._index:
            time.sleep(2 * _POLL_INTERVAL)
