"""Snapshots in Caffe's formats: writing them safely, finding them, and resuming from them."""

import glob
import itertools
import logging
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jcaffe.compiler.plan import Tree
from jcaffe.errors import DefinitionError, Error, WeightsError, located, quoted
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

saving = threading.Lock()
"""Held while a snapshot is written. Whoever ends the process waits for it."""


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
    stored.run_state.key[:], stored.run_state.solver_type = key.tolist(), solver.rule.name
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
        if (written := stored.run_state.solver_type) not in ("", solver.rule.name):
            raise WeightsError(
                f"it holds the history of {written}, but the solver's type is {solver.rule.name}. Resume with "
                f"{written}, or start from its caffemodel as weights."
            )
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


def prefix_of(solver: Solver) -> str:
    """Returns the solver's `snapshot_prefix`, whose folder may lie beside the solver file."""
    folder, name = os.path.split(solver.settings.snapshot_prefix)
    return os.path.join(files.find(folder, solver.definition.folder), name)


def _slots(graph: Graph) -> list[Slot]:
    """Caffe keeps a history for each distinct blob, BatchNorm's too."""
    return [slot for node in graph for slot in node.stored if slot.owned]


def _weights_of(path: files.StrPath, stored: SolverState) -> str:
    """The file beside the state comes first, as the two may have been moved or copied together."""
    beside = Path(path).with_name(Path(stored.learned_net).name)
    return str(beside) if beside.exists() else stored.learned_net


class _File(NamedTuple):
    """One of a snapshot's two. They sort by iteration, the weights before the state."""

    iteration: int
    is_state: bool
    path: Path


