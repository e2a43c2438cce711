"""Defines how a callback takes part in a run: the methods that the loop calls, and what they are told."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jcaffe.compiler import listed
from jcaffe.errors import DataError, DefinitionError
from jcaffe.formats.definition import Source
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import RunState
from jcaffe.runtime import Model
from jcaffe.training.named_snapshots import NamedSnapshots
from jcaffe.training.solver import Solver
from jcaffe.training.step import TrainState


class Score(NamedTuple):
    """The result of one test.

    Attributes:
        iteration: how many updates had been made.
        net: which of the test nets it was.
        loss: the mean of the net's total loss.
        outputs: the mean of each output, and the value of each `Metric`, by name.
    """

    iteration: int
    net: int
    loss: float
    outputs: dict[str, np.ndarray]


@dataclass(kw_only=True)
class Progress:
    """What a callback is told of a run, and its means to stop or save it. It is valid only during the call.

    Attributes:
        solver: the run's `Solver`.
        iteration: how many updates have been made, those before a resume included.
        loss: the training loss of the last iteration, or None before the first.
        scores: every test's `Score` so far. Those from before a resume have only the outputs that are one number.
    """

    solver: Solver
    iteration: int
    loss: float | None
    scores: Sequence[Score]
    _train_state: TrainState
    _score_names: Mapping[int, Sequence[str]]
    _snapshots: NamedSnapshots
    _run_state: Callable[[], RunState]
    _stop: Callable[[], None]

    @property
    def train_state(self) -> TrainState:
        """Gives a copy of the train state, which you may keep. The next step reuses the memory of the original."""
        return jax.tree.map(jnp.copy, self._train_state)

    def model(self, definition: Source | None = None, **compile_options: Any) -> Model:
        """Returns a copy of the weights as a `Model`, which you may keep. The arguments are those of `Run.model`."""
        weights = self._train_state._replace(history=(), opt_state=None)
        return self.solver.model(jax.tree.map(jnp.copy, weights), definition, **compile_options)

    def stop(self) -> None:
        """Ends the run once the callbacks have returned. As after SIGINT, it writes its last snapshot."""
        self._stop()

    def score_names(self, test_net: int = 0) -> Sequence[str]:
        """Names a test net's scores that are one number. Raises `DefinitionError` if the run has no such test."""
        if test_net not in self._score_names:
            raise DefinitionError(
                f"A callback needs the scores of test net #{test_net}, but the run has no such test. Give test_data, "
                "or a test net with test_iter, and say with test_interval how often to test."
            )
        return self._score_names[test_net]

    def save_snapshot(self, prefix: StrPath) -> None:
        """Writes `prefix.caffemodel` and `prefix.solverstate`. It raises what `claim_snapshot` does."""
        self._snapshots.write(prefix, self._train_state, self._run_state())

    def claim_snapshot(self, prefix: StrPath) -> int | None:
        """Checks that this run may write under `prefix`, and returns the iteration of its snapshot there, or None.

        Raises:
            WeightsError: the folder cannot be written, or the files are another run's and `overwrite` is not set.
        """
        return self._snapshots.check(prefix)


class Callback:
    """The base class of callbacks. Override the methods that you need. Each gets the run's `Progress`."""

    def on_start(self, progress: Progress) -> None:
        """Is called once, before the first test or step. A resumed run calls it too."""

    def on_step(self, progress: Progress) -> None:
        """Is called after each update. Overriding it makes the loop wait for each step before it queues the next."""

    def on_test(self, progress: Progress) -> None:
        """Is called after each round of tests. Their scores are the last of `progress.scores`."""


@dataclass(frozen=True)
class Metric(Callback):
    """Adds a number of your own to each test's scores, such as an F1 score.

    It is logged and plotted like an output of the net, and other callbacks can monitor it.

    Args:
        name: what to call the number.
        function: computes it from one NumPy array for each of `blobs`, with all the test's batches joined along axis 0.
        blobs: the names of any blobs of the test net, such as `["prob", "label"]`.
        test_net: which test net it is for, if the solver has several.
    """

    name: str
    function: Callable[..., Any]
    blobs: Sequence[str]
    test_net: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "blobs", (self.blobs,) if isinstance(self.blobs, str) else tuple(self.blobs))

    def compute(self, batches: Mapping[str, Sequence[np.ndarray]]) -> np.ndarray:
        """Returns the metric, from each blob's value in each batch. Raises `DataError` unless it is one number."""
        try:
            joined = [np.concatenate(list(map(np.atleast_1d, batches[name]))) for name in self.blobs]
        except ValueError as error:
            raise DataError(f'The batches of metric "{self.name}" cannot be joined along axis 0: {error}') from None
        found = np.asarray(self.function(*joined))
        if found.size != 1 or found.dtype.kind not in "biuf":
            raise DataError(f'The function of metric "{self.name}" must return one number, not {found!r:.60}.')
        return found.astype(np.float64).reshape(())


def checked(callbacks: Any) -> list[Callback]:
    """Returns one callback or several as a list. Raises `DefinitionError` if one is not a `Callback`."""
    found = list(listed(callbacks))
    for each in found:
        if not isinstance(each, Callback):
            raise DefinitionError(f"A callback must be an instance of jcaffe.callbacks.Callback, not {each!r:.80}.")
    return found


def save_scores(scores: Sequence[Score], run_state: RunState) -> None:
    """Stores those of the scores that are one number in a snapshot."""
    for score in scores:
        numbers = {name: value.item() for name, value in score.outputs.items() if value.size == 1}
        run_state.scores.add(iteration=score.iteration, net=score.net, loss=score.loss, outputs=numbers)


def restore_scores(run_state: RunState) -> list[Score]:
    """Returns the scores that a snapshot holds."""
    return [
        Score(each.iteration, each.net, each.loss, {name: np.asarray(x) for name, x in sorted(each.outputs.items())})
        for each in run_state.scores
    ]
