"""Writes a compiled net's options into its definition, so that the definition alone gives that net, in Caffe too."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from jcaffe.errors import DefinitionError
from jcaffe.formats import dialects, schema
from jcaffe.formats.definition import Definition, LayerDefinition
from jcaffe.formats.schema import LayerParameter, NetParameter
from jcaffe.graph import Graph, Node, Shape, selection
from jcaffe.layers import Filler

PHASES = schema.TRAIN, schema.TEST


class Compiled(Protocol):
    """The parts of a `jcaffe.Net` that say what it is."""

    @property
    def definition(self) -> Definition: ...
    @property
    def options(self) -> Any: ...
    @property
    def graph(self) -> Graph: ...


@dataclass(eq=False)
class Entry:
    """A copy of one layer of a compiled net's definition, which may be edited."""

    spec: LayerParameter
    is_active: bool = True  # it belongs to the phase, level and stages that the net was compiled for
    node: Node | None = None  # None for an Input, and for a layer that is not active


def state_of(net: Compiled, phase: schema.Phase) -> schema.NetState:
    """Returns the state that selects the layers of `phase`, at the net's level and stages."""
    stages = [*net.definition.net.state.stage, *net.options.stages]
    return schema.NetState(phase=phase, level=net.options.level, stage=stages)


def entries_of(net: Compiled) -> list[Entry]:
    """Returns the layers of a net's definition, of every phase, without what depends on how it was compiled.

    Layers that `outputs=` left out are gone, a dialect is spelt out in settings, and inline weights are removed. A
    layer with weights gets a name of its own, its key in `params`, because Caffe tells layers apart by name alone.
    """
    layers, options = net.definition.layers, net.options
    active = selection.in_state(layers, state_of(net, options.caffe_phase))
    specs = {id(layer): layer.spec for layer in layers}
    for phase in sorted(PHASES, key=lambda phase: phase == options.caffe_phase):
        with suppress(DefinitionError):  # only the net's own phase is known to be valid
            chosen = selection.in_state(layers, state_of(net, phase))
            specs |= zip(map(id, chosen), _with_dialect(chosen, options.dialect), strict=True)
    if options.outputs is not None:
        layers = tuple(active := _needed(active, net))

    nodes = defaultdict(list)
    for node in net.graph:
        nodes[node.name, node.type].append(node)
    entries, active_ids = [], set(map(id, active))
    for layer in layers:
        entries.append(entry := Entry(copy.deepcopy(specs[id(layer)]), id(layer) in active_ids))
        if entry.is_active and (namesakes := nodes[layer.spec.name, layer.spec.type]):
            entry.node = namesakes.pop(0)
            entry.spec.ClearField("blobs")
    _name_weights_apart(entries)
    return entries


def with_layers(net: Compiled, layers: Sequence[LayerParameter]) -> NetParameter:
    """Returns a `NetParameter` with the net-level fields of `net`, such as its name, and these layers."""
    message = net.definition.net
    message.ClearField("layer")
    message.layer.extend(layers)
    return message


def standalone(net: Compiled) -> NetParameter:
    """Returns a definition that gives this net with no `shapes`, `outputs`, `level`, `stages` or `dialect`.

    It keeps the layers of both phases. A file that was found beside the old definition gets its absolute path.
    """
    layers = []
    for entry in entries_of(net):
        spec = net.definition.resolve_paths(entry.spec)
        if entry.is_active and not spec.bottom:
            spec = _with_shapes(spec, net)
        if entry.node and "weight" in entry.node.slots:
            spec = _with_loadable_filler(spec, entry.node.slots["weight"].shape)
        if not (net.options.level or net.options.stages) or _reduce_rules_to_phases(spec, net):
            layers.append(spec)
    return with_layers(net, layers)


