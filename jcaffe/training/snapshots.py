"""Writes snapshots safely in Caffe's formats, and restores a run from them."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np

from jcaffe.compiler import Tree
from jcaffe.errors import Error, WeightsError, located
from jcaffe.formats import files
from jcaffe.formats.blobs import decode_blob, encode_blob
from jcaffe.formats.schema import RunState, SolverParameter, SolverState
from jcaffe.formats.solver_state import read_solver_state, write_solver_state
from jcaffe.graph import Graph, Role, Slot
from jcaffe.runtime import flatten, merged
from jcaffe.training import optimizers, plateau
from jcaffe.training.solver import Solver
from jcaffe.training.step import TrainState, carries_of

log = logging.getLogger(__name__)

saving = threading.Lock()
"""The lock that is held while a snapshot is written. A thread that ends the process waits for it first."""


def save(solver: Solver, train_state: TrainState, stem: str, run_state: RunState) -> None:
    """Writes `stem.caffemodel` and then `stem.solverstate`, so that a state never names weights that are not there.

    Both names end in `.h5` if the solver's `snapshot_format` is HDF5. `run_state` is stored in the solver state. Raises
    `WeightsError` if a file cannot be written.
    """
    weights_path, state_path = paths_of(solver, stem)
    kind = "HDF5" if state_path.endswith(".h5") else "binary proto"
    params, state, history, iteration, current_step, key, on_plateau, opt_state = solver.replicas.local(train_state)
    log.info("Snapshotting to %s file %s", kind, weights_path)
    remove(Path(state_path))  # an older one would pair with the new weights
    solver.net.save_weights(weights_path, params, state)

    log.info("Snapshotting solver state to %s file %s", kind, state_path)
    stored = SolverState(iter=int(iteration), learned_net=weights_path, current_step=int(current_step))
    stored.run_state.CopyFrom(run_state)
    stored.run_state.key[:], stored.run_state.solver_type = key.tolist(), solver.type
    optimizers.save_state(opt_state, stored.run_state)
    if on_plateau is not None:
        plateau.save(on_plateau, stored)
    save_carries(stored.run_state, "train", solver.net.graph, state)
    arrays = [
        tree[slot.owner][slot.name] if slot.role is Role.LEARNED else np.zeros(slot.shape, np.float32)
        for tree in history
        for slot in _slots(solver.net.graph)
    ]
    write_solver_state(state_path, stored, arrays)


def paths_of(solver: Solver, stem: str) -> tuple[str, str]:
    """Returns the paths of a snapshot's weights and solver state."""
    ending = ".h5" if solver.settings.snapshot_format == SolverParameter.HDF5 else ""
    return f"{stem}.caffemodel{ending}", f"{stem}.solverstate{ending}"


def check_folder(prefix: str, setting: str) -> None:
    """Raises `WeightsError` unless files can be written in a prefix's folder. `setting` is where the prefix is from."""
    folder = os.path.dirname(prefix) or "."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise WeightsError(
            f'Cannot write snapshots to the folder "{folder}": {error.strerror}. Create it, or change {setting}.'
        ) from None


