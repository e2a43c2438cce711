"""Redraws the training curves in a notebook while `train` runs."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from jcaffe.extras import require
from jcaffe.training.run import Run
from jcaffe.training.solver import Solver
from jcaffe.view import history
from jcaffe.view.history import LOSS, RATE, TRAIN
from jcaffe.view.plots import plot

_SHORTEST_PAUSE, _PAUSE_PER_DRAWING = 2.0, 30  # so that drawing takes at most a thirtieth of the time


class LiveCurves(AbstractContextManager["LiveCurves"]):
    """A context in which a notebook cell shows a run's curves as they grow."""

    def __init__(self, solver: Solver) -> None:
        self._solver, self._history = solver, history.of_net(solver.net)
        self._ipython = require("IPython", "notebooks")
        self._shown: Any = None
        self._due: float | None = None  # counted from the first step, which has waited for the compiler

    def on_step(self, iteration: int, loss: float, rate: float) -> None:
        """Records one training step, and redraws if that is due."""
        self._history.add(LOSS, TRAIN, iteration, loss)
        if not math.isnan(rate):  # an Optax optimizer may not disclose its rate
            self._history.add(RATE, TRAIN, iteration, rate)
        now = time.monotonic()
        self._due = self._due or now + _SHORTEST_PAUSE
        if now >= self._due:
            is_first = self._shown is None  # it may import matplotlib, so its time says nothing of later drawings
            self._draw(self._solver.settings.max_iter)
            pause = 0 if is_first else (time.monotonic() - now) * _PAUSE_PER_DRAWING
            self._due = time.monotonic() + max(_SHORTEST_PAUSE, pause)

    def on_test(self, iteration: int, index: int, loss: float, means: Mapping[str, Any]) -> None:
        """Records the loss and the mean outputs of test net number `index`."""
        self._history.add_outputs(iteration, index, loss, means)

    def __exit__(self, *_: object) -> None:
        """Draws the final curves, after an error too: that is when a diverged loss most needs to be seen."""
        if (LOSS, TRAIN) in self._history.series:
            self._draw(None)
            self._ipython.get_ipython().events.register("post_run_cell", self._hide_duplicate)

    def _draw(self, last_iteration: int | None) -> None:
        so_far = self._history
        if last_iteration:
            done = so_far.series[LOSS, TRAIN].iterations[-1] + 1
            so_far = replace(so_far, title=f"{so_far.title} at iteration {done:,} of {last_iteration:,}".strip())
        chart = plot({"": so_far}, last_iteration=last_iteration)
        if self._shown is None:
            self._shown = self._ipython.display.display(chart, display_id=True)
        else:
            self._shown.update(chart)

    def _hide_duplicate(self, cell: Any) -> None:
        """Hides the live curves if the cell ends with the `Run`, which shows the same curves."""
        self._ipython.get_ipython().events.unregister("post_run_cell", self._hide_duplicate)
        if isinstance(run := getattr(cell, "result", None), Run) and run.solver is self._solver:
            self._shown.update({"text/plain": ""}, raw=True)
