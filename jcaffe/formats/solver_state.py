"""Reads and writes a solver's state: `.solverstate` and `.solverstate.h5` files."""

import os
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from jcaffe import limits
from jcaffe.errors import WeightsError, located
from jcaffe.formats import files, hdf5, wire
from jcaffe.formats.blobs import StoredBlob, as_float32, decode_blob, encode_blob
from jcaffe.formats.schema import SolverState

_HISTORY = SolverState.HISTORY_FIELD_NUMBER
_PLATEAU = {"minimum_loss": np.float32, "iter_last_event": np.int32}
_NOT_A_STATE = "this is not a solver state, or it is truncated. To start from a caffemodel, give it as the weights."


def read_solver_state(path: files.StrPath) -> tuple[SolverState, list[StoredBlob]]:
    """Returns a solver state without its history, and the history's blobs, from a binary or an HDF5 file.

    Raises `WeightsError` if the file is unreadable, damaged or not a solver state.
    """
    try:
        state, history = _read_hdf5(path) if hdf5.is_hdf5(path, WeightsError) else _read_binary(path)
    except DecodeError:
        raise WeightsError(f"{path}: {_NOT_A_STATE}") from None
    if not (state.HasField("iter") and state.iter >= 0 and state.learned_net and isinstance(state.learned_net, str)):
        raise WeightsError(f"{path}: {_NOT_A_STATE}")
    with located(path):
        for blob in history:
            blob.array()
    return state, history


def write_solver_state(path: files.StrPath, state: SolverState, history: Sequence[ArrayLike]) -> None:
    """Writes a solver state and its history atomically, as HDF5 if `path` ends in `.h5`.

    Raises `WeightsError` if the file cannot be written, or a binary one would exceed 2 GB.
    """
    if str(path).endswith(".h5"):
        _write_hdf5(path, state, history)
    else:
        _write_binary(path, state, history)


def _read_binary(path: files.StrPath) -> tuple[SolverState, list[StoredBlob]]:
    data = memoryview(files.read_bytes(path, WeightsError))
    rest = b"".join(field.encoded for field in wire.fields(data) if field.number != _HISTORY)
    return SolverState.FromString(rest), [decode_blob(blob) for blob in wire.payloads(data, _HISTORY)]


def _write_binary(path: files.StrPath, state: SolverState, history: Sequence[ArrayLike]) -> None:
    pieces = [piece for array in history for piece in wire.delimited(_HISTORY, encode_blob(array))]
    if (size := sum(map(len, pieces)) + state.ByteSize()) > limits.PROTOBUF_BYTES:
        raise WeightsError(f"{path}: {size} bytes are more than the 2 GB it can hold. Set snapshot_format: HDF5.")
    with files.replacing(path, WeightsError) as draft, draft.open("wb") as file:
        file.writelines([state.SerializeToString(), *pieces])


def _read_hdf5(path: files.StrPath) -> tuple[SolverState, list[StoredBlob]]:
    with hdf5.reading(path, WeightsError) as datasets:
        if not datasets.keys() >= {"iter", "current_step", "learned_net"}:
            raise DecodeError
        names = [name for name in ("iter", "current_step", *_PLATEAU) if name in datasets]
        numbers = {name: hdf5.values(datasets[name]).item() for name in names}
        state = SolverState(learned_net=os.fsdecode(hdf5.values(datasets["learned_net"]).item()), **numbers)
        if "run_state" in datasets:
            state.run_state.MergeFromString(hdf5.values(datasets["run_state"]).tobytes())
        count = sum(name.startswith("history/") for name in datasets)
        arrays = [as_float32(hdf5.values(datasets[f"history/{index}"])) for index in range(count)]
    return state, [StoredBlob(array.shape, array.ravel()) for array in arrays]


def _write_hdf5(path: files.StrPath, state: SolverState, history: Sequence[ArrayLike]) -> None:
    name = os.fsencode(state.learned_net)
    with hdf5.writing(path, WeightsError) as file:
        file["iter"], file["current_step"] = np.array([[state.iter], [state.current_step]], np.int32)
        file.update({field: np.array([getattr(state, field)], kind) for field, kind in _PLATEAU.items()})
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe reads on to a zero byte
        file["run_state"] = np.frombuffer(state.run_state.SerializeToString(), np.uint8)
        group = file.create_group("history")
        for index, array in enumerate(history):
            group[str(index)] = np.asarray(array, np.float32)
