"""Snapshots in Caffe's formats: writing them safely, finding them, and resuming from them."""

import glob
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np

from jcaffe.compiler.plan import Tree
from jcaffe.errors import DefinitionError, Error, WeightsError, located
from jcaffe.formats import files
from jcaffe.formats.blobs import decode_blob, encode_blob
from jcaffe.formats.schema import RunState, SolverParameter, SolverState
from jcaffe.formats.solver_state import read_solver_state, write_solver_state
from jcaffe.formats.weights import read_weights
from jcaffe.graph import Graph, Role, Slot
from jcaffe.training.solver import Solver
from jcaffe.training.step import TrainState, carried, flatten, merged

log = logging.getLogger(__name__)

_ENDING = r"_iter_(\d+)\.(caffemodel|solverstate)(\.h5)?"


def save(solver: Solver, train_state: TrainState, stem: str, run_state: RunState) -> None:
    """Writes `stem.caffemodel` and then `stem.solverstate`, so a state never names weights that are not there."""
    is_hdf5 = solver.settings.snapshot_format == SolverParameter.HDF5
    kind, ending = ("HDF5", ".h5") if is_hdf5 else ("binary proto", "")
    weights_path, state_path = f"{stem}.caffemodel{ending}", f"{stem}.solverstate{ending}"
    params, state, history, iteration, current_step, key = solver.replicas.local(train_state)
    log.info("Snapshotting to %s file %s", kind, weights_path)
    _remove(Path(state_path))  # an older one would pair with the new weights
    solver.net.save_weights(weights_path, params, state)

    log.info("Snapshotting solver state to %s file %s", kind, state_path)
    stored = SolverState(iter=int(iteration), learned_net=weights_path, current_step=int(current_step))
    stored.run_state.CopyFrom(run_state)
    stored.run_state.key[:] = key.tolist()
    keep_carries(stored.run_state, "train", solver.net.graph, state)
    arrays = [
        tree[slot.owner][slot.name] if slot.role is Role.LEARNED else np.zeros(slot.shape, np.float32)
        for tree in history
        for slot in _slots(solver.net.graph)
    ]
    write_solver_state(state_path, stored, arrays)


