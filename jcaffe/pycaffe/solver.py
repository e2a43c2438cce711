"""Defines pycaffe's solvers, which call `net.forward` and `net.backward`, and then update, test, log and snapshot."""

import logging
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.formats.files import StrPath
from jcaffe.formats.schema import RunState, SolverParameter, SolverState
from jcaffe.formats.solver import read_solver
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.pycaffe import runtime
from jcaffe.pycaffe.net import Net
from jcaffe.pycaffe.python_layer import Finder
from jcaffe.pycaffe.storage import Deferred, constant
from jcaffe.runtime import Flat, Model, flatten
from jcaffe.training import plateau, rates, snapshots
from jcaffe.training import solver as pure
from jcaffe.training.report import Report
from jcaffe.training.rules import rule_of
from jcaffe.training.step import Metrics, PassResult, Step, TrainState

log = logging.getLogger(__name__)

# Settings that are not compiled into the update.
_HOST_SETTINGS = "display", "snapshot", "snapshot_prefix", "test_interval", "test_iter"


class _PureSolver(pure.Solver):
    """jcaffe's functional solver, which supplies the nets, the settings and the update rule."""

    needs_loss = False  # a script may write the diffs of the outputs itself


class _Update(Step):
    """The weight update of a training step, for gradients that were computed elsewhere."""

    def __init__(self, solver: pure.Solver) -> None:
        super().__init__(solver.net, solver.settings, solver.replicas, donate=False)
        self.compiled_for = _static_settings(solver.settings)
        self.apply = jax.jit(self._apply, donate_argnames=("history", "sums"))

    def _apply(self, before: TrainState, history: Any, sums: Flat, loss: Any) -> tuple[TrainState, Metrics]:
        """Reuses the memory of `history`, and that of `sums` for the new weights. Lazy blobs need the old ones."""
        passes = [PassResult(loss, {}, {})] * self._settings.iter_size
        return self.update(before._replace(history=history), sums, passes)


def _static_settings(settings: SolverParameter) -> list[Any]:
    """Returns the settings whose change needs a new program."""
    fields = ((field, value) for field, value in settings.ListFields() if field.message_type is None)
    return [(field.name, str(value)) for field, value in fields if field.name not in _HOST_SETTINGS]