def phases_of(spec: LayerParameter, net: Compiled) -> list[schema.Phase]:
    """Returns the phases that a layer belongs to, at the net's level and stages."""
    layer = LayerDefinition(spec, net.definition.origin)
    return [phase for phase in PHASES if selection.in_state([layer], state_of(net, phase))]


def input_layer(name: str, shapes: dict[str, Shape]) -> LayerParameter:
    """Returns an Input layer whose tops have these names and shapes."""
    param = schema.InputParameter(shape=[schema.BlobShape(dim=shape) for shape in shapes.values()])
    return LayerParameter(name=name, type="Input", top=shapes, input_param=param)


def _with_dialect(layers: Sequence[LayerDefinition], dialect: str | None) -> list[LayerParameter]:
    return [layer.spec for layer in dialects.resolve_dialects(layers, dialect)]


def _needed(active: Sequence[LayerDefinition], net: Compiled) -> list[LayerDefinition]:
    """Returns the layers that are left in the graph. An octree's data layer is needed although no bottom names it."""
    needed = set(map(id, selection.needed_for(active, net.options.outputs)))
    sources = {node.name for node in net.graph if not node.bottoms}
    return [layer for layer in active if id(layer) in needed or (not layer.spec.bottom and layer.spec.name in sources)]


def _name_weights_apart(entries: Sequence[Entry]) -> None:
    with_weights = {entry.node.weights_name for entry in entries if entry.node and entry.node.stored}
    for entry in entries:
        if entry.node and entry.node.stored:
            entry.spec.name = entry.node.weights_name
        elif entry.is_active:
            while entry.spec.name in with_weights:
                entry.spec.name += "'"


def _with_shapes(spec: LayerParameter, net: Compiled) -> LayerParameter:
    """Returns a layer that has no bottoms with the shapes that `shapes=` gave it. A data layer becomes an Input."""
    outputs, is_sized = net.options.outputs, not dict(net.options.shapes).keys().isdisjoint(spec.top)
    if not (is_sized or (outputs and spec.type == "Input")) or spec.type.startswith("Octree"):
        return spec
    edges = [net.graph.edge(top, first=True) for top in spec.top]
    if outputs and spec.type != "DummyData":  # an input that nothing reads would be an output
        edges = [edge for edge in edges if edge.consumers or edge.name in outputs]
    sized = input_layer(spec.name, {edge.name: edge.shape for edge in edges})
    if spec.type == "DummyData":
        fillers = spec.dummy_data_param.data_filler
        spec.dummy_data_param.CopyFrom(schema.DummyDataParameter(data_filler=fillers, shape=sized.input_param.shape))
        return spec
    sized.MergeFrom(LayerParameter(include=spec.include, exclude=spec.exclude))
    return sized


def _with_loadable_filler(spec: LayerParameter, shape: Shape) -> LayerParameter:
    """Returns a layer with an xavier or msra filler written as the equal uniform or gaussian one, if Caffe needs that.

    Caffe 1.0 runs a filler even if it then loads weights, and those two abort for more than four axes (filler.hpp).
    """
    if len(shape) <= 4 or spec.convolution_param.weight_filler.type not in ("xavier", "msra"):
        return spec
    spec = copy.deepcopy(spec)
    filler = spec.convolution_param.weight_filler
    fan = Filler.parse(filler).fan(shape)
    if filler.type == "xavier":
        filler.CopyFrom(schema.FillerParameter(type="uniform", min=-math.sqrt(3 / fan), max=math.sqrt(3 / fan)))
    else:
        filler.CopyFrom(schema.FillerParameter(type="gaussian", std=math.sqrt(2 / fan)))
    return spec


def _reduce_rules_to_phases(spec: LayerParameter, net: Compiled) -> bool:
    """Leaves only phases in a layer's rules. Returns whether it belongs to any at the net's level and stages."""
    phases = phases_of(spec, net)
    spec.ClearField("include")
    spec.ClearField("exclude")
    if len(phases) == 1:
        spec.include.add(phase=phases[0])
    return bool(phases)
