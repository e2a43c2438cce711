"""Joins layers into a graph by Caffe's rules."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import ParamSpec
from jcaffe.graph.ir import AUTOMATIC, Edge, Graph, Multipliers, Node, Port, Role, Shape, Slot


class BlobDeclaration(Protocol):
    """The shape and the role that a layer declares for one of its blobs."""

    @property
    def shape(self) -> Shape: ...
    @property
    def role(self) -> Role: ...


class Wiring:
    """A graph under construction. Add its layers in file order.

    Its methods raise `DefinitionError` without naming the layer, which is left to the caller.
    """

    def __init__(self, layers: Sequence[LayerDefinition], force_backward: bool) -> None:
        self._layers = layers
        self._force_backward = force_backward
        self._nodes: list[Node] = []
        self._edges: list[Edge] = []
        self._latest: dict[str, tuple[Edge, LayerDefinition]] = {}
        self._versions: Counter[str] = Counter()
        self._with_blobs: dict[str, list[Node]] = {}  # by name
        self._shared: dict[str, Slot] = {}
        self._multipliers: dict[tuple[str, str], dict[str, float]] = {}

    def bottoms(self, layer: LayerDefinition) -> tuple[Edge, ...]:
        """Returns the edges that `layer` reads: the latest value so far of each of its bottoms."""
        for name in layer.spec.bottom:
            if name not in self._latest:
                later = [other for other in self._layers if name in other.spec.top and other is not layer]
                hint = f' Move layer "{later[0].spec.name}" before it.' if later else suggest(name, self._latest)
                raise DefinitionError(f'no earlier layer in this phase and stage produces its bottom "{name}".{hint}')
        return tuple(self._latest[name][0] for name in layer.spec.bottom)

    def add_inputs(self, layer: LayerDefinition, shapes: Sequence[Shape]) -> list[Edge]:
        """Declares the tops of `layer` as the net's inputs, which no node produces, and returns their edges."""
        return self._add_tops(layer, None, shapes, is_loss=False)

    def add_node(
        self,
        layer: LayerDefinition,
        behaviour: object,
        blobs: Mapping[str, BlobDeclaration],
        shapes: Sequence[Shape],
        is_loss: bool,
        place: int,
    ) -> list[Edge]:
        """Adds a node and returns its tops, which have `shapes`. Tops that the definition omits are `AUTOMATIC`.

        `behaviour` becomes `Node.layer`, `blobs` are its weights and state by name, and `place` becomes `Node.place`.
        With `is_loss`, the first top has a loss weight of 1 by default.
        """
        bottoms, flags = self.bottoms(layer), tuple(layer.spec.propagate_down)
        if flags and len(flags) != len(bottoms):
            raise DefinitionError(f"it has {len(bottoms)} bottoms but {len(flags)} propagate_down. Give one for each.")
        if self._force_backward or not flags:
            flags = (True,) * len(bottoms)
        owner = self._unused_name(layer.spec.name)
        slots = self._slots(layer, owner, blobs)
        node = Node(layer, behaviour, bottoms, flags, slots, place, self._shared_weights_name(layer, slots) or owner)
        if slots:
            self._with_blobs.setdefault(node.name, []).append(node)
        for position, edge in enumerate(bottoms):
            edge.consumers.append(Port(node, position))
        node.tops.extend(self._add_tops(layer, node, shapes, is_loss))
        self._nodes.append(node)
        return node.tops

    def finish(self, name: str) -> Graph:
        """Returns the graph of all the layers that were added."""
        multipliers: dict[str, dict[str, Multipliers]] = {}
        for (owner, blob), given in self._multipliers.items():
            multipliers.setdefault(owner, {})[blob] = Multipliers(**given)
        return Graph(name, tuple(self._nodes), tuple(self._edges), multipliers, self._force_backward)

    def _add_tops(
        self, layer: LayerDefinition, node: Node | None, shapes: Sequence[Shape], is_loss: bool
    ) -> list[Edge]:
        spec, tops = layer.spec, []
        weights = list(spec.loss_weight) or [float(is_loss and position == 0) for position in range(len(shapes))]
        if len(weights) != len(shapes):
            raise DefinitionError(f"it has {len(shapes)} tops but {len(weights)} loss_weight. Give one for each.")
        for position, (shape, weight) in enumerate(zip(shapes, weights, strict=True)):
            name = spec.top[position] if position < len(spec.top) else AUTOMATIC
            if name in self._latest and spec.bottom[position : position + 1] != [name]:
                other = self._latest[name][1]
                raise DefinitionError(
                    f'its top "{name}" is already produced by layer "{other.spec.name}". Rename one of them, or, to '
                    "work in place, give the name to the bottom at the same position too."
                )
            producer = None if node is None else Port(node, position)
            tops.append(Edge(name, self._versions[name], shape, producer, loss_weight=weight))
            self._versions[name] += 1
            if name != AUTOMATIC:
                self._latest[name] = tops[-1], layer
        self._edges += tops
        return tops

    def _slots(self, layer: LayerDefinition, owner: str, blobs: Mapping[str, BlobDeclaration]) -> dict[str, Slot]:
        spec = layer.spec
        stored = [name for name, blob in blobs.items() if blob.role is not Role.CARRY]
        if len(spec.param) > len(stored):
            raise DefinitionError(f"it has {len(stored)} blobs but {len(spec.param)} param entries. Remove the extra.")
        # Layers with one name may share their weights, but each carries its own recurrent state.
        suffix = "'" * len(self._with_blobs.get(spec.name, ()))
        slots = {
            name: Slot(*((owner, name) if name in stored else (spec.name, name + suffix)), blob.shape, blob.role)
            for name, blob in blobs.items()
        }
        for index, name in enumerate(stored):
            param = spec.param[index] if index < len(spec.param) else ParamSpec()
            slots[name] = slot = self._share(slots[name], param) if param.name else slots[name]
            if slot.role is Role.LEARNED:
                self._record_multipliers(slot, param)
        return slots

    def _unused_name(self, name: str) -> str:
        """Returns a layer's name, with primes added if an earlier layer with weights has it too."""
        if name not in self._with_blobs:
            return name
        taken = {node.weights_name for node in self._with_blobs[name]} | {layer.spec.name for layer in self._layers}
        while name in taken:
            name += "'"
        return name

    def _shared_weights_name(self, layer: LayerDefinition, slots: Mapping[str, Slot]) -> str | None:
        """Returns the `weights_name` of an earlier layer that has this one's name and shares all its weights."""
        paths = _parameter_paths(slots)
        same_name = self._with_blobs.get(layer.spec.name, ())
        return next((node.weights_name for node in same_name if _parameter_paths(node.slots) == paths), None)

    def _share(self, slot: Slot, param: ParamSpec) -> Slot:
        first = self._shared.setdefault(param.name, slot)
        if first is slot:
            return slot
        same_count = math.prod(slot.shape) == math.prod(first.shape)
        if slot.shape != first.shape and not (same_count and param.share_mode == ParamSpec.PERMISSIVE):
            raise DefinitionError(
                f'it needs the shared param "{param.name}" with shape {slot.shape}, but layer "{first.owner}" gives '
                f"it the shape {first.shape}." + " To reshape it, set share_mode: PERMISSIVE." * same_count
            )
        if slot.role is not first.role:
            raise DefinitionError(f'the shared param "{param.name}" cannot be both a statistic and a learned blob.')
        return Slot(first.owner, first.name, slot.shape, slot.role, owned=False)

    def _record_multipliers(self, slot: Slot, param: ParamSpec) -> None:
        """Records a blob's multipliers. Any layer that shares the blob may give them, but they must agree."""
        given = self._multipliers.setdefault((slot.owner, slot.name), {})
        for field, value in param.ListFields():
            if field.name in Multipliers._fields and given.setdefault(field.name, value) != value:
                raise DefinitionError(
                    f'it gives the shared param "{param.name}" {field.name}: {value:g}, but an earlier layer gives '
                    f"it {given[field.name]:g}."
                )


def _parameter_paths(slots: Mapping[str, Slot]) -> list[tuple[str, str, Shape]]:
    return [(slot.owner, slot.name, slot.shape) for slot in slots.values() if slot.role is not Role.CARRY]