class Solver:
    """A solver with pycaffe's interface, which trains `net` and tests `test_nets`.

    `source` is a solver's prototxt or a `SolverParameter`. `fields` override its settings, as for `jcaffe.Solver`.
    """

    type: ClassVar[str | None] = None  # as in Caffe, a class's own rule overrides the file's

    def __init__(self, source: pure.SolverSource, **fields: Any) -> None:
        if not logging.getLogger("jcaffe").hasHandlers():
            runtime.init_log()
        definition = read_solver(source, fields | ({"type": self.type} if self.type else {}))
        if definition.settings.random_seed >= 0:
            runtime.set_random_seed(definition.settings.random_seed)
        nets = [net for net, _ in (definition.train_net(), *definition.test_nets())]
        with runtime.on_device(runtime.chosen_device()):
            # As in Caffe, a script's solver heeds set_device, and not its own solver_mode and device_id.
            devices = list(runtime.moved(0).devices())
            self._solver = solver = _PureSolver(definition, layers=Finder.for_layers(nets), devices=devices)
            self.param, self._seed = solver.settings, runtime.new_seed()
            key = jax.random.key(self._seed)
            self.net = Net.from_model(Model(solver.net, *solver.net.init(key)))
            self.test_nets = [Net.from_model(Model(net, *net.init(key))) for net in solver.test_nets]
            for net in self.test_nets:
                net.share_with(self.net)
            for path in solver.weights_files:
                self.net.copy_from(path)

            model = self.net.to_model()
            zeros = jax.tree.map(jnp.zeros_like, model.params)
            start = solver.train_state({}, model.state, [zeros] * solver.histories, pure.stream_key_data(key))
            self._progress = runtime.moved(start)
        self._iter, self._update = 0, _Update(solver)
        self._report = Report(solver, 0, deque(maxlen=self.param.average_loss), False, None)
        self._callbacks: list[tuple[Callable[[], Any], Callable[[], Any]]] = []

    @property
    def iter(self) -> int:
        """The number of iterations so far."""
        return self._iter

    @property
    def lr(self) -> float:
        """The learning rate of the next update."""
        return float(rates.rate(self.param, self._progress.iteration, self._progress.current_step)[0])

    def add_callback(self, on_start: Callable[[], Any], on_gradients_ready: Callable[[], Any]) -> None:
        """Adds two functions that each step calls: one before its passes, and one before its update."""
        self._callbacks.append((on_start, on_gradients_ready))

    def step(self, count: int) -> None:
        """Runs `count` iterations, with any tests and snapshots that are due.

        Afterwards the blobs are those of the last batch, and each weight's diff is the update that was subtracted.
        """
        settings, engine = self.param, self.net._engine
        fetches = [*self.net.outputs, AUTOMATIC]
        self._report.recent.clear()
        for _ in range(count):
            self.net.clear_param_diffs()
            if self._is_due(settings.test_interval) and (self.iter or settings.test_initialization):
                self._test()
            for on_start, _ready in self._callbacks:
                on_start()
            losses = []
            for _pass in range(settings.iter_size):
                engine.forward(engine.whole, fetches, finishes=False)
                engine.backward(engine.whole, ())
                losses.append(engine.loss(engine.whole))
            for _start, on_gradients_ready in self._callbacks:
                on_gradients_ready()
            outputs = {name: engine.blobs[name].values.read() for name in _reported(self.net)}
            metrics = self._apply_update(np.mean(losses))
            self._report.on_step(self.iter - 1, metrics | {"loss": np.mean(losses), "outputs": outputs})
            if self._is_due(settings.snapshot):
                self.snapshot()

    def solve(self, resume_file: StrPath | None = None) -> None:
        """Trains up to `max_iter`, after restoring the solver state `resume_file` if one is given."""
        settings = self.param
        log.info("Solving %s", self.net.name)
        log.info("Learning Rate Policy: %s", rates.policy(settings))
        if resume_file is not None:
            self.restore(resume_file)
        self.step(settings.max_iter - self.iter)
        if settings.snapshot_after_train and not self._is_due(settings.snapshot):
            self.snapshot()
        if self._is_due(settings.display):
            self._report.finished(self.iter, self.net._forward(0, len(self.net.layers) - 1))
        if self._is_due(settings.test_interval):
            self._test()
        log.info("Optimization Done.")

    def apply_update(self) -> None:
        """Updates the weights from the diffs that they have now, and counts one iteration."""
        engine = self.net._engine
        self._apply_update(engine.loss(engine.whole) if rates.policy(self.param) == "plateau" else 0)

    def snapshot(self) -> None:
        """Writes the weights and the solver state. Raises `DefinitionError` if there is no `snapshot_prefix`."""
        if not (prefix := snapshots.prefix_of(self._solver)):
            raise DefinitionError(f"{self._solver.definition.origin}: a snapshot needs a snapshot_prefix.")
        run_state = RunState(seed=self._seed, batches_read=self.iter * self.param.iter_size)
        model = self.net.to_model()
        train_state = self._progress._replace(params=model.params, state=model.state)
        snapshots.save(self._solver, train_state, f"{prefix}_iter_{self.iter}", run_state)

    def restore(self, path: StrPath) -> None:
        """Restores the weights and the solver state from a snapshot. As in Caffe, the data layers do not rewind."""
        with self.net._engine.on_device():
            self._progress = runtime.moved(snapshots.restore(self._solver, path, self._progress.key)[0])
        self.net._engine.parameters.weights.update(self._progress.params, self._progress.state)
        self._iter = int(self._progress.iteration)

    def share_weights(self, net: Net) -> None:
        """Makes `net` share the weights of the training net."""
        net.share_with(self.net)

    def _apply_update(self, loss: Any) -> Metrics:
        if self._update.compiled_for != _static_settings(self.param):
            self._check_edited_settings()
            self._update, stored = _Update(self._solver), SolverState()
            if self._progress.plateau is not None:
                plateau.save(self._progress.plateau, stored)
            self._progress = self._progress._replace(plateau=plateau.restored(self.param, stored))
        blobs = self.net._engine.parameters.blobs
        with self.net._engine.on_device():
            before = self._progress._replace(params=self.net.to_model().params, state={})
            found = {path: blobs[path].gradient() for path in self._update.differentiated}
            sums = {path: constant(blobs[path].shape) if x is None else x for path, x in found.items()}
            # A diff that stays, or that two blobs share, must keep its memory.
            uses = Counter(map(id, sums.values())) + Counter(id(sums[p]) for p in sums.keys() - self._update.learning)
            sums = {path: x if uses[id(x)] == 1 else jnp.array(x) for path, x in sums.items()}
            self._progress, metrics = self._update.apply(
                before._replace(history=()), before.history, sums, np.float32(loss)
            )
        old, new = flatten(before.params), flatten(self._progress.params)
        for path in self._update.learning:
            blobs[path].values.write(new[path])
            diff = blobs[path].gradients
            diff.defer(Deferred(partial(np.subtract, old[path], new[path]), partial(np.shape, new[path])))
            if diff.storage.is_held:
                diff.storage.materialize()
        self._iter += 1
        return metrics

    def _check_edited_settings(self) -> None:
        rates.check(self.param)
        if (name := rule_of(self.param).name) != self._solver.type:
            raise DefinitionError(f"A {self._solver.type} solver cannot change to {name}. Build another solver.")

    def _test(self) -> None:
        for index, (net, count) in enumerate(zip(self.test_nets, self.param.test_iter, strict=True)):
            log.info("Iteration %d, Testing net (#%d)", self.iter, index)
            if not count:
                continue
            losses, outputs = [], []
            for _ in range(count):
                losses.append(net._forward(0, len(net.layers) - 1))
                outputs.append({name: net.blobs[name].data.copy() for name in _reported(net)})
            steady = [name for name in outputs[0] if len({each[name].shape for each in outputs}) == 1]
            means = {name: np.mean([each[name] for each in outputs], 0) for name in steady}
            self._report.on_test(self.iter, index, net._engine.net, float(np.mean(losses)), means)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0