def restore(solver: Solver, path: files.StrPath, key: jax.Array) -> tuple[TrainState, RunState | None]:
    """Reads the solver state at `path` and its weights. Returns the `TrainState` and the `RunState`.

    If Caffe wrote the snapshot, the `RunState` is None, and `key` starts the random stream. Raises `WeightsError` if
    the snapshot cannot be read, or does not fit the solver's type or net.
    """
    stored, blobs = read_solver_state(path)
    slots = _slots(solver.net.graph)
    history: list[Tree] = [{} for _ in range(solver.histories)]
    with located(path):
        if (written := stored.run_state.solver_type) not in ("", solver.type):
            means = "jcaffe.train(optimizer=...)" if written == "Optax" else written
            raise WeightsError(
                f"it holds the history of {written}, but the solver's type is {solver.type}. Resume with "
                f"{means}, or start from its caffemodel as weights."
            )
        if len(blobs) != len(history) * len(slots):
            raise WeightsError(
                f"it holds {len(blobs)} histories, but {solver.type} on this net needs {len(history) * len(slots)}"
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
        params, state = solver.net.load_weights(weights_of(path, stored))
    run_state = stored.run_state if len(stored.run_state.key) == 2 else None
    words = key if run_state is None else np.array(run_state.key, np.uint32)
    with located(path):
        train_state = solver.train_state(params, state, history, words, stored)
    state = restore_carries(stored.run_state, "train", solver.net.graph, solver.replicas.local(train_state.state))
    return train_state._replace(state=solver.replicas.replicate(state)), run_state


def save_carries(run_state: RunState, label: str, graph: Graph, state: Tree) -> None:
    """Stores the hidden states of a net's recurrent layers in `run_state`, under `label`."""
    for path, carry in carries_of(graph, state).items():
        run_state.carries["/".join((label, *path))].MergeFromString(b"".join(encode_blob(carry)))


def restore_carries(run_state: RunState, label: str, graph: Graph, state: Tree) -> Tree:
    """Returns `state` with the recurrent layers' hidden states that `run_state` holds under `label`.

    A saved state is ignored if its first axis has another size, as it does on another number of devices. A vector
    is restored even then, because it holds a counter for each device.
    """
    kept = {}
    for path, carry in carries_of(graph, state).items():
        blob = run_state.carries.get("/".join((label, *path)))
        if blob is not None and (carry.ndim == 1 or blob.shape.dim[:1] == [len(carry)]):
            saved = decode_blob(memoryview(blob.SerializeToString())).array()
            kept[path] = np.resize(saved, carry.shape) if carry.ndim == 1 else saved
    return merged(state, kept)


def prefix_of(solver: Solver) -> str:
    """Returns the solver's `snapshot_prefix`, whose folder may lie beside the solver file."""
    folder, name = os.path.split(solver.settings.snapshot_prefix)
    return os.path.join(files.find(folder, solver.definition.folder), name)


def _slots(graph: Graph) -> list[Slot]:
    """Lists the blobs for which Caffe keeps a history: each distinct one, BatchNorm's statistics included."""
    return [slot for node in graph for slot in node.stored if slot.owned]


def weights_of(path: files.StrPath, stored: SolverState) -> str:
    """Returns the path of the weights that a solver state names.

    A file of that name beside the state is preferred, as the two may have been moved or copied together.
    """
    beside = Path(path).with_name(Path(stored.learned_net).name)
    return str(beside) if beside.exists() else stored.learned_net


def check_finite(train_state: TrainState, iteration: int) -> None:
    """Raises `Error` if a weight, state or history is not finite. A finite loss can have a gradient that is not."""
    for tree in (train_state.params, train_state.state, *train_state.history):
        for (owner, _), array in flatten(tree).items():
            if not np.isfinite(np.asarray(array)).all():
                raise Error(
                    f'After {iteration} iterations the blobs of layer "{owner}" are not finite, so they are not saved. '
                    + divergence_remedy(train_state)
                )


def divergence_remedy(train_state: TrainState) -> str:
    """Returns the advice for a run whose numbers are no longer finite."""
    if train_state.opt_state is None:
        return "Lower base_lr, set clip_gradients, or check the data."
    return "Lower the optimizer's learning rate, have it clip the gradients, or check the data."


def remove(*paths: Path) -> None:
    """Deletes those of the files that exist, or raises `WeightsError`."""
    for path in paths:
        with as_weights_error(path):
            path.unlink(missing_ok=True)


@contextmanager
def as_weights_error(path: Path) -> Iterator[None]:
    """Turns an `OSError` from writing, moving or removing `path` into a `WeightsError`."""
    try:
        yield
    except OSError as error:
        raise WeightsError(f"{path}: cannot be written, moved or removed: {error.strerror}.") from None
