"""`cv2.dnn.Net` over a `Model`. As in OpenCV, names are those of layers, and layers are numbered from 1."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jcaffe.compiler.model import Model
from jcaffe.compiler.plan import trace_back
from jcaffe.compiler.values import as_array
from jcaffe.dnn.blobs import normalised
from jcaffe.errors import DataError, DefinitionError, WeightsError, quoted, suggest
from jcaffe.graph import Edge, Node, Role
from jcaffe.layers.regions import Proposal
from jcaffe.layers.ssd import DetectionOutput
from jcaffe.padded import Padded

_ONE, _ZERO = 1.0, 0.0


class Net:
    """What `readNetFromCaffe` gives."""

    def __init__(self, model: Model, missing: set[tuple[str, str]]) -> None:
        """`missing` holds the owner and name of each blob that the weights file lacked."""
        self._model, self._missing = model, missing
        self._inputs: dict[str, np.ndarray] = {}
        self._nanoseconds = 0
        self._nodes: dict[str, Node] = {}
        repeats: Counter[str] = Counter()
        for node in model.net.graph:
            self._nodes[f"{node.name}_{repeats[node.name]}" if repeats[node.name] else node.name] = node
            repeats[node.name] += 1

    def empty(self) -> bool:
        return not self._nodes

    def setInput(self, blob: Any, name: str = "", scalefactor: float = _ONE, mean: Any = _ZERO) -> None:
        """Keeps `(blob - mean) * scalefactor` for the input with this name, or for the first."""
        inputs = self._model.net.inputs
        if not inputs or (name and name not in inputs):
            raise DataError(f'The net has no input "{name}". Its inputs are {quoted(inputs) or "none"}.')
        array = np.array(as_array(blob, "The input"), np.float32, order="C")
        is_as_given = scalefactor is _ONE and mean is _ZERO
        self._inputs[name or inputs[0]] = array if is_as_given else normalised(array, mean, scalefactor)

    def forward(self, outputName: str | Sequence[str] | None = None, *, outBlobNames: Any = None) -> Any:
        """The first top of the layer with this name, or of the last layer. For a list of names, a tuple of them."""
        names = outputName if outBlobNames is None else outBlobNames
        if names is None or isinstance(names, str):
            return self._run([self._tops(names or next(reversed(self._nodes), 0))[0]])[0]
        listed = list(names) if np.iterable(names) else [names]
        if not all(isinstance(name, str) for name in listed):
            raise DataError(
                f"forward takes a layer's name or a list of names, not this {type(names).__name__}. Give the input to "
                "setInput."
            )
        return tuple(self._run([self._tops(name)[0] for name in listed]))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[np.ndarray, ...], ...]:
        """All the tops of each of these layers."""
        tops = [self._tops(name) for name in outBlobNames]
        arrays = iter(self._run([edge for edges in tops for edge in edges]))
        return tuple(tuple(next(arrays) for _ in edges) for edges in tops)

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._nodes)

    def getLayerId(self, layer: str) -> int:
        """-1 if there is no such layer."""
        return list(self._nodes).index(layer) + 1 if layer in self._nodes else -1

    def getLayer(self, layerId: int | str) -> "Layer":
        return Layer(self, self._name(layerId))

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(name for name, node in self._nodes.items() if not node.next)

    def getUnconnectedOutLayers(self) -> np.ndarray:
        return np.array([self.getLayerId(name) for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getParam(self, layer: int | str, numParam: int = 0) -> np.ndarray:
        return self._blobs_with(layer, numParam)[numParam]

    def setParam(self, layer: int | str, numParam: int, blob: Any) -> None:
        blobs = self._blobs_with(layer, numParam)
        blobs[numParam] = blob
        self.getLayer(layer).blobs = blobs

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """The last pass in ticks, which are nanoseconds. Layers are fused, so each has a time of 0, as in OpenCV."""
        return self._nanoseconds, np.zeros(len(self._nodes))

    def setPreferableBackend(self, backendId: int) -> None:
        """Changes nothing: the net runs on JAX's default device."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Changes nothing: the net runs on JAX's default device."""

    def enableFusion(self, fusion: bool) -> None:
        """Changes nothing: the compiler chooses."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Changes nothing: the compiler chooses."""

    def _blobs_with(self, layer: int | str, index: int) -> list[np.ndarray]:
        if index not in range(len(blobs := self.getLayer(layer).blobs)):
            raise DataError(f'The layer "{self._name(layer)}" has {len(blobs)} blobs, so none is numbered {index}.')
        return list(blobs)

    def _name(self, layer: int | str) -> str:
        if isinstance(layer, str):
            if layer not in self._nodes:
                makers = [name for name, node in self._nodes.items() if layer in node.spec.top]
                hint = f' That is a top of "{makers[-1]}".' if makers else suggest(layer, self._nodes)
                raise DefinitionError(f'The net has no layer "{layer}".{hint}')
            return layer
        if not 1 <= (number := np.asarray(layer).item()) <= len(self._nodes):
            raise DefinitionError(f"The net has no layer {number}. Its layers are numbered 1 to {len(self._nodes)}.")
        return list(self._nodes)[number - 1]

    def _tops(self, layer: int | str) -> Sequence[Edge]:
        """In OpenCV a Silence layer passes its bottoms on."""
        node = self._nodes[self._name(layer)]
        return node.tops or node.bottoms

    def _run(self, edges: Sequence[Edge]) -> list[np.ndarray]:
        start, graph = time.perf_counter_ns(), self._model.net.graph
        for node in trace_back(graph, edges)[0] if self._missing else ():
            if self._lacks_weights(node):
                raise WeightsError(
                    f'{node}: it was given no weights. Load a caffemodel that has them, or set net.getLayer("'
                    f'{node.name}").blobs.'
                )
        blobs = self._model.blobs(self._inputs, edges)
        arrays = [self._as_in_opencv(edge, blobs[edge]) for edge in edges]
        self._nanoseconds = time.perf_counter_ns() - start
        return arrays

    def _lacks_weights(self, node: Node) -> bool:
        return any((slot.owner, slot.name) in self._missing for slot in node.stored)

    def _as_in_opencv(self, edge: Edge, blob: Any) -> np.ndarray:
        """A writable array, of at least two axes. Detections and regions fill up their room with rows of zeros."""
        if isinstance(blob, Padded) and edge.producer and isinstance(edge.producer.node.layer, DetectionOutput):
            rows = np.asarray(blob)[0, 0]
            rows = rows[rows[:, 1] >= 0]
            array = np.zeros(blob.data.shape, np.float32)
            array[0, 0, : len(rows)] = rows[np.lexsort((-rows[:, 2], rows[:, 0]))]
            return array
        if isinstance(blob, Padded) and any(isinstance(node.layer, Proposal) for node in self._nodes.values()):
            blob = blob.data
        return _matrix(blob)