def _reported(net: Net) -> list[str]:
    """Returns the outputs that the log shows, which leaves out the tops of inserted Split layers."""
    return [edge.name for edge in net._engine.graph.outputs if edge.name in net.blobs]


class SGDSolver(Solver):
    """A `Solver` that trains with SGD with momentum, whichever type its file names."""

    type = "SGD"


class NesterovSolver(SGDSolver):
    """A `Solver` that trains with Nesterov's accelerated gradient, whichever type its file names."""

    type = "Nesterov"


class AdaGradSolver(SGDSolver):
    """A `Solver` that trains with AdaGrad, whichever type its file names."""

    type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    """A `Solver` that trains with RMSProp, whichever type its file names."""

    type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    """A `Solver` that trains with AdaDelta, whichever type its file names."""

    type = "AdaDelta"


class AdamSolver(SGDSolver):
    """A `Solver` that trains with Adam, whichever type its file names."""

    type = "Adam"


def get_solver(source: pure.SolverSource, **fields: Any) -> Solver:
    """Returns a solver of the type that `source` names. The arguments are those of `Solver`."""
    known = SGDSolver, NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver
    classes = {str(cls.type).lower(): cls for cls in known}
    definition = read_solver(source, fields)
    return classes.get(definition.settings.type.lower(), Solver)(definition)
