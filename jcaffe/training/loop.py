"""Implements Caffe's training loop (solver.cpp), which decides when to test, step, snapshot and stop."""

import array
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jcaffe.compiler import weights
from jcaffe.data.hdf5_output import HDF5Outputs
from jcaffe.errors import DataError, Error
from jcaffe.formats.schema import RunState
from jcaffe.runtime import Inputs, Model, padded_batch
from jcaffe.training.callbacks import Callback, Progress, Score, save_scores
from jcaffe.training.evaluation import Evaluator
from jcaffe.training.feeds import DataSource
from jcaffe.training.named_snapshots import NamedSnapshots
from jcaffe.training.prefixes import Snapshots
from jcaffe.training.report import Report, log_classes
from jcaffe.training.signals import Request, Signals
from jcaffe.training.snapshots import check_finite, divergence_remedy, save_carries
from jcaffe.training.solver import Solver
from jcaffe.training.step import Guard, Metrics, TrainState
from jcaffe.training.testing import Test
from jcaffe.training.transfer import Transfer

log = logging.getLogger(__name__)

_STEPS_AHEAD = 4  # that are queued on an accelerator, so that a slow batch or log line does not leave it idle


class _PendingStep(NamedTuple):
    """A step that has been dispatched, but whose result has not been checked yet."""

    iteration: int
    first_batch: int
    batches: Sequence[Inputs]
    metrics: Metrics