class Snapshots:
    """The snapshots under one prefix. Every host may look, and only the leading one changes anything.

    `claim` divides the files that are there into the run's own, which `keep` prunes, and stale ones, which the first
    `write` clears away. No other file is touched: if another run's are in the way, this one takes another prefix.
    """

    def __init__(self, solver: Solver, keep: int | None, overwrite: bool) -> None:
        if keep is not None and not (isinstance(keep, int | np.integer) and keep > 0):
            raise DefinitionError(f"keep must be a whole number above 0, not {keep!r}.")
        self._solver, self._keep, self._overwrite = solver, keep, overwrite
        folder, name = os.path.split(solver.settings.snapshot_prefix)
        self.prefix = os.path.join(files.find(folder, solver.definition.folder), name)
        self._own: list[_File] = []
        self._stale: list[_File] = []
        self._drafts: list[Path] = []  # left by a kill

    def newest(self) -> Path | None:
        """The solver state of the latest snapshot whose two files can be read."""
        if not self.prefix:
            raise DefinitionError('snapshot="auto" needs a snapshot_prefix to look under.')
        for path in (file.path for file in self._found() if file.is_state):
            try:
                read_weights(_weights_of(path, read_solver_state(path)[0]))
            except WeightsError as error:
                log.warning("Passing over an incomplete snapshot: %s", error)
            else:
                return path
        return None

    def claim(self, resumed: files.StrPath | None, auto: bool, weights: Iterable[files.StrPath]) -> None:
        """Before the first step, makes sure that snapshots can be written, and that nothing is lost by them."""
        settings = self._solver.settings
        if not self.prefix:
            if settings.snapshot:
                raise DefinitionError(f"{self._solver.definition.origin}: snapshot is set, but no snapshot_prefix.")
            return
        found = self._found()
        if start := _among(found, [resumed] if resumed else []):
            self._own = [file for file in found if file.iteration <= start.iteration]
        if start or settings.snapshot or settings.snapshot_after_train or self._overwrite:
            self._stale = [file for file in found if file not in self._own]
        if taken := _among(self._own + self._stale, weights):
            raise WeightsError(
                f"{taken.path}: these weights are named like a snapshot of this run, which could move or delete them. "
                "Give them another name, or choose another snapshot_prefix."
            )
        is_unfinished = auto and len({file.iteration for file in found}) == 1  # a kill during the first snapshot
        if self._stale and not (start or is_unfinished or self._overwrite):
            raise WeightsError(
                f"{found[0].path} is from an earlier run with this snapshot_prefix. To resume it, give -snapshot auto "
                '(snapshot="auto"); to delete its snapshots and start again, -overwrite (overwrite=True); or choose '
                "another snapshot_prefix."
            )
        if self._solver.replicas.leads:
            folder, name = os.path.split(self.prefix)
            try:
                tempfile.TemporaryFile(dir=folder or ".").close()
            except OSError as error:
                raise WeightsError(
                    f'Cannot write snapshots to the folder "{folder or "."}": {error.strerror}. Create it, or change '
                    "snapshot_prefix."
                ) from None
            self._drafts = list(Path(folder).glob(f".{glob.escape(name)}_iter_[0-9]*.part"))

    def write(self, train_state: TrainState, iteration: int, run_state: RunState) -> None:
        check_finite(self._solver.replicas.local(train_state), iteration)
        if not self.prefix:
            log.warning("No snapshot is written at iteration %d, as there is no snapshot_prefix.", iteration)
        elif self._solver.replicas.leads:
            set_aside = self._clear()
            asked, others = self.prefix, _numbered(self.prefix)
            while not (mark := self._reserve(iteration)):
                self.prefix, self._own = next(other for other in others if other != asked), []
            if self.prefix != asked:
                log.warning("Another run has snapshots under %s, so this one's now go under %s.", asked, self.prefix)
            try:
                with saving:
                    save(self._solver, train_state, f"{self.prefix}_iter_{iteration}", run_state)
            finally:
                _remove(mark)
            if set_aside and self._overwrite:
                shutil.rmtree(set_aside, ignore_errors=True)
            self._own = [file for file in self._found() if file.iteration == iteration] + self._own
            if self._keep:
                self._prune()

    def _clear(self) -> Path | None:
        """Left in place, stale snapshots would be resumed in place of ours. Moved to a folder, they still can be."""
        folder = None
        if paths := [file.path for file in self._stale if file.path.exists()]:
            folder = next(Path(name) for name in _numbered(f"{self.prefix}.old") if not os.path.lexists(name))
            if self._overwrite:
                log.info("Moving %s to %s, until a new snapshot is whole.", quoted(paths), folder)
            else:
                log.warning("Moving %s to %s, as this run does not go on from there.", quoted(paths), folder)
            for path in paths:
                with _changing(path):
                    folder.mkdir(exist_ok=True)
                    path.rename(folder / path.name)
        _remove(*self._drafts)
        self._stale, self._drafts = [], []
        return folder

    def _reserve(self, iteration: int) -> Path | None:
        """Unless another run is in the way, makes a hidden file that keeps off any that gets here at the same time."""
        folder, name = os.path.split(self.prefix)
        mark = Path(folder, f".{name}_iter_{iteration}.part")
        with _changing(mark):
            try:
                mark.touch(exist_ok=False)
            except FileExistsError:
                return None
        own = set(self._own)
        if any(file.iteration == iteration or (file.is_state and file not in own) for file in self._found()):
            _remove(mark)
            return None
        return mark

    def _prune(self) -> None:
        """Weights with no state are no snapshot: they are neither counted nor removed."""
        paths = {file.path for file in self._own if file.path.exists()}
        states = [file.path for file in self._own if file.is_state]
        pairs = [(path, path.with_name("caffemodel".join(path.name.rsplit("solverstate", 1)))) for path in states]
        for pair in [pair for pair in pairs if paths.issuperset(pair)][self._keep :]:
            log.info("Removing %s and %s, to keep the newest %d.", *pair, self._keep)
            _remove(*pair)
        self._own = [file for file in self._own if file.path in paths]

    def _found(self) -> list[_File]:
        """The latest first."""
        folder, name = os.path.split(self.prefix)
        matches = {path: re.fullmatch(re.escape(name) + _ENDING, path.name) for path in Path(folder).glob("*_iter_*")}
        found = (_File(int(match[1]), match[2] == "solverstate", path) for path, match in matches.items() if match)
        return sorted(found, reverse=True)


def _among(found: Iterable[_File], paths: Iterable[files.StrPath]) -> _File | None:
    resolved = {Path(path).resolve() for path in paths}
    return next((file for file in found if file.path.resolve() in resolved), None)


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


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
        raise WeightsError(f"{path}: cannot be written, moved or removed: {error.strerror}.") from None
