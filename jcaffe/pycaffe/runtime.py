"""Holds pycaffe's settings for the whole process: the device, the random seed and the log."""

import functools
import logging
import os
import random
import threading
import time
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NoReturn

import jax
import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.forking import check_not_forked
from jcaffe.layers import registry
from jcaffe.training.logs import caffe_log

_log = logging.getLogger(__name__)
_seeds = random.Random()
_log_handlers = ExitStack()
_devices: dict[int | None, Any] = {}  # by the thread that chose each. The latest choice is under None too
_LEVELS = logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL


def set_mode_cpu() -> None:
    """Does nothing: JAX chooses the back end, and the numbers are the same on each."""


def set_mode_gpu() -> None:
    """Warns once if JAX finds no GPU or TPU, and lets the script go on. JAX uses a GPU whenever it has one."""
    if jax.default_backend() == "cpu":
        _warn_of_cpu()


def set_device(number: int) -> None:
    """Chooses the GPU for the nets and solvers that have none yet. Without a GPU, any number is accepted."""
    devices = jax.local_devices()
    if 0 <= number < len(devices):
        _devices[None] = _devices[threading.get_ident()] = devices[number]
    elif jax.default_backend() != "cpu":
        raise DefinitionError(f"set_device({number}): the devices that JAX finds are 0 to {len(devices) - 1}.")


def chosen_device() -> Any:
    """Returns the device that this thread has chosen, or else the one that any has, or None."""
    return _devices.get(threading.get_ident(), _devices.get(None))


def on_device(device: Any) -> AbstractContextManager[Any]:
    """Returns a context in which `device`, unless it is None, is JAX's default device."""
    check_not_forked()
    return nullcontext() if device is None else jax.default_device(device)


def moved(tree: Any) -> Any:
    """Copies arrays to the default device.

    They are not committed to it. JAX compiles a program again when an argument's commitment changes.
    """
    return jax.device_put(jax.tree.map(np.array, tree))


def set_random_seed(seed: int) -> None:
    """Makes the fillers, dropout and shuffling of the nets that follow repeatable. They are not Caffe's numbers."""
    _seeds.seed(int(seed))


def new_seed() -> int:
    """Returns the next seed of the sequence that `set_random_seed` starts."""
    return _seeds.getrandbits(31)


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """Sends the log to the standard error stream. `level` is glog's, and by default `GLOG_minloglevel`."""
    level = int(os.environ.get("GLOG_minloglevel") or 0) if level is None else level  # noqa: SIM112
    _log_handlers.close()
    if stderr:
        _log_handlers.enter_context(caffe_log(_LEVELS[min(level, len(_LEVELS) - 1)]))


def log(message: str) -> None:
    """Writes a message to the log, at the INFO level."""
    _log.info("%s", message)


def layer_type_list() -> list[str]:
    """Returns the names of all the layer types, sorted."""
    return sorted({*registry.available(), "Python"})


def has_nccl() -> bool:
    """Returns False. To train on several devices, use `jcaffe.train(..., devices="all")`."""
    return False


class NCCL:
    """Caffe's link between the solvers of several processes, each with one GPU.

    It is not supported, and raises `DefinitionError`.
    """

    def __init__(self, *_: Any) -> None:
        _refuse_multiprocess("NCCL")

    @staticmethod
    def new_uid() -> NoReturn:
        _refuse_multiprocess("NCCL.new_uid")


def solver_count() -> int:
    """Returns 1, because one process drives all the devices."""
    return 1


def solver_rank() -> int:
    """Returns 0, the rank of the only solver."""
    return 0


def set_solver_count(count: int) -> None:
    """Raises `DefinitionError` unless `count` is 1."""
    if count != solver_count():
        _refuse_multiprocess(f"set_solver_count({count})")


def set_solver_rank(rank: int) -> None:
    """Raises `DefinitionError` unless `rank` is 0."""
    if rank != solver_rank():
        _refuse_multiprocess(f"set_solver_rank({rank})")


def set_multiprocess(enabled: bool) -> None:
    """Does nothing: in Caffe only NCCL reads this setting."""


def _refuse_multiprocess(what: str) -> NoReturn:
    raise DefinitionError(
        f"Not supported: caffe.{what}. One process trains on all its devices with "
        'jcaffe.train("solver.prototxt", devices="all").'
    )


class Timer:
    """A stopwatch. `ms` is the time in milliseconds between `start` and `stop`."""

    def __init__(self) -> None:
        self._began, self.ms = time.perf_counter(), 0.0

    def start(self) -> None:
        self._began = time.perf_counter()

    def stop(self) -> None:
        self.ms = 1000 * (time.perf_counter() - self._began)


@functools.cache
def _warn_of_cpu() -> None:
    _log.warning("set_mode_gpu() was called, but JAX finds no GPU or TPU. Running on the CPU.")
