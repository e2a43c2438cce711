"""Defines `Draft`, the editable copy of a model on which every operation works."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, MutableSequence
from typing import Any

from jax import Array

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats import schema
from jcaffe.formats.definition import read_definition
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Edge, Node
from jcaffe.netspec.settings import default_to_xavier
from jcaffe.netspec.standalone import PHASES, Entry, entries_of, phases_of, with_layers
from jcaffe.runtime import Model, Net, compile
from jcaffe.surgery.in_place import check_in_place
from jcaffe.surgery.weights import assemble, layer_weights, options_of

POINTWISE_TYPES = frozenset(
    {"BatchNorm", "Bias", "BN", "Clip", "Dropout", "ELU", "PReLU", "ReLU", "ReLU6", "Scale", "Sigmoid", "TanH"}
)
"""Types that treat each channel alone, and that Caffe can run in place. Most others destroy the bottom as they read."""


class Draft:
    """A copy of a model's layers, weights and compile options. `finish` makes a model of what they have become.

    The layers are those of every phase. A layer's twins are those of its name in the other phase or in other stages,
    to which Caffe gives the same weights.
    """

    def __init__(self, model: Model) -> None:
        self.weights = layer_weights(model)
        self.model, self.graph = model, model.net.graph
        self.entries = entries_of(model.net)
        self.options = options_of(model)
        self._by_node = {entry.node: entry for entry in self.entries}
        self._wired_phases = [phase for phase in PHASES if not any(self._wiring_faults(phase))]
        self._old_layers = {phase: copy.deepcopy(self._layers_of(phase)) for phase in self._wired_phases}

    def named(self, name: str) -> list[Entry]:
        """Returns the layer of this name and its twins. Raises `DefinitionError` unless there is just one."""
        if not isinstance(name, str):
            raise DefinitionError(f"A layer is given by its name, not by {name!r:.60}. Unpack several names with *.")
        entries = [entry for entry in self.entries if entry.spec.name == name]
        if not entries:
            names = [entry.spec.name for entry in self.entries]
            writers = [entry.spec.name for entry in self.entries if name in entry.spec.top]
            hint = f' That is a blob, the top of layer "{writers[0]}".' if writers else suggest(name, names)
            raise DefinitionError(f'The net has no layer "{name}".{hint}')
        if sum(entry.is_active for entry in entries) > 1:
            raise DefinitionError(
                f'The net has several layers called "{name}". Give each its own name in the prototxt.'
            )
        return entries

    def node(self, name: str) -> Node:
        """Returns the node of a layer. Raises `DefinitionError` if the layer has none in the model's phase."""
        if node := next((entry.node for entry in self.named(name) if entry.node), None):
            return node
        raise DefinitionError(f'Layer "{name}" is an input, or is not in the phase and stages of this model.')

    def with_twins(self, node: Node) -> list[Entry]:
        """Returns the layer of a node, followed by its twins."""
        own = self._by_node[node]
        inactive = (entry for entry in self.entries if not entry.is_active)
        return [own, *(e for e in inactive if (e.spec.name, e.spec.type) == (own.spec.name, own.spec.type))]

    def is_output(self, edge: Edge) -> bool:
        """Tells whether the option `outputs` asks for this value of a blob."""
        return edge.name in (self.options["outputs"] or ()) and self.graph.edge(edge.name) == edge

    def has_layer(self, name: str) -> bool:
        """Tells whether a layer of any phase has this name."""
        return any(entry.spec.name == name for entry in self.entries)

    def after(self, entry: Entry) -> list[Entry]:
        """Returns the layers that follow one in the file."""
        return self.entries[self.entries.index(entry) + 1 :]

    def delete(self, entries: Collection[Entry]) -> None:
        """Removes layers and their weights, and rewires nothing."""
        self.entries = [entry for entry in self.entries if entry not in entries]
        for entry in entries:
            self.weights.pop(entry.spec.name, None)

    def unused(self, name: str) -> str:
        """Returns `name`, with a number after it if a layer or a blob has it already."""
        taken = {each for entry in self.entries for each in (entry.spec.name, *entry.spec.top)}
        return next(each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if each not in taken)

    def rename_blob(self, old: str, new: str, entries: Iterable[Entry]) -> None:
        """Renames a blob in the bottoms and tops of these layers, and in the option `outputs`."""
        for entry in entries:
            substitute(entry.spec.bottom, old, new)
            substitute(entry.spec.top, old, new)
        if outputs := self.options["outputs"]:
            self.options["outputs"] = list(dict.fromkeys(new if name == old else name for name in outputs))

    def check_other_phases(
        self, changed: set[str], passes_on: Callable[[LayerParameter], bool], absorbs: Callable[[LayerParameter], bool]
    ) -> None:
        """Raises `DefinitionError` if a layer that the model does not run may be broken by a change to these blobs.

        Such a layer is unharmed if it is a twin, if it `absorbs` the change, or if it `passes_on` the change.
        """
        changed, active = set(changed), {(e.spec.name, e.spec.type) for e in self.entries if e.is_active}
        for spec in (entry.spec for entry in self.entries):
            reads, writes = not changed.isdisjoint(spec.bottom), not changed.isdisjoint(spec.top)
            if (spec.name, spec.type) in active or not (reads or writes):
                continue
            if reads and passes_on(spec):
                changed.update(spec.top)
            elif writes or not absorbs(spec):
                raise DefinitionError(
                    f'Layer "{spec.name}" ({spec.type}) of another phase or stage uses a blob whose shape would '
                    "change. Remove that layer first, or start from deploy(model)."
                )

    def finish(self, key: Array | None = None, fresh: Collection[str] = ()) -> Model:
        """Compiles the layers and gives them the weights. `key` and `fresh` are those of `assemble`."""
        for entry in self.entries:
            if entry.spec.name in fresh:  # a deploy net often has no fillers
                default_to_xavier(entry.spec)
        net = self.compile()
        for phase, old in self._old_layers.items():
            check_in_place(old, self._layers_of(phase))
        return assemble(self.model, net, self.weights, key, fresh)

    def compile(self) -> Net:
        """Compiles the layers. Raises `DefinitionError` if the edit has broken either phase."""
        for phase in self._wired_phases:
            for fault in self._wiring_faults(phase):
                raise DefinitionError(
                    f"After this edit, in the {schema.Phase.Name(phase)} phase, {fault}. A layer that belongs to one "
                    "phase must work in place, or have a counterpart in the other phase with the same top."
                )
        specs = [entry.spec for entry in self.entries]
        inputs = {top for e in self.entries if e.is_active and not e.spec.bottom for top in e.spec.top}
        shapes = {name: shape for name, shape in self.options["shapes"].items() if name in inputs}
        tops = {top for spec in specs for top in spec.top}
        outputs = [name for name in self.options["outputs"] or () if name in tops] or None
        definition = read_definition(with_layers(self.model.net, specs), self.model.net.definition.folder)
        options: dict[str, Any] = self.options | {"shapes": shapes, "outputs": outputs}
        return compile(definition, **options)

    def _layers_of(self, phase: schema.Phase) -> list[LayerParameter]:
        specs = (entry.spec for entry in self.entries)
        return [spec for spec in specs if not has_rules(spec) or phase in phases_of(spec, self.model.net)]

    def _wiring_faults(self, phase: schema.Phase) -> Iterator[str]:
        """Describes the layers of the other phase whose bottoms are missing. Compiling checks the model's own."""
        if schema.Phase.Name(phase).lower() == self.options["phase"]:
            return
        written: set[str] = set()
        for spec in self._layers_of(phase):
            for blob in spec.bottom:
                if blob not in written:
                    yield f'no layer produces the bottom "{blob}" of layer "{spec.name}"'
            written.update(spec.top)


def substitute(names: MutableSequence[str], old: str, new: str) -> None:
    """Replaces a name in a layer's bottoms or tops."""
    names[:] = [new if name == old else name for name in names]


def has_rules(spec: LayerParameter) -> bool:
    """Tells whether a layer belongs only to some phases, levels or stages."""
    return bool(spec.include or spec.exclude)


def introduces(spec: LayerParameter, blob: str) -> bool:
    """Tells whether a layer is the first to write a blob, unlike one that works on it in place."""
    return blob in spec.top and blob not in spec.bottom


def shapes_of(node: Node) -> list[tuple[int, ...]]:
    """Returns the shapes of a node's bottoms."""
    return [edge.shape for edge in node.bottoms]
