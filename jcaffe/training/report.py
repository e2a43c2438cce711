"""Reports a run's progress: Caffe's log lines, a progress bar and TensorBoard's events."""

import logging
import math
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from jcaffe.data.hdf5_output import written_blobs
from jcaffe.errors import Error
from jcaffe.extras import can_show_progress, is_installed, require
from jcaffe.formats.files import StrPath
from jcaffe.plugins import display
from jcaffe.runtime import Net
from jcaffe.training.solver import Solver
from jcaffe.training.step import Metrics

log = logging.getLogger(__name__)

_NOTICEABLE_WAIT = 0.25  # seconds
_WAIT_LOG_INTERVAL = 60.0  # the least seconds between two "Waiting for data" lines


class LiveDisplay(Protocol):
    """A display that is told of each step and each test, such as a notebook's live curves."""

    def on_step(self, iteration: int, loss: float, rate: float) -> None: ...
    def on_test(self, iteration: int, index: int, loss: float, means: Mapping[str, Any]) -> None: ...


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and bool(sys.modules["IPython"].get_ipython())


class Report(ExitStack):
    """Reports each step and test of a run. Only the leading host draws a bar and writes events.

    Use it as a context manager, which closes the bar and the event file.

    Args:
        start: the iteration at which the run starts.
        recent: the last `average_loss` losses, whose mean is displayed. Each step appends to it.
        progress, tensorboard: as for `train`.
    """

    def __init__(
        self, solver: Solver, start: int, recent: deque[float], progress: bool | None, tensorboard: StrPath | None
    ) -> None:
        super().__init__()
        self._solver, self._settings, self.recent = solver, solver.settings, recent
        self._displayed, self._current_step = (start, time.perf_counter()), -1
        self._waited, self._waited_since, self._quiet_until = 0.0, time.perf_counter(), 0.0
        self._events: Any = None
        self._bar: Any = None
        if solver.replicas.is_leader and tensorboard is not None:
            try:
                writer = require("tensorboardX", "tensorboard").SummaryWriter(os.fspath(tensorboard), purge_step=start)
            except OSError as error:
                raise Error(f"{tensorboard}: cannot hold TensorBoard's events: {error.strerror}.") from None
            self._events = self.enter_context(writer)
        if solver.replicas.is_leader and (can_show_progress() if progress is None else progress):
            bar = require("tqdm.auto", "progress").tqdm(initial=start, total=self._settings.max_iter, unit="iter")
            self._bar = self.enter_context(bar)
            if (logger := logging.getLogger("jcaffe")).handlers:
                self.enter_context(require("tqdm.contrib.logging", "progress").logging_redirect_tqdm([logger]))
        self._displays: list[LiveDisplay] = []
        if solver.replicas.is_leader and progress is not False and _in_notebook() and is_installed("matplotlib"):
            self._displays.append(self.enter_context(display("live_curves")(solver)))

    def on_step(self, iteration: int, metrics: Metrics) -> None:
        """Reports one training iteration, from the metrics that its step returned."""
        settings, smoothed = self._settings, self._smoothed(float(metrics["loss"]))
        displays = bool(settings.display) and iteration % settings.display == 0
        if displays:
            (then, since), now = self._displayed, time.perf_counter()
            self._displayed, lapse = (iteration, now), now - since
            pace = f"{(iteration - then) / lapse:g} iter/s, {lapse:.3f}s/{settings.display} iters"
            log.info("Iteration %d (%s), loss = %g", iteration, pace, smoothed)
            self._log_outputs("Train", self._solver.net, metrics["outputs"])
        if label := {"multistep": "MultiStep", "plateau": "Plateau"}.get(settings.lr_policy):
            before, self._current_step = self._current_step, int(metrics["current_step"])
            if 0 <= before < self._current_step:
                log.info("%s Status: Iteration %d, step = %d", label, iteration, self._current_step)
        rate = {} if math.isnan(metrics["lr"]) else {"lr": float(metrics["lr"])}  # an Optax optimizer may hide it
        if displays and rate:
            log.info("Iteration %d, lr = %g", iteration, rate["lr"])
        if "gradient_norm" in metrics and (norm := float(metrics["gradient_norm"])) > (
            limit := settings.clip_gradients
        ):
            log.info(
                "Gradient clipping: scaling down gradients (L2 norm %g > %g) by scale factor %g",
                norm,
                limit,
                limit / norm,
            )
        if self._events is not None and (displays or not settings.display):
            self._write("train", iteration, {**metrics["outputs"], "total_loss": smoothed, **rate})
        if self._bar is not None:
            self._bar.set_postfix_str(f"loss {smoothed:.4g}", refresh=False)
            self._bar.update()
        for live in self._displays:
            live.on_step(iteration, float(metrics["loss"]), float(metrics["lr"]))

    def finished(self, iteration: int, loss: float) -> None:
        """Logs the loss of the forward pass that follows the last iteration."""
        log.info("Iteration %d, loss = %g", iteration, self._smoothed(loss))

    def on_test(self, iteration: int, index: int, net: Net, loss: float, means: Mapping[str, Any]) -> None:
        """Reports the mean loss and outputs of test net number `index`."""
        if self._settings.test_compute_loss:
            log.info("Test loss: %g", loss)
        self._log_outputs("Test", net, means)
        if self._events is not None:
            self._write(f"test_{index}" if index else "test", iteration, means)
        for live in self._displays:
            live.on_test(iteration, index, loss, means)

    def waited(self, seconds: float) -> None:
        """Notes that the devices were idle while a batch was read, and logs it if that is a large part of the time."""
        self._waited += seconds
        if self._waited > _NOTICEABLE_WAIT:
            now = time.perf_counter()
            if (part := self._waited / (now - self._waited_since)) > 0.25 and now > self._quiet_until:
                log.info("Waiting for data, %.0f%% of the time.", 100 * part)
                self._quiet_until = now + _WAIT_LOG_INTERVAL
            self._waited, self._waited_since = 0.0, now

    def _smoothed(self, loss: float) -> float:
        self.recent.append(loss)
        return sum(self.recent) / len(self.recent)

    def _log_outputs(self, phase: str, net: Net, blobs: Mapping[str, Any]) -> None:
        if log.isEnabledFor(logging.INFO):
            for number, line in enumerate(output_lines(net, blobs)):
                log.info("    %s net output #%d: %s", phase, number, line)

    def _write(self, group: str, iteration: int, blobs: Mapping[str, Any]) -> None:
        for name, blob in blobs.items():
            if (array := np.asarray(blob)).size == 1:
                self._events.add_scalar(f"{group}/{name}", array.item(), iteration)


def log_classes(average_precisions: Mapping[str, Mapping[int, float]]) -> None:
    """Logs the average precision of each class, for each output that has them, as the SSD fork does."""
    for by_label in average_precisions.values():
        for label, value in by_label.items():
            log.info("class%d: %g", label, value)


def output_lines(net: Net, blobs: Mapping[str, Any], weighted: bool = True) -> Iterator[str]:
    """Yields a line for each value of each output, as Caffe words it.

    With `weighted`, a loss also shows its loss weight. Blobs that HDF5Output writes to a file are left out.
    """
    for name in sorted(blobs.keys() - set(written_blobs(net.graph))):
        weight = net.graph.edge(name).loss_weight if weighted and name in net.outputs else 0
        for value in np.asarray(blobs[name]).ravel().tolist():
            yield f"{name} = {value:g}" + f" (* {weight:g} = {weight * value:g} loss)" * bool(weight)
