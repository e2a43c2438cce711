"""Reads nets as `cv2.dnn` does, and puts that back into it."""

import functools
import importlib
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jcaffe.compiler import weights as compiler_weights
from jcaffe.compiler.model import Model
from jcaffe.compiler.net import compile
from jcaffe.dnn.layers import AS_IN_OPENCV
from jcaffe.dnn.net import Net
from jcaffe.errors import DefinitionError, Error, WeightsError
from jcaffe.formats import files
from jcaffe.formats.definition import parse_net, read_definition
from jcaffe.formats.meanings import told_apart
from jcaffe.formats.weights import read_weights

_Buffer = bytes | bytearray | memoryview | np.ndarray


def readNetFromCaffe(
    prototxt: Any = None, caffeModel: Any = None, *, bufferProto: Any = None, bufferModel: Any = None
) -> Net:
    """From two paths, or two buffers. Layers that the weights lack must be given their `blobs` before they run."""
    definition = bufferProto if prototxt is None else prototxt
    weights = bufferModel if caffeModel is None else caffeModel
    if not _is_path(definition):
        definition = parse_net(files.decode(_bytes(definition, "prototxt", DefinitionError)))
    if weights is None or _is_path(weights):
        return _read(definition, weights)
    data = _bytes(weights, "caffemodel", WeightsError)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "buffer.caffemodel")
        path.write_bytes(data)
        return _read(definition, path if data else None)


def readNet(*arguments: Any, **named: Any) -> Any:
    """`readNet(model, config, framework)` or `readNet(framework, bufferModel, bufferConfig)`.

    The models of other frameworks go to OpenCV.
    """
    if found := _caffe_sources(arguments, named):
        return readNetFromCaffe(*found)
    return opencv_dnn("Reading a model that is not Caffe's").readNet(*arguments, **named)


def install() -> None:
    """Makes `cv2.dnn.readNetFromCaffe` ours, and `cv2.dnn.readNet` ours for Caffe's files. Nothing else changes."""
    module = opencv_dnn("Putting Caffe's models back into cv2.dnn")
    if getattr(module, "readNetFromCaffe", None) is readNetFromCaffe:
        return
    theirs = module.readNet

    @functools.wraps(theirs)
    def read_any(*arguments: Any, **named: Any) -> Any:
        return (readNet if _caffe_sources(arguments, named) else theirs)(*arguments, **named)

    module.readNet, module.readNetFromCaffe = read_any, readNetFromCaffe


def opencv_dnn(purpose: str) -> Any:
    try:
        return importlib.import_module("cv2").dnn
    except ImportError as error:
        raise Error(f"{purpose} needs OpenCV, which cannot be imported: {error}.") from None


def _read(definition: Any, weights: files.StrPath | None) -> Net:
    definition, stored = read_definition(definition), read_weights(weights) if weights else {}
    net = compile(told_apart(definition, weights, lambda _: stored) if weights else definition, layers=AS_IN_OPENCV)
    graph = net.graph
    layers = [node for node in graph if node.stored]
    if weights and layers and not any(node.name in stored for node in layers):
        net.load_weights(weights)  # which says what the file has instead
    found = compiler_weights.matched(graph, stored, weights or "")
    missing = {(slot.owner, slot.name) for node in layers for slot in node.stored} - found.keys()
    return Net(Model(net, *compiler_weights.fill(graph, None, found)), missing)


def _caffe_sources(arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, Any] | None:
    """The prototxt and the weights, if these arguments of `readNet` are for Caffe."""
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
