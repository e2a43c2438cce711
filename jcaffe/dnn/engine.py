"""Keeps a net's weights, and compiles it when it first runs, as only then are its sizes and its layer classes known."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jcaffe.compiler import trace_back
from jcaffe.compiler import weights as compiler_weights
from jcaffe.dnn import custom
from jcaffe.dnn.blobs import as_matrix
from jcaffe.dnn.layers import AS_IN_OPENCV
from jcaffe.dnn.outline import Entry, Outline
from jcaffe.errors import DataError, DefinitionError, Error, WeightsError, quoted
from jcaffe.formats.blobs import StoredBlob, inline_blobs
from jcaffe.formats.definition import Definition
from jcaffe.formats.schema import LayerParameter
from jcaffe.formats.weights import Repeated, Weights
from jcaffe.graph import Edge, Graph, Node, Shape
from jcaffe.layers.weighted import ForkLayer
from jcaffe.runtime import Model, Net, compile


class Engine:
    """The weights and the compiled model behind a `dnn.Net`. The model is rebuilt after each change of the weights."""

    def __init__(self, definition: Definition, stored: Weights, origin: str) -> None:
        """Takes a definition, and in `stored` the blobs of the weights file `origin`."""
        self.outline, self.fuses = Outline(definition), True
        self._definition, self._origin = definition, origin
        self._stored: Weights = {  # unlike Caffe, OpenCV gives layers of one name the file's copies in order
            name: Repeated(blobs.copies, in_order=True) if isinstance(blobs, Repeated) else blobs
            for name, blobs in stored.items()
        }
        self._assigned: dict[int, list[np.ndarray]] = {}  # by the place of the node
        self._instances: dict[str, Any] = {}  # of the classes that the user registered, by layer
        self._kernels = "tuned"
        self._model: Model | None = None
        self._lacking: set[str] = set()

    def use_kernels(self, kernels: str) -> None:
        """Sets the `kernels` option of `compile`. A change takes effect at the next run."""
        if kernels != self._kernels:
            self._kernels, self._model = kernels, None

    def blobs(self, entry: Entry) -> list[np.ndarray]:
        """Returns a layer's blobs as they were last assigned, or else as the files give them. They are not copies."""
        if entry.node in self._assigned:
            return self._assigned[entry.node]
        blobs = self._stored.get(entry.spec.name) or inline_blobs(entry.spec)
        if isinstance(blobs, Repeated):
            layers = self.outline.layers.values()
            places = [
                each.node for each in layers if (each.spec.name, each.spec.type) == (entry.spec.name, entry.spec.type)
            ]
            blobs = blobs.copies[places.index(entry.node)] if len(places) == len(blobs.copies) else blobs
        return [blobs[index].array() for index in sorted(blobs)]

    def assign(self, entry: Entry, arrays: list[np.ndarray]) -> None:
        """Replaces a layer's blobs. If it had none, only compiling it can tell whether these fit."""
        for old, new in zip(self.blobs(entry), arrays, strict=False):
            if _squeezed(old.shape) != _squeezed(new.shape):
                raise _shape_error(f'layer "{entry.name}"', [blob.shape for blob in self.blobs(entry)], arrays)
        self._assigned.pop(entry.node, None)  # of the layers that share a blob, the last assigned wins
        self._assigned[entry.node], self._model = arrays, None
        self._instances.pop(entry.name, None)

    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        """Returns the graph for inputs of these shapes."""
        self._instantiate()
        return self._compile(shapes).graph

    def run(self, inputs: Mapping[str, np.ndarray], entries: Sequence[Entry], every_top: bool) -> list[list[Any]]:
        """Returns the first top of each of these layers, or all their tops."""
        model = self._model or self._build({name: array.shape for name, array in inputs.items()})
        graph = model.net.graph
        tops = [tops_of(graph, entry)[: None if every_top else 1] for entry in entries]
        fetches = [edge for edges in tops for edge in edges]
        nodes = trace_back(graph, fetches)[0] if self._lacking or not self.fuses else []
        for node in nodes:
            if node.weights_name in self._lacking:
                raise WeightsError(
                    f'{node}: it was given no weights. Load a caffemodel that has them, or set net.getLayer("'
                    f'{node.name}").blobs.'
                )
        if not self.fuses:  # the compiler folds no layer into one whose own result is wanted
            fetches = list(dict.fromkeys([*fetches, *(edge for node in nodes for edge in node.tops)]))
        if self._instances:
            blobs: Any = custom.run_net(model, {graph.edge(name, first=True): x for name, x in inputs.items()}, fetches)
        else:
            blobs = model.blobs(inputs, fetches)
        return [[as_matrix(blobs[edge]) for edge in edges] for edges in tops]

    def _build(self, feed_shapes: Mapping[str, Shape]) -> Model:
        """Builds the model for the declared shapes, or for `feed_shapes` if the layers or weights refuse those.

        A definition may declare sizes that are only placeholders.
        """
        self._instantiate()
        if not self._instances:  # a user's layer is never shown a placeholder
            with suppress(Error):
                return self._bind(self._compile({}))
        return self._bind(self._compile(feed_shapes))

    def _instantiate(self) -> None:
        """Creates an instance for each layer whose type the user has registered, if it has none yet."""
        for name in self.outline.places:
            entry = self.outline.layers[name]
            if name not in self._instances and (cls := custom.registered(entry.spec.type)):
                self._instances[name] = cls(custom.params_of(entry.spec), tuple(map(as_matrix, self.blobs(entry))))

    def _compile(self, shapes: Mapping[str, Shape]) -> Net:
        unsized = [
            name for name, shape in self.outline.inputs.items() if shape is not None and min(shape, default=0) < 1
        ]
        if unknown := [name for name in unsized if name not in shapes]:
            raise DataError(f"The net needs the input {quoted(unknown)}. Give it to setInput.")
        net, classes = self._definition.net, dict(AS_IN_OPENCV)
        for name in self._instances:
            spec = net.layer[self.outline.places[name]]
            spec.CopyFrom(LayerParameter(name=name, type=f"registered {spec.type}", bottom=spec.bottom, top=spec.top))
            classes[spec.type] = custom.HostLayer.among(dict(self._instances))
        definition = replace(self._definition, serialized=net.SerializeToString(deterministic=True))
        compiled = compile(definition, shapes=shapes, layers=classes, kernels=self._kernels)
        if len(compiled.graph) != len(self.outline.places):  # O-CNN's data layers become several
            raise DefinitionError(f"{definition.origin}: Not supported: a net on octrees, in dnn. Use jcaffe.load.")
        return compiled

    def _bind(self, net: Net) -> Model:
        """Gives the net its stored and assigned weights, and keeps and returns the model."""
        graph, hosted = net.graph, {self.outline.layers[name].spec.name for name in self._instances}
        repeated = {name for name, blobs in self._stored.items() if isinstance(blobs, Repeated)}
        replaced = hosted | {graph.nodes[place].name for place in self._assigned} - repeated
        stored = {name: blobs for name, blobs in self._stored.items() if name not in replaced}
        found = compiler_weights.matched(graph, stored, self._origin)
        for place, arrays in self._assigned.items():
            found |= {} if graph.nodes[place].name in hosted else _by_slot(graph.nodes[place], arrays)
        self._model = Model(net, *compiler_weights.fill(graph, None, found))
        self._lacking = set(compiler_weights.lacking(graph, found))
        self._stored = {
            name: _detached(self._model, name, blobs, name in stored) for name, blobs in self._stored.items()
        }
        return self._model