@dataclass(kw_only=True)
class Loop:
    """The training loop. The host queues steps ahead of the devices, and checks each while later ones run."""

    solver: Solver
    train_state: TrainState
    data_source: DataSource
    tests: list[Test]
    snapshots: Snapshots
    named_snapshots: NamedSnapshots
    callbacks: list[Callback]
    signals: Signals
    report: Report
    writes_outputs: bool
    saved_at: int | None  # the iteration of the snapshot that was last read or written
    batches_read: int  # by each device
    tests_done: int
    scores: list[Score]  # those from before a resume too
    losses: "array.array[float]" = field(default_factory=lambda: array.array("f"))
    rates: "array.array[float]" = field(default_factory=lambda: array.array("f"))

    def __post_init__(self) -> None:
        self._settings, self._replicas = self.solver.settings, self.solver.replicas
        self._step = self.solver.compile_step(donate=True)
        self._iteration = int(self.train_state.iteration)
        self._pending: deque[_PendingStep] = deque()
        self._ahead = 1 if self._replicas.device.platform == "cpu" else _STEPS_AHEAD
        self._calls_each_step = any(type(each).on_step is not Callback.on_step for each in self.callbacks)
        self._tested_at: int | None = None
        self._is_stopped = False  # by a callback
        self._score_names = {test.index: test.score_names for test in self.tests}
        self._requests: deque[Any] = deque()  # of signals, for each recent step
        self._guard = self._replicas.replicate(Guard(np.True_, np.False_))
        self._is_worth_saving = True  # false once the weights have diverged, or while a snapshot is being written
        self._waiting = partial(self.signals.waiting, self._save_last_good_step)
        self._written = HDF5Outputs(self.solver.net.graph)
        for test in self.tests if self.writes_outputs else ():
            HDF5Outputs(test.net.graph).check()

    def run(self) -> bool:
        """Trains, and returns whether it reached `max_iter`. Before an error is raised, the last good step is saved."""
        try:
            return self._run()
        except Exception:
            try:
                self._check()  # a failure of the pending step came first, so it is the one to raise
            finally:
                self._save_last_good_step()
            raise

    def _run(self) -> bool:
        settings, data_source = self._settings, replace(self.data_source, waiting=self._waiting)
        shows_last_loss = _is_due(max(settings.max_iter, self._iteration), settings.display)
        count = max(settings.max_iter - self._iteration, 0) * settings.iter_size + shows_last_loss
        transfer = Transfer(self._replicas, partial(padded_batch, self.solver.net))
        with self._written, closing(data_source.items(self.batches_read, count, transfer)) as batches:
            stop = max([self._iterate(batches), *map(Request, map(int, self._requests))])
            if stop is Request.SNAPSHOT:
                self._snapshot()
                stop = Request.NONE
            self._check()
            self.signals.terminating |= stop is Request.TERMINATE
            if stop >= Request.SNAPSHOT_AND_STOP or (settings.snapshot_after_train and self.snapshots.prefix):
                self._snapshot()
            if self.saved_at != self._iteration:
                check_finite(self._replicas.local(self.train_state), self._iteration)
            int(self._replicas.max_over_hosts(0))  # no host leaves while the snapshot is being written
            if stop:
                log.info("Optimization stopped early.")
                return False
            last = self.train_state
            for batch in batches:  # the one that is left, if the last loss is to be shown
                state, passed = self._step.forward(self.train_state, batch)
                # In Caffe this pass adds to BatchNorm's statistics: after the snapshot, but before the last test.
                last, passed = last._replace(state=state), jax.device_get(passed)
                self.data_source.raise_failed_checks(jax.tree.map(lambda x: x[None], passed.checks), self.batches_read)
                self.report.finished(self._iteration, float(passed.loss))
        if _is_due(self._iteration, settings.test_interval):
            self._test(last, is_last=True)
        if self.signals.terminating:
            self._save_last_good_step()
        log.info("Optimization Done.")
        return True

    def _iterate(self, batches: Iterator[Inputs]) -> Request:
        """Trains until `max_iter`, a signal or the end of the data. Returns the request that stopped it, or `NONE`."""
        settings = self._settings
        if not self._notify("on_start", self.train_state):
            return Request.STOP
        while self._iteration < settings.max_iter:
            is_due = _is_due(self._iteration, settings.test_interval)
            if is_due and (self._iteration or settings.test_initialization) and not self._test(self.train_state):
                return Request.STOP if self._is_stopped else self.signals.take()
            if self.signals.stopping and not self._replicas.spans_hosts:  # the next batch may never come
                return self.signals.take()
            if len(taken := self._take(batches)) < settings.iter_size:
                self._check()
                log.warning("The data ended after %d of %d iterations.", self._iteration, settings.max_iter)
                return Request.STOP
            self._requests.append(self._replicas.max_over_hosts(self.signals.take()))
            self.train_state, metrics = self._step(self.train_state, taken, self._guard)
            self._guard = Guard(self._guard.is_on, metrics["failed"])
            jax.copy_to_host_async([metrics[name] for name in metrics.keys() - {"outputs", "faults"}])
            self._pending.append(_PendingStep(self._iteration, self.batches_read, taken, metrics))
            self._iteration += 1
            self.batches_read += settings.iter_size
            self._check(leaving=self._ahead)
            # The hosts agree on a request by a collective, whose result is read only once its step has been checked.
            is_known = len(self._requests) > self._ahead * self._replicas.spans_hosts
            request = Request(int(self._requests.popleft())) if is_known else Request.NONE
            goes_on = not self._calls_each_step or self._notify("on_step", self.train_state)
            if request is Request.SNAPSHOT or _is_due(self._iteration, settings.snapshot):
                self._snapshot()
            if request >= Request.STOP or (not goes_on and self._iteration < settings.max_iter):
                return max(request, Request.STOP)
        return Request.NONE

    def _notify(self, method: str, train_state: TrainState) -> bool:
        """Calls this method of each callback. Returns False if one of them, on any host, stops the run."""
        if not self.callbacks:
            return True
        self._check()
        stops: list[bool] = []
        progress = Progress(
            solver=self.solver,
            iteration=self._iteration,
            loss=self.losses[-1] if self.losses else None,
            scores=tuple(self.scores),
            _train_state=train_state,
            _score_names=self._score_names,
            _snapshots=self.named_snapshots,
            _run_state=self._run_state,
            _stop=partial(stops.append, True),
        )
        for callback in self.callbacks:
            getattr(callback, method)(progress)
        self._is_stopped = bool(int(self._replicas.max_over_hosts(len(stops))))
        return not self._is_stopped

    def _take(self, batches: Iterator[Inputs]) -> list[Inputs]:
        """Reads the `iter_size` batches of one iteration, and reports the wait if the devices were idle."""
        began = time.perf_counter()
        taken = list(itertools.islice(batches, self._settings.iter_size))
        if self._pending and self._pending[-1].metrics["loss"].is_ready():
            self.report.waited(time.perf_counter() - began)
        return taken

    def _check(self, leaving: int = 0) -> None:
        """Waits for the pending steps, but for so many of the last, and reports them. Raises if one has failed."""
        while len(self._pending) > leaving:
            self._report(self._pending.popleft())

    def _report(self, step: _PendingStep) -> None:
        if np.asarray(step.metrics["failed"]):
            self._pending.clear()
            self._iteration, self.batches_read = step.iteration, step.first_batch  # the guard undid it and later ones
            self._raise_failure(step)
        self.losses.append(float(step.metrics["loss"]))
        self.rates.append(float(step.metrics["lr"]))
        self.report.on_step(step.iteration, step.metrics)
        if self.writes_outputs and self._replicas.is_leader:
            self._written.write(step.metrics["outputs"])

    def _raise_failure(self, step: _PendingStep) -> NoReturn:
        """Raises the error that explains a failed step: bad data, or else divergence."""
        self.data_source.raise_failed_checks(step.metrics["faults"], step.first_batch)
        found = f"The loss is {float(step.metrics['loss'])} at iteration {step.iteration}"
        if not all(np.isfinite(part).all() for part in self._replicas.local_shards(step.batches)):
            raise DataError(f"{found}, as a value in its batch is not finite. Mend the data.")
        self._is_worth_saving = False
        raise Error(f"{found}, so training stops and nothing more is saved. {divergence_remedy(self.train_state)}")

    def _test(self, train_state: TrainState, is_last: bool = False) -> bool:
        """Runs each test net, and records its score. Returns False if a signal or a callback stops the run.

        Every host runs the tests, on its first device, so that none has to wait.
        """
        self._check()
        evaluators = []
        for test in self.tests:
            log.info("Iteration %d, Testing net (#%d)", self._iteration, test.index)
            blobs = self.solver.share(train_state, test.net, (test.params, test.state))
            model = Model(test.net, *blobs, capacity=test.capacity)
            needed = (name for metric in test.metrics for name in metric.blobs)
            evaluators.append(evaluator := Evaluator(model, self._replicas.device, self._settings.ap_version, needed))
            count = self._settings.test_iter[test.index]
            with HDF5Outputs(test.net.graph) as written:
                for values in evaluator.run(
                    replace(test.data_source, waiting=self._waiting), self.tests_done * count, count
                ):
                    if self.signals.stopping and not self._replicas.spans_hosts:
                        log.info("Test interrupted.")
                        return False
                    if self.writes_outputs and self._replicas.is_leader:
                        written.write(values)
            if evaluator.count < count:
                ended = f"The test data ended after {evaluator.count} of {count} batches. Pass a list, or arrays."
                if not self.losses:
                    raise DataError(ended)
                log.warning("%s This test has no score.", ended)  # an error would lose the training
                continue
            loss, means = evaluator.means()
            means |= {metric.name: metric.compute(evaluator.collected) for metric in test.metrics}
            self.scores.append(score := Score(self._iteration, test.index, loss, means))
            log_classes(evaluator.average_precisions() if self._settings.show_per_class_result else {})
            self.report.on_test(self._iteration, test.index, test.net, score.loss, score.outputs)
        if self.tests and not self._notify("on_test", train_state):
            return False  # its snapshot resumes with this test, which must therefore leave no trace
        if not is_last:
            self.tests_done, self._tested_at = self.tests_done + 1, self._iteration
            for test, evaluator in zip(self.tests, evaluators, strict=True):
                self._keep_state(test, evaluator)
        return True

    def _keep_state(self, test: Test, evaluator: Evaluator) -> None:
        """Keeps the state that a test has left, for the next test and for training.

        As in Caffe, a test net that takes BatchNorm's statistics from its batches adds to those of the training net.
        """
        own = self._replicas.local((self.train_state.params, self.train_state.state))
        _, trained = weights.shared(
            test.net.graph, (evaluator.model.params, evaluator.model.state), self.solver.net.graph, own
        )
        self.train_state = self.train_state._replace(state=self._replicas.replicate(trained))
        test.state = evaluator.model.state

    def _snapshot(self) -> None:
        self._check()
        if self.saved_at != self._iteration:
            self._is_worth_saving = False
            self.snapshots.write(self.train_state, self._iteration, self._run_state())
            self.saved_at, self._is_worth_saving = self._iteration, True

    def _save_last_good_step(self) -> None:
        """Saves the last good step of a run that is about to end. It only logs errors, which would hide the cause."""
        try:
            self._check()
        except Error as error:
            log.error("%s", error)
        if self.losses and self._is_worth_saving and self.saved_at != self._iteration:
            try:
                self.snapshots.write_on_failure(self.train_state, self._iteration, self._run_state())
                self.saved_at = self._iteration
            except (Error, RuntimeError) as error:  # the second, if a device has failed
                log.error("The last good step cannot be saved. %s", error)

    def _run_state(self) -> RunState:
        """Returns what a snapshot needs beyond Caffe's solver state for the run to resume exactly."""
        run_state = RunState(
            seed=self.data_source.seed,
            batches_read=self.batches_read * self._replicas.count,
            batch_sizes=self.solver.batch_sizes,
            tests_done=self.tests_done - (self._tested_at == self._iteration),  # a resumed run repeats that test
            recent_losses=self.report.recent,
        )
        save_scores([score for score in self.scores if score.iteration < self._iteration], run_state)
        for test in self.tests:
            save_carries(run_state, f"test {test.index}", test.net.graph, test.state)
        return run_state


def _is_due(iteration: int, interval: int) -> bool:
    return interval > 0 and iteration % interval == 0
