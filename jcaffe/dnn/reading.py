"""Reads nets as `cv2.dnn` does."""

import importlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jcaffe.dnn.engine import Engine
from jcaffe.dnn.net import Net
from jcaffe.errors import DefinitionError, Error, WeightsError, quoted
from jcaffe.formats import files, text
from jcaffe.formats.definition import Definition, parse_net, read_definition
from jcaffe.formats.dialects import disambiguate
from jcaffe.formats.weights import read_weights

_Buffer = bytes | bytearray | memoryview | np.ndarray


def readNetFromCaffe(
    prototxt: Any = None, caffeModel: Any = None, *, bufferProto: Any = None, bufferModel: Any = None
) -> Net:
    """Reads a net from a prototxt and optional weights, given as paths or as buffers of bytes.

    Layers that the weights lack must be given their `blobs` before they run.

    Raises:
        DefinitionError: the prototxt cannot be read.
        WeightsError: the weights cannot be read, or match no layer.
    """
    definition = bufferProto if prototxt is None else prototxt
    weights = bufferModel if caffeModel is None else caffeModel
    definition = _definition(definition)
    if weights is None or _is_path(weights):
        return _read(definition, weights)
    data = _bytes(weights, "caffemodel", WeightsError)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "buffer.caffemodel")
        path.write_bytes(data)
        return _read(definition, path if data else None)


def readNet(*arguments: Any, **named: Any) -> Any:
    """Reads a net, called as `readNet(model, config, framework)` or `readNet(framework, bufferModel, bufferConfig)`.

    The models of other frameworks go to OpenCV.
    """
    if found := caffe_sources(arguments, named):
        return readNetFromCaffe(*found)
    return opencv_dnn("Reading a model that is not Caffe's").readNet(*arguments, **named)


def opencv_dnn(purpose: str) -> Any:
    """Returns OpenCV's own `dnn` module. If that cannot be imported, raises an `Error` that names the `purpose`."""
    try:
        return importlib.import_module("cv2").dnn
    except ImportError as error:
        raise Error(f"{purpose} needs OpenCV, which cannot be imported: {error}.") from None


def _definition(source: Any) -> Definition:
    """Reads a path or a buffer. OpenCV takes `group_by_classes` for a number, so `1` is true and `true` is not."""
    data = None if _is_path(source) else _bytes(source, "prototxt", DefinitionError)
    definition = read_definition(source if data is None else parse_net(files.decode(data)))
    net = definition.net
    params = [spec.detection_output_param for spec in net.layer]
    if not (grouping := [param for param in params if param.HasField("group_by_classes")]):
        return definition
    entries = text.entries(files.decode(data or files.read_bytes(source, DefinitionError)))
    for name in ("layer", "detection_output_param"):
        entries = [inner for each in entries if each.name == name for block in each.blocks for inner in block.entries]
    for param, entry in zip(grouping, (each for each in entries if each.name == "group_by_classes"), strict=False):
        param.group_by_classes = entry.values == ["1"]
    return replace(definition, serialized=net.SerializeToString(deterministic=True))


def _read(definition: Definition, weights: files.StrPath | None) -> Net:
    stored = read_weights(weights) if weights else {}
    engine = Engine(
        disambiguate(definition, weights, lambda _: stored) if weights else definition, stored, str(weights)
    )
    if stored and stored.keys().isdisjoint(entry.spec.name for entry in engine.outline.layers.values()):
        raise WeightsError(
            f"{weights} has weights for {quoted(stored)}, but the net's layers are {quoted(engine.outline.layers)}. "
            "Layers match by name, so these may be another net's weights."
        )
    return Net(engine)


def caffe_sources(arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any] | None:
    """Returns the prototxt and the weights among these arguments of `readNet`, or None if they are not for Caffe."""
    given = dict(zip(("framework", "bufferModel", "bufferConfig"), arguments, strict=False)) | named
    if isinstance(given.get("bufferModel"), _Buffer):
        is_caffe = str(given.get("framework")).lower() == "caffe"
        return (given.get("bufferConfig"), given["bufferModel"]) if is_caffe else None
    given = dict(zip(("model", "config", "framework"), arguments, strict=False)) | named
    model, config = given.get("model") or "", given.get("config") or ""
    suffixes = [os.path.splitext(path)[1] for path in (model, config)]
    if str(given.get("framework")).lower() != "caffe" and not {".caffemodel", ".prototxt"} & {*suffixes}:
        return None
    is_swapped = suffixes[0] == ".prototxt" or suffixes[1] == ".caffemodel"
    return (model, config) if is_swapped else (config or model, model)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _bytes(buffer: Any, what: str, kind: type[Error]) -> bytes:
    if not isinstance(buffer, _Buffer):
        raise kind(f"The {what} must be a path or a buffer of bytes, not a {type(buffer).__name__}.")
    return bytes(buffer)
