"""Collects the numbers of a training run, from a `Run` or from a log of jcaffe or Caffe."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jcaffe.errors import DataError
from jcaffe.formats import files
from jcaffe.runtime import Net

if TYPE_CHECKING:  # a command that only draws boxes should not wait for training to be imported
    from jcaffe.training.run import Run

TRAIN = -1

_NUMBER = r"(?i:[-+]?(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?))"
_STEP = re.compile(rf"Iteration (\d+)\b.*?, (?:(loss|lr) = ({_NUMBER})|Testing net(?: \(#(\d+)\))?)")
_OUTPUT = re.compile(rf"net output #\d+: (.*?) = ({_NUMBER})(?: \(\* \S+ = ({_NUMBER}) loss\))?")
_TITLE = re.compile(r"\bSolving (.*)")


class Quantity(NamedTuple):
    name: str
    is_output: bool = True  # a blob may be called "loss" too


LOSS, RATE = Quantity("loss", False), Quantity("learning rate", False)


class Series(NamedTuple):
    iterations: Any
    values: Any


@dataclass
class History:
    """A run's numbers: a series for each quantity of each net, which is `TRAIN` or a test net's number."""

    title: str = ""
    losses: set[str] = field(default_factory=set)  # the outputs that are parts of the loss
    series: dict[tuple[Quantity, int], Series] = field(default_factory=lambda: defaultdict(lambda: Series([], [])))

    def add(self, quantity: Quantity, net: int, iteration: int, value: float) -> None:
        series = self.series[quantity, net]
        series.iterations.append(iteration)
        series.values.append(value)

    def add_outputs(self, iteration: int, net: int, loss: float, outputs: Mapping[str, Any]) -> None:
        """Records a net's scalar outputs and, for a test net that has one, its loss.

        An output of several values, such as each class's accuracy, gets no curve.
        """
        if net != TRAIN and (loss or self.losses & outputs.keys()):
            self.add(LOSS, net, iteration, loss)
        for name, blob in outputs.items():
            if np.size(blob) == 1:
                self.add(Quantity(name), net, iteration, np.asarray(blob).item())


def of_net(net: Net) -> History:
    """Returns an empty history, with the net's name and the names of its losses."""
    return History(net.graph.name, {edge.name for edge in net.graph.losses})


def of_run(run: "Run") -> History:
    """Returns the history of a run's losses, learning rates and test scores."""
    history, end = of_net(run.solver.net), int(run.train_state.iteration)
    if len(run.losses):
        iterations = np.arange(end - len(run.losses), end)
        history.series[LOSS, TRAIN] = Series(iterations, run.losses)
        if not np.isnan(run.rates).all():  # an Optax optimizer may not disclose its rate
            history.series[RATE, TRAIN] = Series(iterations, run.rates)
    for score in run.scores:
        history.add_outputs(*score)
    return history


def of_losses(losses: Any) -> History:
    """Returns the history of one loss for each iteration. Raises `DataError` unless `losses` is a list of numbers."""
    try:
        values = np.asarray(losses, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not values.size:
        raise DataError(f"Curves come from a Run, the path of a log, or a list of losses, not from {losses!r:.60}.")
    return History(series={(LOSS, TRAIN): Series(np.arange(len(values)), values)})


def of_log(path: files.StrPath) -> History:
    """Parses a training log. Raises `DataError` if it has no numbers.

    A line of outputs belongs to the last line that gave an iteration. A test's loss is the sum of its parts.
    """
    history = History()
    blocks: list[tuple[int, int, list[re.Match[str]]]] = []
    for _, line in files.read_lines(path, DataError):
        if output := _OUTPUT.search(line):
            if blocks:
                blocks[-1][2].append(output)
        elif title := _TITLE.search(line):
            history.title = title[1]
        elif step := _STEP.search(line):
            if step[2]:
                history.add(LOSS if step[2] == "loss" else RATE, TRAIN, int(step[1]), float(step[3]))
            blocks.append((int(step[1]), TRAIN if step[2] else int(step[4] or 0), []))
    for iteration, net, lines in blocks:
        outputs = defaultdict(list)
        for each in lines:
            outputs[each[1]].append(float(each[2]))
        history.losses.update(each[1] for each in lines if each[3])
        history.add_outputs(iteration, net, sum(float(each[3] or 0) for each in lines), outputs)
    if not history.series:
        raise DataError(
            f'{path}: it has no line such as "Iteration 100, loss = 0.5". Training writes its log to the standard '
            "error stream, so keep it with 2> train.log, and give the solver a display interval."
        )
    return history
