"""pycaffe's settings for the whole process: the device, the random seed and the log."""

import functools
import logging
import os
import random
import time
from contextlib import ExitStack

import jax

from jcaffe.layers import registry
from jcaffe.training.devices import choose
from jcaffe.training.logs import caffe_log

_log = logging.getLogger(__name__)
_seeds = random.Random()
_for_good = ExitStack()
_LEVELS = logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL


def set_mode_cpu() -> None:
    """Does nothing: JAX chooses the back end, and the numbers are the same on each."""


def set_mode_gpu() -> None:
    """JAX uses a GPU if it has one. If not, this says so once and the script goes on."""
    if jax.default_backend() == "cpu":
        _warn_of_cpu()


def set_device(number: int) -> None:
    """Chooses among several GPUs."""
    if jax.default_backend() != "cpu":
        jax.config.update("jax_default_device", choose([number])[0])


def set_random_seed(seed: int) -> None:
    """Makes the fillers, dropout and shuffling of the nets that follow repeatable. They are not Caffe's numbers."""
    _seeds.seed(int(seed))


def new_seed() -> int:
    return _seeds.getrandbits(31)


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """Sends the log to the standard error stream. `level` is glog's, and by default `GLOG_minloglevel`."""
    level = int(os.environ.get("GLOG_minloglevel") or 0) if level is None else level  # noqa: SIM112
    _for_good.close()
    if stderr:
        _for_good.enter_context(caffe_log(_LEVELS[min(level, len(_LEVELS) - 1)]))


def log(message: str) -> None:
    _log.info("%s", message)


def layer_type_list() -> list[str]:
    return sorted({*registry.registered, "Python"})


def has_nccl() -> bool:
    """For several devices, use `jcaffe.train(..., devices="all")`."""
    return False


class Timer:
    """`ms` is the time between `start` and `stop`."""

    def __init__(self) -> None:
        self._began, self.ms = time.perf_counter(), 0.0

    def start(self) -> None:
        self._began = time.perf_counter()

    def stop(self) -> None:
        self.ms = 1000 * (time.perf_counter() - self._began)


@functools.cache
def _warn_of_cpu() -> None:
    _log.warning("set_mode_gpu() was called, but JAX finds no GPU or TPU. Running on the CPU.")
