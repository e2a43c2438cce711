"""Reads and writes weights files: `.caffemodel` and HDF5."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from jcaffe import limits
from jcaffe.errors import DefinitionError, WeightsError, advice, quoted
from jcaffe.formats import files, hdf5, wire
from jcaffe.formats.blobs import StoredBlob, as_float32, decode_blob, encode_blob
from jcaffe.formats.numbers import has_standard_numbers
from jcaffe.formats.schema import LayerParameter, NetParameter, V0LayerParameter, V1LayerParameter
from jcaffe.formats.solver_state import read_solver_state

log = logging.getLogger(__name__)

Weights = dict[str, dict[int, StoredBlob]]
"""Blobs by layer and index, in file order. HDF5 leaves out the index of a blob that another layer owns."""

Reader = Callable[[files.StrPath], Weights]
"""`read_weights`, or `functools.cache` of it, so that several steps read a file once."""


class Repeated(dict[int, StoredBlob]):
    """The blobs of the last of several layers that have one name in a caffemodel. `copies` holds those of each.

    `in_order` says that they go to a net's layers of that name in turn, as in a file of jcaffe's. Caffe loads them all
    into the first such layer, so nobody can tell which weights a net of Caffe's was meant to run with.
    """

    def __init__(self, copies: Sequence[dict[int, StoredBlob]], in_order: bool) -> None:
        super().__init__(copies[-1])
        self.copies, self.in_order = copies, in_order

    def are_equal(self) -> bool:
        """Tells whether all the layers of this name have the same values."""
        values = ([blob.values.tobytes() for blob in copy.values()] for copy in self.copies)
        first = next(values)
        return all(other == first for other in values)


WRITER = "jcaffe"
_CAFFES_GROUP, _ESCAPED_GROUP = "data", "escaped data"  # the top of an HDF5 file

# Only a layer's name and blobs are read. Every fork agrees on their field numbers; the numbers of settings clash.
_Form = type[LayerParameter] | type[V1LayerParameter] | type[V0LayerParameter]
_FORMS: dict[int, _Form] = {
    NetParameter.LAYER_FIELD_NUMBER: LayerParameter,
    NetParameter.LAYERS_FIELD_NUMBER: V1LayerParameter,
}


def read_weights(path: files.StrPath) -> Weights:
    """Returns the blobs of each layer that has any, from an HDF5 file or a caffemodel of any version.

    Raises `WeightsError` if the file is unreadable, damaged or not a weights file.
    """
    try:
        weights = _read_hdf5(path) if hdf5.is_hdf5(path, WeightsError) else _read_caffemodel(path)
    except WeightsError:
        _refuse_solver_state(path)
        raise
    if not any(weights.values()):  # a solver state's learned_net may parse as a layer
        _refuse_solver_state(path)
    return {name: blobs for name, blobs in weights.items() if blobs}


def _refuse_solver_state(path: files.StrPath) -> None:
    try:
        state, _ = read_solver_state(path)
    except WeightsError:
        return
    resume = advice(
        python=" To resume it, pass it to train as snapshot=.",
        command=" To resume it, give it to jcaffe train as -snapshot.",
        pycaffe=" To resume it, pass it to solver.restore.",
    )
    raise WeightsError(
        f"{path}: this is a solver state, not weights. Its weights are in {state.learned_net}.{resume}"
    ) from None


def write_weights(
    path: files.StrPath,
    net: NetParameter,
    blobs: Sequence[Sequence[ArrayLike]],
    owned: Mapping[str, Mapping[int, ArrayLike]],
) -> None:
    """Writes a weights file atomically. Raises `WeightsError` if it cannot be written.

    A caffemodel holds `blobs[i]` for each `net.layer[i]`. If `path` ends in `.h5` or `.hdf5`, the file is HDF5 and
    holds only `owned`: by layer name and index, the blobs that are not shared from another layer.
    """
    if str(path).endswith((".h5", ".hdf5")):
        _write_hdf5(path, owned)
    else:
        _write_caffemodel(path, net, blobs)


def strip_blobs(data: bytes) -> NetParameter:
    """Returns the net that the contents of a `.caffemodel` describe, without its arrays.

    Raises `DecodeError` if they describe no net, and `DefinitionError` if its names or field numbers cannot be trusted.
    """
    pieces: list[wire.Piece] = []
    for field in wire.fields(memoryview(data)):
        if field.number in _FORMS and field.payload is not None:
            pieces += wire.delimited(field.number, _without_blobs(field.payload, _FORMS[field.number]))
        else:
            pieces.append(field.encoded)
    net = NetParameter.FromString(b"".join(pieces))
    size = net.ByteSize()
    if not all(isinstance(each, str) for each in _strings(net)):
        raise DefinitionError("it has a name that is not UTF-8 text. It is damaged, or else give its prototxt too.")
    net.DiscardUnknownFields()
    is_ours = net.written_by == WRITER
    if net.ByteSize() != size or not (is_ours or has_standard_numbers(net)):
        raise DefinitionError(
            "it has settings that Caffe's forks number differently, so only its weights can be trusted. "
            "Give its prototxt too."
        )
    # The file holds one state of the net, with the phase of that run stamped on every layer.
    usual = Counter(spec.phase for spec in net.layer if spec.HasField("phase")).most_common(1)
    for spec in net.layer:
        if usual and spec.phase == usual[0][0]:
            spec.ClearField("phase")
    for layer in (*net.layer, *net.layers):
        layer.ClearField("include")
        layer.ClearField("exclude")
    net.ClearField("written_by")
    return net


def _strings(message: Any) -> Iterator[str | bytes]:
    """Yields every string in a message, at any depth. Protobuf gives bytes for one that is not UTF-8."""
    for field, value in message.ListFields():
        values = value if hasattr(value, "extend") else [value]
        if field.type == field.TYPE_STRING:
            yield from values
        for block in values if field.message_type else ():
            yield from _strings(block)


def _without_blobs(layer: memoryview, form: _Form) -> Iterator[wire.Piece]:
    for field in wire.fields(layer):
        if form is V1LayerParameter and field.number == form.LAYER_FIELD_NUMBER and field.payload is not None:
            yield from wire.delimited(field.number, _without_blobs(field.payload, V0LayerParameter))
        elif field.number != form.BLOBS_FIELD_NUMBER:
            yield field.encoded


def _read_caffemodel(path: files.StrPath) -> Weights:
    data = files.read_bytes(path, WeightsError)
    is_text = files.decode(data[:256]).translate(dict.fromkeys(b"\t\n\r")).isprintable()
    layers, is_ours = [], False
    try:
        for field in wire.fields(memoryview(data)):
            if field.number in _FORMS and field.payload is not None:
                layers.append(_read_layer(field.payload, _FORMS[field.number]))
            is_ours |= field.number == NetParameter.WRITTEN_BY_FIELD_NUMBER and field.payload == WRITER.encode()
    except DecodeError as error:
        if not is_text and isinstance(error, wire.TruncatedError):
            raise WeightsError(f"{path}: the file is truncated after {len(data)} bytes. Download it again.") from None
        if not is_text:
            raise WeightsError(f"{path}: this is not a caffemodel, or it is damaged.") from None
        layers = []
    if not layers:
        what = "text, such as a prototxt" if is_text else "no layers. It may be a mean file"
        raise WeightsError(f"{path}: this is not a caffemodel: it holds {what}.")
    found: dict[str, list[dict[int, StoredBlob]]] = {}
    for name, blobs in layers:
        if blobs:
            found[name] = [*found.pop(name, ()), dict(enumerate(blobs))]  # the last copy's place in the file counts
    return {name: Repeated(copies, is_ours) if copies[1:] else copies[0] for name, copies in found.items()}


def _read_layer(layer: memoryview, form: _Form) -> tuple[str, list[StoredBlob]]:
    if form is V1LayerParameter and (nested := wire.payloads(layer, form.LAYER_FIELD_NUMBER)):
        return _read_layer(nested[-1], V0LayerParameter)
    name = files.decode(b"".join(wire.payloads(layer, form.NAME_FIELD_NUMBER)[-1:]))
    return name, [decode_blob(blob) for blob in wire.payloads(layer, form.BLOBS_FIELD_NUMBER)]


def _write_caffemodel(path: files.StrPath, net: NetParameter, blobs: Sequence[Sequence[ArrayLike]]) -> None:
    header = NetParameter(name=net.name, force_backward=net.force_backward or None, written_by=WRITER)
    pieces: list[wire.Piece] = [header.SerializeToString()]
    for spec, arrays in zip(net.layer, blobs, strict=True):
        layer: list[wire.Piece] = [spec.SerializeToString()]
        for array in arrays:
            layer += wire.delimited(LayerParameter.BLOBS_FIELD_NUMBER, encode_blob(array))
        pieces += wire.delimited(NetParameter.LAYER_FIELD_NUMBER, layer)
    if (size := sum(map(len, pieces))) > limits.PROTOBUF_BYTES:
        raise WeightsError(f"{path}: {size} bytes are more than the 2 GB a caffemodel holds. End the name in .h5.")
    with files.replacing(path, WeightsError) as draft, draft.open("wb") as file:
        file.writelines(pieces)


def _read_hdf5(path: files.StrPath) -> Weights:
    weights: Weights = {}
    with hdf5.reading(path, WeightsError) as datasets:
        for key, dataset in datasets.items():
            top, _, rest = key.partition("/")
            group, _, index = rest.rpartition("/")
            if top in (_CAFFES_GROUP, _ESCAPED_GROUP) and index.isdecimal():
                name = group if top == _CAFFES_GROUP else unquote(group[1:])
                values = as_float32(hdf5.values(dataset))
                weights.setdefault(name, {})[int(index)] = StoredBlob(values.shape, values.ravel())
        if datasets and not weights:
            raise WeightsError(f"{path}: this HDF5 file holds {quoted(datasets)}, not weights as data/<layer>/<index>.")
    return weights


def _write_hdf5(path: files.StrPath, layers: Mapping[str, Mapping[int, ArrayLike]]) -> None:
    """Writes weights as HDF5, under `data/<layer>/<index>`.

    If a layer's name must be escaped, the top group gets another name. Caffe refuses a file with no `data`, whereas it
    would silently skip the escaped layer and run on its fillers.
    """
    unnameable = [name for name in layers if "/" in name or name in ("", ".")]
    if unnameable:
        message = "%s: HDF5 cannot name the layers %s, so only jcaffe can read this file. Give Caffe a .caffemodel."
        log.warning(message, path, quoted(unnameable))
    with hdf5.writing(path, WeightsError) as file:
        top = file.create_group(_ESCAPED_GROUP if unnameable else _CAFFES_GROUP)
        for name, blobs in layers.items():
            group = top.create_group(f"_{quote(name, safe='')}" if unnameable else name)
            for index, blob in blobs.items():
                group[str(index)] = np.asarray(blob, np.float32)