class Layer:
    """What `getLayer` gives. Its `blobs` are copies, as in OpenCV: assign a list to change them."""

    def __init__(self, net: Net, name: str) -> None:
        self._net, self._node = net, net._nodes[name]
        self.name, self.type = name, self._node.type

    @property
    def blobs(self) -> tuple[np.ndarray, ...]:
        model, node = self._net._model, self._node
        if not node.stored or self._net._lacks_weights(node):
            return ()
        arrays = [_matrix(array) for array in model.net.layer_blobs(model.params, model.state, node.name)]
        return (arrays[0], *(bias.T for bias in arrays[1:])) if node.type == "InnerProduct" else tuple(arrays)

    @blobs.setter
    def blobs(self, arrays: Sequence[Any]) -> None:
        model, node = self._net._model, self._node
        arrays = [np.array(as_array(array, f"{node}: a blob")) for array in arrays]
        if len(arrays) == len(node.stored) - 1 > 0 and node.stored[-1].name == "bias":  # OpenCV then adds none
            arrays.append(np.zeros(node.stored[-1].shape, np.float32))
        needed, given = [slot.shape for slot in node.stored], [array.shape for array in arrays]
        if list(map(_squeezed, given)) != list(map(_squeezed, needed)):
            raise WeightsError(f"{node}: its blobs have the shapes {needed}, but it was given {given}.")
        params, state = ({owner: dict(blobs) for owner, blobs in tree.items()} for tree in (model.params, model.state))
        for slot, array in zip(node.stored, arrays, strict=True):
            blobs = (params if slot.role is Role.LEARNED else state)[slot.owner]
            blobs[slot.name] = jax.device_put(array.reshape(blobs[slot.name].shape))
            self._net._missing.discard((slot.owner, slot.name))
        self._net._model = replace(model, params=params, state=state)


def _matrix(blob: Any) -> np.ndarray:
    array = np.array(blob)
    return array if array.ndim > 1 else array.reshape(array.size, 1)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