def restore(solver: Solver, path: files.StrPath, key: jax.Array) -> tuple[TrainState, RunState | None]:
    """The train state and, if we wrote the snapshot, the rest of the run. `key` serves if Caffe wrote it."""
    stored, blobs = read_solver_state(path)
    slots = _slots(solver.net.graph)
    history: list[Tree] = [{} for _ in range(solver.rule.histories)]
    with located(path):
        if len(blobs) != len(history) * len(slots):
            raise WeightsError(
                f"it holds {len(blobs)} histories, but {solver.rule.name} on this net needs {len(history) * len(slots)}"
                ". Resume with the solver type and net that wrote it, or start from its caffemodel as weights."
            )
        for index, blob in enumerate(blobs):
            tree, slot = history[index // len(slots)], slots[index % len(slots)]
            if not blob.fits(slot.shape):
                raise WeightsError(
                    f'its history {index} has the shape {blob.shape}, but the "{slot.name}" of layer "{slot.owner}" '
                    f"has {slot.shape}. Resume with the net that wrote it, or start from its caffemodel as weights."
                )
            if slot.role is Role.LEARNED:
                tree.setdefault(slot.owner, {})[slot.name] = blob.values.reshape(slot.shape)  # type: ignore[assignment]
        params, state = solver.net.load_weights(_weights_of(path, stored))
    run_state = stored.run_state if len(stored.run_state.key) == 2 else None
    words = key if run_state is None else np.array(run_state.key, np.uint32)
    train_state = solver.train_state(params, state, history, words, stored.iter, stored.current_step)
    state = with_carries(stored.run_state, "train", solver.net.graph, solver.replicas.local(train_state.state))
    return train_state._replace(state=solver.replicas.replicate(state)), run_state


def keep_carries(run_state: RunState, label: str, graph: Graph, state: Tree) -> None:
    for place, carry in carried(graph, state).items():
        run_state.carries["/".join((label, *place))].MergeFromString(b"".join(encode_blob(carry)))


def with_carries(run_state: RunState, label: str, graph: Graph, state: Tree) -> Tree:
    """Sequences go on where they were, unless another number of devices now runs them."""
    kept = {}
    for place, carry in carried(graph, state).items():
        blob = run_state.carries.get("/".join((label, *place)))
        if blob is not None and blob.shape.dim[:1] == [len(carry)]:
            kept[place] = decode_blob(memoryview(blob.SerializeToString())).array()
    return merged(state, kept)


def _slots(graph: Graph) -> list[Slot]:
    """Caffe keeps a history for each distinct blob, BatchNorm's too."""
    return [slot for node in graph for slot in node.stored if slot.owned]


def _weights_of(path: files.StrPath, stored: SolverState) -> str:
    """The file beside the state comes first, as the two may have been moved or copied together."""
    beside = Path(path).with_name(Path(stored.learned_net).name)
    return str(beside) if beside.exists() else stored.learned_net


class Snapshots:
    """The snapshots under one prefix. Every host may look, and only the leading one changes anything."""

    def __init__(self, solver: Solver, keep: int | None, overwrite: bool) -> None:
        self._solver, self._keep, self._overwrite = solver, keep, overwrite
        folder, self._name = os.path.split(solver.settings.snapshot_prefix)
        self._folder = files.find(folder, solver.definition.folder)
        self.prefix = os.path.join(self._folder, self._name)
        self._others: Mapping[int, list[Path]] = {}  # those of an earlier run
        self._unfinished: list[Path] = []
        if keep is not None and not (isinstance(keep, int) and keep > 0):
            raise DefinitionError(f"keep must be a whole number above 0, not {keep!r}.")

    def newest(self) -> Path | None:
        """The solver state of the latest snapshot whose two files can be read."""
        if not self.prefix:
            raise DefinitionError('snapshot="auto" needs a snapshot_prefix to look under.')
        for path in self._states():
            try:
                read_weights(_weights_of(path, read_solver_state(path)[0]))
            except WeightsError as error:
                log.warning("Passing over an incomplete snapshot: %s", error)
            else:
                return path
        return None

    def claim(self, resumed: files.StrPath | None, auto: bool) -> None:
        """Before the first step, makes sure that snapshots can be written, and that none of another run is lost."""
        settings, found = self._solver.settings, self._found()
        is_own = resumed is not None and Path(resumed).resolve() in map(Path.resolve, self._states())
        self._others = {} if is_own else found
        if auto and len(self._others) == 1:  # what a kill during the first snapshot leaves
            (self._unfinished,), self._others = found.values(), {}
        if settings.snapshot and not self.prefix:
            raise DefinitionError(f"{self._solver.definition.origin}: snapshot is set, but no snapshot_prefix.")
        if not (self.prefix and (settings.snapshot or settings.snapshot_after_train)):
            return
        if self._others and not self._overwrite:
            raise WeightsError(
                f"{self._others[max(self._others)][0]} is from an earlier run with this snapshot_prefix. To resume it, "
                'give -snapshot auto (snapshot="auto"); to delete its snapshots and start again, -overwrite '
                "(overwrite=True); or choose another snapshot_prefix."
            )
        if self._solver.replicas.leads:
            try:
                tempfile.TemporaryFile(dir=self._folder or ".").close()
            except OSError as error:
                raise WeightsError(
                    f'Cannot write snapshots to the folder "{self._folder or "."}": {error.strerror}. Create it, or '
                    "change snapshot_prefix."
                ) from None
            _remove(*Path(self._folder).glob(f".{glob.escape(self._name)}_iter_[0-9]*.part"))  # left by a kill

    def write(self, train_state: TrainState, iteration: int, run_state: RunState) -> None:
        check_finite(self._solver.replicas.local(train_state), iteration)
        if not self.prefix or (iteration in self._others and not self._overwrite):
            why = "an earlier run has one of that name" if self.prefix else "there is no snapshot_prefix"
            log.warning("No snapshot is written at iteration %d, as %s.", iteration, why)
        elif self._solver.replicas.leads:
            while self._unfinished:  # they may still be weights that someone wants
                path = self._unfinished.pop()
                log.warning("%s is no complete snapshot, and is renamed to end in .old.", path)
                with _changing(path):
                    path.replace(f"{path}.old")
            if self._overwrite:  # left in place, its later snapshots would be resumed in place of ours
                _remove(*(path for paths in self._others.values() for path in paths))
                self._others = {}
            save(self._solver, train_state, f"{self.prefix}_iter_{iteration}", run_state)
            self._prune(iteration)

    def _prune(self, latest: int) -> None:
        own = {number: paths for number, paths in self._found().items() if number not in self._others}
        complete = [number for number, paths in own.items() if number <= latest and len(paths) > 1]
        if self._keep and len(complete) >= self._keep:
            _remove(*(path for number, paths in own.items() if number < complete[self._keep - 1] for path in paths))

    def _found(self) -> dict[int, list[Path]]:
        """By iteration, the latest first. Each state comes before its weights."""
        pattern, found = re.compile(re.escape(self._name) + _ENDING), dict[int, list[Path]]()
        for path in sorted(Path(self._folder).glob("*_iter_*") if self.prefix else (), reverse=True):
            if match := pattern.fullmatch(path.name):
                found.setdefault(int(match[1]), []).append(path)
        return dict(sorted(found.items(), reverse=True))

    def _states(self) -> Iterator[Path]:
        paths = (path for paths in self._found().values() for path in paths)
        return (path for path in paths if path.name.endswith((".solverstate", ".solverstate.h5")))


def check_finite(train_state: TrainState, iteration: int) -> None:
    """A finite loss can still have a gradient that is not."""
    for tree in (train_state.params, train_state.state, *train_state.history):
        for (owner, _), array in flatten(tree).items():
            if not np.isfinite(np.asarray(array)).all():
                raise Error(
                    f'After {iteration} iterations the blobs of layer "{owner}" are not finite, so they are not saved. '
                    "Lower base_lr, set clip_gradients, or check the data."
                )


def _remove(*paths: Path) -> None:
    for path in paths:
        with _changing(path):
            path.unlink(missing_ok=True)


@contextmanager
def _changing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WeightsError(f"{path}: cannot be moved or removed: {error.strerror}.") from None
