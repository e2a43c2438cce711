"""Names and numbers a net's layers and inputs as OpenCV does. None of this needs a shape."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats import schema
from jcaffe.formats.definition import Definition
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape, selection
from jcaffe.layers import registry
from jcaffe.layers.sources import Source

INPUT = "_input"
"""OpenCV's layer 0, whose tops are the net's inputs."""


@dataclass
class Entry:
    """One layer. An output that `registerOutput` adds is the top `port` of the node that it reads."""

    name: str
    spec: LayerParameter
    node: int  # its place in the graph
    port: int | None = None
    is_read: bool = False


class Outline:
    """The layers of the TEST phase. An Input layer is none of them, and a repeated name gets a number.

    OpenCV names a Convolution after its top. Here its own name finds it too.
    """

    def __init__(self, definition: Definition) -> None:
        self.layers: dict[str, Entry] = {}
        # Each declared shape, which may be empty. A data layer's top has None.
        self.inputs: dict[str, Shape | None] = {}
        self.places: dict[str, int] = {}  # of each layer in the definition
        producers: dict[str, Entry] = {}
        repeats: Counter[str] = Counter()
        state = schema.NetState(phase=schema.TEST, stage=definition.net.state.stage)
        places = {id(layer): place for place, layer in enumerate(definition.layers)}
        for layer in selection.in_state(definition.layers, state):
            spec, cls = layer.spec, registry.registered.get(layer.spec.type)
            if cls and issubclass(cls, Source) and cls.is_fed:
                shapes = [tuple(shape.dim) for shape in spec.input_param.shape] or [()] * (spec.type == "Input")
                self.inputs |= dict.fromkeys(spec.top) | dict(zip(spec.top, itertools.cycle(shapes), strict=False))
            if spec.type == "Input":
                continue
            name = f"{spec.name}_{repeats[spec.name]}" if repeats[spec.name] else spec.name
            repeats[spec.name] += 1
            if spec.type == "Convolution" and len(spec.top) == 1 and spec.top[0] not in self.layers:
                name = spec.top[0]
            while name in self.layers:  # OpenCV refuses such a net
                name += "_1"
            for bottom in producers.keys() & set(spec.bottom):
                producers[bottom].is_read = True
            self.layers[name], self.places[name] = Entry(name, spec, len(self.layers)), places[id(layer)]
            producers |= dict.fromkeys(spec.top, self.layers[name])

    def number(self, name: str) -> int:
        """Returns a layer's id, or -1 if there is no such layer."""
        names, name = [INPUT, *self.layers], self._listed_as(name)
        return names.index(name) if name in names else -1

    def find(self, layer: int | str) -> Entry:
        """Returns the layer with this name or id."""
        if isinstance(layer, str):
            if (layer := self._listed_as(layer)) not in self.layers:
                producers = [name for name, entry in self.layers.items() if layer in entry.spec.top]
                hint = f' That is a top of "{producers[-1]}".' if producers else suggest(layer, self.layers)
                raise DefinitionError(f'The net has no layer "{layer}".{hint}')
            return self.layers[layer]
        if (number := np.asarray(layer).item()) not in range(1, len(self.layers) + 1):
            raise DefinitionError(f"The net has no layer {number}. Its layers are numbered 1 to {len(self.layers)}.")
        return list(self.layers.values())[int(number) - 1]

    def add_output(self, name: str, layer: int, port: int) -> None:
        """Adds an Identity layer that reads one top of another."""
        source = self.find(layer)
        if port not in range(len(source.spec.top)):
            raise DefinitionError(
                f'The layer "{source.name}" has {len(source.spec.top)} tops, so none is numbered {port}.'
            )
        if (name, port) == (source.name, 0):
            return
        if self.number(name) >= 0:
            raise DefinitionError(f'The net already has a layer "{name}". Give the output another name.')
        source.is_read = True
        spec = LayerParameter(name=name, type="Identity", bottom=[source.spec.top[port]], top=[name])
        self.layers[name] = Entry(name, spec, source.node, port if source.port is None else source.port)

    def _listed_as(self, name: str) -> str:
        if name in self.layers:
            return name
        return next((entry.name for entry in self.layers.values() if entry.spec.name == name), name)
