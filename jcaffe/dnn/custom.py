"""Runs the layers that users register. They are NumPy code, so they run on the host, between compiled programs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from google.protobuf.message import Message
from jax import Array

from jcaffe.compiler import trace_back
from jcaffe.dnn.blobs import as_matrix
from jcaffe.errors import DataError, DefinitionError, located
from jcaffe.formats import text
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Edge, Shape
from jcaffe.layers import MANY, Call, Layer
from jcaffe.runtime import Model

_registered: dict[str, list[Callable[..., Any]]] = {}


def registerLayer(type: str, cls: Callable[..., Any]) -> None:
    """Makes `cls(params, blobs)` the layer of this type, in each net that has not run yet."""
    if not (isinstance(type, str) and callable(cls)):
        raise DefinitionError(f"registerLayer takes the name of a type and a class, not {type!r} and {cls!r}.")
    _registered.setdefault(type, []).append(cls)


def unregisterLayer(type: str) -> None:
    """Undoes the last `registerLayer` of this type."""
    del _registered.get(type, [])[-1:]


def registered(type: str) -> Callable[..., Any] | None:
    """Returns the class that was last registered for this type, or None."""
    return next(reversed(_registered.get(type, [])), None)


def params_of(spec: LayerParameter) -> dict[str, Any]:
    """Returns a layer's settings as OpenCV passes them: in one flat dict, and as text if the schema lacks them."""
    blocks = (block for field, block in spec.ListFields() if field.name.endswith("_param"))
    known = {name: value for block in blocks for name, value in _known(block)}
    return known | {name: value for each in spec.unknown for name, value in _unknown(text.entries(each.text))}


def _known(block: Message) -> Iterator[tuple[str, Any]]:
    for field, given in block.ListFields():
        values: list[Any] = [given] if isinstance(given, Message | str | bytes | int | float) else list(given)
        if field.message_type:
            yield from _known(values[0])
            continue
        if field.enum_type:
            values = [field.enum_type.values_by_number[value].name for value in values]
        values = [int(value) if isinstance(value, bool) else value for value in values]
        yield field.name, values[0] if len(values) == 1 else tuple(values)


def _unknown(entries: Sequence[text.Entry]) -> Iterator[tuple[str, Any]]:
    words: dict[str, list[str]] = {}
    for entry in entries:
        for value in entry.values:
            if isinstance(value, str):
                words.setdefault(entry.name, []).append(value.strip("\"'"))
            else:
                yield from _unknown(value.entries)
    yield from ((name, values[0] if len(values) == 1 else tuple(values)) for name, values in words.items())


@dataclass(frozen=True, eq=False)
class HostLayer(Layer):
    """A placeholder for a user's layer in the graph. The compiler learns its shapes, and `run_net` runs it."""

    instance: Any

    bottom_count = top_count = range(MANY)

    @classmethod
    def among(cls, instances: Mapping[str, Any]) -> type[Self]:
        """Returns a class for `compile`, which finds each layer's instance by the layer's name."""
        return type(cls.__name__, (cls,), {"parse": classmethod(lambda _, spec: cls(instances[spec.name]))})

    def forward(self, call: Call, *bottoms: Array) -> list[Array]:
        return [jnp.zeros(shape) for shape in self._top_shapes([x.shape for x in bottoms])]

    def run(self, bottoms: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Calls the user's layer. Many work out in `getMemoryShapes` what `forward` uses, so that comes first."""
        shapes = self._top_shapes([x.shape for x in bottoms])
        tops = self.instance.forward(tuple(bottoms))
        found = [np.shape(top) for top in tops] if np.iterable(tops) else tops
        if found != shapes:
            raise DataError(f"its forward must give a list of arrays of the shapes {shapes}, but gave {found}.")
        return [np.array(top, np.float32) for top in tops]

    def _top_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        shapes = self.instance.getMemoryShapes(list(bottoms))
        if not (np.iterable(shapes) and all(np.ndim(shape) == 1 for shape in shapes)):
            raise DefinitionError(f"its getMemoryShapes must give a list with a shape for each top, not {shapes!r}.")
        return [tuple(map(int, shape)) for shape in shapes]


def run_net(model: Model, inputs: Mapping[Edge, Any], fetches: Sequence[Edge]) -> Mapping[Edge, Any]:
    """Computes `fetches` in a net that has host layers, and returns the values by edge.

    Each round runs one program for all that waits for no host layer, and then the host layers that are ready.
    """
    values = dict(inputs)
    while True:
        waiting: set[Edge] = set()
        ready, needed = [], list(fetches)
        for node in trace_back(model.net.graph, fetches, values)[0]:
            is_ready = waiting.isdisjoint(node.bottoms)
            if isinstance(node.layer, HostLayer) or not is_ready:
                ready += [node] * is_ready
                needed += node.bottoms
                waiting.update(node.tops)
        if missing := [edge for edge in dict.fromkeys(needed) if edge not in waiting and edge not in values]:
            blobs = model.blobs(values, missing)
            values |= {edge: blobs[edge] for edge in missing}
        if not ready:
            return values
        for node in ready:
            with located(node):
                tops = node.layer.run([as_matrix(values[edge]) for edge in node.bottoms])
            values |= zip(node.tops, tops, strict=False)