def tops_of(graph: Graph, entry: Entry) -> Sequence[Edge]:
    """Returns a layer's results. In OpenCV a Silence layer passes its bottoms on."""
    node = graph.nodes[entry.node]
    return (node.tops or node.bottoms) if entry.port is None else [node.tops[entry.port]]


def _by_slot(node: Node, arrays: list[np.ndarray]) -> compiler_weights.Found:
    """Gives each assigned array its slot. A bias that is left out is zero, as OpenCV then adds none."""
    slots = node.stored
    if len(arrays) == len(slots) - 1 > 0 and slots[-1].name == "bias":
        arrays = [*arrays, np.zeros(slots[-1].shape, np.float32)]
    if isinstance(node.layer, ForkLayer):
        blobs = {index: StoredBlob(array.shape, array.ravel()) for index, array in enumerate(arrays)}
        arrays = [
            blob.array() for _, blob in sorted(node.layer.convert_blobs(blobs, [slot.shape for slot in slots]).items())
        ]
    if [_squeezed(array.shape) for array in arrays] != [_squeezed(slot.shape) for slot in slots]:
        raise _shape_error(node, [slot.shape for slot in slots], arrays)
    return {(slot.owner, slot.name): array for slot, array in zip(slots, arrays, strict=True)}


def _detached(model: Model, name: str, blobs: dict[int, StoredBlob], is_bound: bool) -> dict[int, StoredBlob]:
    """Returns the same blobs, in the model's own memory where it has them, so that the file's bytes can be freed."""
    graph = model.net.graph
    if isinstance(blobs, Repeated):
        return Repeated([_detached(model, name, copy, is_bound=False) for copy in blobs.copies], in_order=True)
    if is_bound and name in graph and not isinstance(graph[name].layer, ForkLayer):
        arrays = model.net.layer_blobs(model.params, model.state, name)
        return {index: replace(blob, values=np.asarray(arrays[index]).ravel()) for index, blob in blobs.items()}
    return {index: replace(blob, values=blob.values.copy()) for index, blob in blobs.items()}


def _shape_error(layer: object, needed: list[Shape], arrays: list[np.ndarray]) -> WeightsError:
    return WeightsError(f"{layer}: its blobs have the shapes {needed}, but it was given {[x.shape for x in arrays]}.")


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
