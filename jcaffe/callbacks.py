"""Defines the callbacks of `jcaffe.train`: early stopping, keeping the best snapshot, and metrics of your own.

They keep no state. What they need of the past is in `Progress.scores`, which snapshots hold, so a resumed run decides
as an uninterrupted one would, and one callback can serve several runs.
"""

import logging
import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from jcaffe.errors import DefinitionError, quoted
from jcaffe.formats.files import StrPath
from jcaffe.training.callbacks import Callback, Metric, Progress, Score

__all__ = ["BestSnapshot", "Callback", "EarlyStopping", "Metric", "Progress", "Score"]

log = logging.getLogger(__name__)


class _Monitor(Callback):
    """A callback that watches one of a test net's scores."""

    monitor: str
    mode: Literal["min", "max"] | None
    test_net: int

    def __post_init__(self) -> None:
        if self.mode not in ("min", "max") and (self.mode, self.monitor) != (None, "loss"):
            raise DefinitionError(
                f'{type(self).__name__} needs mode="max" if a higher "{self.monitor}" is better, or mode="min" if a '
                f"lower one is, not mode={self.mode!r}."
            )

    def on_start(self, progress: Progress) -> None:
        """Raises `DefinitionError` if the run has no such score."""
        if self.monitor not in (names := progress.score_names(self.test_net)):
            raise DefinitionError(
                f'{type(self).__name__} monitors "{self.monitor}", but the scores of test net #{self.test_net} that '
                f"are one number are {quoted(names)}. Choose one of those, or add a Metric."
            )

    def _tests_since_best(self, progress: Progress, min_delta: float = 0.0) -> int | None:
        """Counts the tests since the best one, or returns None if this round gave no score. NaN is never the best."""
        scores = [score for score in progress.scores if score.net == self.test_net]
        if not scores or scores[-1].iteration != progress.iteration:
            return None
        best, count = -math.inf, 0
        for score in scores:
            value = np.asarray(score.outputs.get(self.monitor, score.loss if self.monitor == "loss" else math.nan))
            gain = value.item() if self.mode == "max" else -value.item()
            best, count = (gain, 0) if gain > best + min_delta else (best, count + 1)
        return count


@dataclass(frozen=True)
class EarlyStopping(_Monitor):
    """Stops training once a test score has not improved for some tests in a row.

    Args:
        monitor: the score: an output of the test net, a `Metric`'s name, or "loss".
        mode: "max" if higher is better, or "min". Only for "loss" may it be left out.
        patience: how many tests without an improvement stop the run.
        min_delta: by how much a score must beat the best so far to count as an improvement.
        test_net: which test net to watch, if the solver has several.
    """

    monitor: str = "loss"
    _: KW_ONLY
    mode: Literal["min", "max"] | None = None
    patience: int = 3
    min_delta: float = 0.0
    test_net: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.patience >= 1 and self.min_delta >= 0):
            raise DefinitionError(f"{self} needs a patience of at least 1, and a min_delta of at least 0.")

    def on_start(self, progress: Progress) -> None:
        """Raises `DefinitionError` if the run has no such score, and warns if it has too few tests to stop early."""
        super().on_start(progress)
        settings = progress.solver.settings
        if self.patience * settings.test_interval >= settings.max_iter:
            log.warning(
                "EarlyStopping cannot act before max_iter, with a patience of %d and a test every %d iterations. Lower "
                "test_interval.",
                self.patience,
                settings.test_interval,
            )

    def on_test(self, progress: Progress) -> None:
        """Stops the run if its patience has run out."""
        if (self._tests_since_best(progress, self.min_delta) or 0) >= self.patience:
            log.info('"%s" has not improved for %d tests.', self.monitor, self.patience)
            progress.stop()


@dataclass(frozen=True)
class BestSnapshot(_Monitor):
    """Writes a snapshot whenever a test score is the best so far, in place of the last best.

    Args:
        prefix: the files' path without its ending. "best" gives `best.caffemodel` and `best.solverstate`.
        monitor: the score: an output of the test net, a `Metric`'s name, or "loss".
        mode: "max" if higher is better, or "min". Only for "loss" may it be left out.
        test_net: which test net to watch, if the solver has several.
    """

    prefix: StrPath
    monitor: str = "loss"
    _: KW_ONLY
    mode: Literal["min", "max"] | None = None
    test_net: int = 0

    def on_start(self, progress: Progress) -> None:
        """Raises `WeightsError` if the files cannot be written, or are another run's."""
        super().on_start(progress)
        progress.claim_snapshot(self.prefix)

    def on_test(self, progress: Progress) -> None:
        """Writes the snapshot if this test is the best. A resumed run keeps one that it has not caught up with yet."""
        if self._tests_since_best(progress) == 0 and (progress.claim_snapshot(self.prefix) or 0) <= progress.iteration:
            progress.save_snapshot(self.prefix)
