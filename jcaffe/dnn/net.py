"""Defines `cv2.dnn.Net`. As in OpenCV, names are those of layers, and layers are numbered from 1."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from jcaffe.compiler import as_blob
from jcaffe.dnn.blobs import as_matrix, normalised
from jcaffe.dnn.costs import flops
from jcaffe.dnn.engine import Engine, tops_of
from jcaffe.dnn.outline import INPUT, Entry
from jcaffe.errors import DataError, DefinitionError, Error, quoted
from jcaffe.forking import check_not_forked
from jcaffe.formats import files
from jcaffe.formats.definition import Definition
from jcaffe.graph import Edge, Graph

_ONE, _ZERO = 1.0, 0.0
_INPUT_TYPE = "__NetInputLayer__"
_BACKENDS, _TARGETS = range(9), range(11)


def _unsupported(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **named: Any) -> NoReturn:
        raise Error(f"Not supported: {name}. {reason}")

    return refuse


class Net:
    """A net with OpenCV's interface, as `readNetFromCaffe` returns it."""

    def __init__(self, engine: Engine | None = None) -> None:
        self._engine = engine or Engine(Definition(b"", "<net>"), {}, "")
        self._outline = self._engine.outline
        self._input_names = {name: name for name in self._outline.inputs}  # the definition's, by the caller's
        self._inputs: dict[str, np.ndarray] = {}
        self._nanoseconds = 0

    def empty(self) -> bool:
        """Tells whether the net has no layers."""
        return not self._outline.layers

    def setInput(self, blob: Any, name: str = "", scalefactor: float = _ONE, mean: Any = _ZERO) -> None:
        """Sets the input with this name, or the first, to `(blob - mean) * scalefactor`."""
        name, array = self._input(name), np.array(as_blob(blob, "The input"), np.float32, order="C")
        is_as_given = scalefactor is _ONE and mean is _ZERO
        self._inputs[name] = array if is_as_given else normalised(array, mean, scalefactor)

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        """Renames the inputs, in order."""
        if len(set(inputBlobNames)) != len(self._input_names) or isinstance(inputBlobNames, str):
            raise DataError(f"setInputsNames needs a list with one name for each of {quoted(self._input_names)}.")
        self._input_names = dict(zip(inputBlobNames, self._outline.inputs, strict=False))

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """Declares an input's shape, to which a `Model` resizes its frames."""
        self._outline.inputs[self._input(inputName)] = tuple(map(int, shape))

    def forward(self, first: Any = None, second: Any = None, /, **named: Any) -> Any:
        """Runs the net, in any of OpenCV's three forms.

        `forward(outputName)` gives the first top of that layer, or of the last. `forward(outBlobNames)` gives a tuple
        with the first top of each, and `forward(outputBlobs, outputName)` a tuple of all the tops of one.
        """
        if unknown := named.keys() - {"outputName", "outBlobNames", "outputBlobs"}:
            raise DataError(f"forward has no argument {quoted(unknown)}.")
        names = named.get("outBlobNames", first)
        is_list = isinstance(names, list | tuple) or (isinstance(names, np.ndarray) and names.dtype.kind in "UO")
        if is_list and len(names) and all(isinstance(name, str) for name in names):
            return tuple(tops[0] for tops in self._run(names))
        name = names if isinstance(names, str) else named.get("outputName", second)
        if not (names is None or isinstance(names, str) or (is_list and (name or not len(names)))):
            raise DataError(
                f"forward takes a layer's name or a list of names, not this {type(names).__name__}. Give the input to "
                "setInput."
            )
        every_top = is_list or isinstance(second, str) or "outputBlobs" in named
        (tops,) = self._run([name or next(reversed(self._outline.layers), 0)], every_top)
        return tuple(tops) if every_top else tops[0]

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[np.ndarray, ...], ...]:
        """Runs the net, and returns all the tops of each of these layers."""
        return tuple(map(tuple, self._run(outBlobNames, every_top=True)))

    def registerOutput(self, outputName: str, layerId: int, outputPort: int) -> int:
        """Gives one top of a layer a name that `forward` takes, and returns its id."""
        self._outline.add_output(outputName, layerId, outputPort)
        return self.getLayerId(outputName)

    def getLayerNames(self) -> tuple[str, ...]:
        """Returns the layers' names, in the order of their ids, without layer 0."""
        return tuple(self._outline.layers)

    def getLayerId(self, layer: str) -> int:
        """Returns the id of the layer with this name, or -1 if there is none."""
        return self._outline.number(layer)

    def getLayer(self, layerId: int | str | None = None, *, layerName: str = "") -> "Layer":
        """Returns the layer with this id or name. Raises `DefinitionError` if there is none."""
        layer = layerName if layerId is None else layerId
        return Layer(self, None if layer in (0, INPUT) else self._outline.find(layer))

    def getLayerTypes(self) -> tuple[str, ...]:
        """Returns the layer types that the net uses, sorted."""
        return tuple(sorted(set(self._types())))

    def getLayersCount(self, layerType: str) -> int:
        """Returns the number of layers of this type."""
        return self._types().count(layerType)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """Returns the names of the layers whose tops no other layer reads."""
        return tuple(name for name, entry in self._outline.layers.items() if not entry.is_read)

    def getUnconnectedOutLayers(self) -> np.ndarray:
        """Returns the ids of the layers whose tops no other layer reads."""
        return np.array([self.getLayerId(name) for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getParam(self, layer: int | str | None = None, numParam: int = 0, *, layerName: str = "") -> np.ndarray:
        """Returns a copy of a layer's blob number `numParam`."""
        return self.getLayer(layer, layerName=layerName)._blobs_with(numParam)[numParam]

    def setParam(
        self, layer: int | str | None = None, numParam: int = 0, blob: Any = None, *, layerName: str = ""
    ) -> None:
        """Replaces a layer's blob number `numParam`. Raises `WeightsError` if the shape does not fit."""
        found = self.getLayer(layer, layerName=layerName)
        blobs = found._blobs_with(numParam)
        blobs[numParam] = blob
        found.blobs = blobs

    def getLayersShapes(self, *shapes: Any, **named: Any) -> tuple[np.ndarray, tuple[Any, ...], tuple[Any, ...]]:
        """Returns the layers' ids, their bottoms' shapes and their tops' shapes, given the inputs' shapes."""
        numbers, graph = self._ids_and_graph(shapes, named)
        sides = zip(*(self._edges(graph, number) for number in numbers), strict=True)
        bottoms, tops = (tuple(tuple(np.int32(edge.shape) for edge in edges) for edges in side) for side in sides)
        return np.array(numbers, np.int32), bottoms, tops

    def getFLOPS(self, *layer_and_shapes: Any, **named: Any) -> int:
        """Returns OpenCV's count of floating-point operations, given the inputs' shapes.

        To count one layer alone, give its id before the shapes.
        """
        numbers, graph = self._ids_and_graph(layer_and_shapes, named)
        entries = [self._outline.find(number) for number in numbers if number]
        return sum(flops(graph.nodes[entry.node]) for entry in entries if entry.port is None)

    def getMemoryConsumption(self, *layer_and_shapes: Any, **named: Any) -> tuple[int, int]:
        """Returns the bytes of the weights and of the tops. The arguments are those of `getFLOPS`."""
        numbers, graph = self._ids_and_graph(layer_and_shapes, named)
        weights = (blob for number in numbers if number for blob in self._engine.blobs(self._outline.find(number)))
        tops = (edge for number in numbers for edge in self._edges(graph, number)[1])
        return sum(blob.nbytes for blob in weights), sum(4 * math.prod(edge.shape) for edge in tops)

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """Returns the time of the last pass and of each layer, in ticks, which are nanoseconds.

        The pass is one program, so each layer has a time of 0.
        """
        return self._nanoseconds, np.zeros(len(self._outline.layers))

    def dump(self) -> str:
        """Returns the graph in Graphviz's language."""
        from jcaffe.view import Drawing, sketch  # here, so that a net starts without it

        boxes = sketch.of_layers((entry.spec for entry in self._outline.layers.values()), fold=False)
        return Drawing(boxes, "TB").render("dot").decode()

    def dumpToFile(self, path: files.StrPath) -> None:
        """Writes the text of `dump` to a file."""
        with files.replacing(path, Error) as draft:
            draft.write_text(self.dump(), encoding="utf-8")

    def enableFusion(self, fusion: bool) -> None:
        """Turns fusion on or off. Without it each layer's result is computed, and none is folded into another."""
        self._engine.fuses = bool(fusion)

    def enableWinograd(self, useWinograd: bool) -> None:
        """Turns Winograd convolution on or off. Without it, convolutions round as plain sums of products do."""
        self._engine.use_kernels("tuned" if useWinograd else "direct")

    def setPreferableBackend(self, backendId: int) -> None:
        """Checks the constant, and ignores it.

        As where OpenCV lacks the back end, the net still runs: in float32, on JAX's default device.
        """
        if backendId not in _BACKENDS:
            raise DataError(f"setPreferableBackend takes one of the DNN_BACKEND_ constants, not {backendId!r}.")

    def setPreferableTarget(self, targetId: int) -> None:
        """Checks the constant, and ignores it, as `setPreferableBackend` does."""
        if targetId not in _TARGETS:
            raise DataError(f"setPreferableTarget takes one of the DNN_TARGET_ constants, not {targetId!r}.")

    def setHalideScheduler(self, scheduler: str) -> None:
        """Ignores the schedule, which only OpenCV's Halide back end would read."""

    addLayer = _unsupported("Net.addLayer", "Write the layer in the prototxt.")
    addLayerToPrev = _unsupported("Net.addLayerToPrev", "Write the layer in the prototxt.")
    connect = _unsupported("Net.connect", "Name the bottoms and tops in the prototxt.")
    dumpToPbtxt = _unsupported(
        "Net.dumpToPbtxt", "Netron opens the prototxt itself, and dumpToFile writes for Graphviz."
    )
    forwardAsync = _unsupported("Net.forwardAsync", "OpenCV has it only for OpenVINO. Call forward.")
    quantize = _unsupported("Net.quantize", "Nets run in float32.")
    getInputDetails = _unsupported("Net.getInputDetails", "Only a quantized net has them, and nets run in float32.")
    getOutputDetails = _unsupported("Net.getOutputDetails", "Only a quantized net has them, and nets run in float32.")
    readFromModelOptimizer = _unsupported("Net.readFromModelOptimizer", "Use readNet, which hands it to OpenCV.")

    def _input(self, name: str) -> str:
        """Returns the definition's name for an input. An empty name means the first."""
        if (name := name or next(iter(self._input_names), "")) not in self._input_names:
            raise DataError(f'The net has no input "{name}". Its inputs are {quoted(self._input_names) or "none"}.')
        return self._input_names[name]

    def _types(self) -> list[str]:
        return [_INPUT_TYPE, *(entry.spec.type for entry in self._outline.layers.values())]

    def _run(self, layers: Sequence[Any], every_top: bool = False) -> list[list[np.ndarray]]:
        check_not_forked()
        start = time.perf_counter_ns()
        tops = self._engine.run(self._inputs, [self._outline.find(layer) for layer in layers], every_top)
        self._nanoseconds = time.perf_counter_ns() - start
        return tops

    def _ids_and_graph(self, arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Sequence[int], Graph]:
        """Reads `[layerId,] netInputShape[s]`, and returns the ids that are meant and the graph for those shapes."""
        given = [*arguments, *(named[key] for key in ("layerId", "netInputShape", "netInputShapes") if key in named)]
        if len(given) not in (1, 2) or len(given) != len(arguments) + len(named) or not np.iterable(given[-1]):
            raise DataError(
                "This takes the input's shape, or a list of the inputs' shapes, after an optional layer id."
            )
        shapes = list(given[-1]) if all(map(np.iterable, given[-1])) else [given[-1]]
        if len(shapes) > len(self._outline.inputs):
            raise DataError(f"{len(shapes)} shapes were given, but the inputs are {quoted(self._input_names)}.")
        graph = self._engine.graph(dict(zip(self._outline.inputs, map(tuple, shapes), strict=False)))
        return given[:-1] or range(len(self._outline.layers) + 1), graph

    def _edges(self, graph: Graph, number: int) -> tuple[Sequence[Edge], Sequence[Edge]]:
        """Returns the bottoms and the tops of the layer with this id."""
        if not number:
            return graph.inputs, graph.inputs
        tops = tops_of(graph, entry := self._outline.find(number))
        return graph.nodes[entry.node].bottoms if entry.port is None else tops, tops


class Layer:
    """A layer, as `getLayer` returns it. Its `blobs` are copies, as in OpenCV: assign a list to change them."""

    preferableTarget = 0

    def __init__(self, net: Net, entry: Entry | None) -> None:
        """Wraps an entry of the net. Layer 0, which holds the inputs, has none."""
        self._net, self._entry = net, entry
        self.name, self.type = (entry.name, entry.spec.type) if entry else (INPUT, "")

    @property
    def blobs(self) -> tuple[np.ndarray, ...]:
        arrays = self._net._engine.blobs(self._entry) if self._entry else []
        if arrays and self.type == "InnerProduct":
            weight, *biases = arrays
            arrays = [weight.reshape(-1, weight.shape[-1]), *(bias.reshape(1, -1) for bias in biases)]
        return tuple(map(as_matrix, arrays))

    @blobs.setter
    def blobs(self, arrays: Sequence[Any]) -> None:
        if self._entry is None or self._entry.port is not None:
            raise DefinitionError(f'The layer "{self.name}" takes no blobs.')
        arrays = [np.array(as_blob(array, f'A blob of layer "{self.name}"')) for array in arrays]
        self._net._engine.assign(self._entry, arrays)

    def outputNameToIndex(self, outputName: str) -> int:
        """Returns an input's index, or -1, if this is layer 0. Any other layer returns 0, as in OpenCV."""
        names = list(self._net._input_names)
        return 0 if self._entry else names.index(outputName) if outputName in names else -1

    finalize = _unsupported("Layer.finalize", "A layer runs only in its net: call net.forward(name).")
    run = _unsupported("Layer.run", "A layer runs only in its net: call net.forward(name).")

    def _blobs_with(self, index: int) -> list[np.ndarray]:
        if index not in range(len(blobs := self.blobs)):
            raise DataError(f'The layer "{self.name}" has {len(blobs)} blobs, so none is numbered {index}.')
        return list(blobs)
