"""Lists a net's layers as Caffe does, with a Split layer after each blob that has several readers.

The graph needs no Split nodes, and they would hinder its rewrites. So they exist only here, where they name the diff
that each reader gives to the blob (`insert_splits.cpp`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jcaffe.formats import schema
from jcaffe.graph import Edge, Node, selection
from jcaffe.graph.ir import Port
from jcaffe.runtime import Net


@dataclass(eq=False)
class Entry:
    """One of Caffe's layers. An Input or an inserted Split has no node, and an octree data layer has several."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    nodes: tuple[Node, ...] = ()
    split: Edge | None = None  # the value that it hands out, if it is an inserted Split
    readers: dict[str, Port | None] = field(default_factory=dict)  # of each top of a Split. None is the loss


def caffe_layers(net: Net) -> list[Entry]:
    """Lists the layers in the net's state, with Caffe's names for the Split layers and their tops."""
    options, graph = net.options, net.graph
    stages = [*net.definition.net.state.stage, *options.stages]
    state = schema.NetState(phase=options.caffe_phase, level=options.level, stage=stages)
    layers = selection.in_state(net.definition.layers, state)
    specs = [
        each.spec for each in (layers if options.outputs is None else selection.needed_for(layers, options.outputs))
    ]
    written = _with_nodes(specs, graph.nodes)
    owners = {node: entry for entry in written for node in entry.nodes}

    entries = []
    for spec, entry in zip(specs, written, strict=True):
        entries.append(entry)
        made = {edge.name: edge for node in entry.nodes for edge in node.tops}
        for position, name in enumerate(entry.tops):
            edge = made.get(name) or graph.edge(name, first=True)
            # Octree layers have further bottoms in the graph, which the definition does not name.
            ports = [port for port in edge.consumers if port.node in owners and name in owners[port.node].bottoms]
            readers = [*[None] * any(spec.loss_weight[position : position + 1]), *ports]
            if len(readers) > 1:
                entries.append(_split(f"{name}_{entry.name}_{position}_split", edge, readers, owners))
        if not entry.tops:  # a loss whose top has no name
            entry.tops += made
    return entries


def _split(name: str, edge: Edge, readers: Sequence[Port | None], owners: dict[Node, Entry]) -> Entry:
    """Makes a Split layer, and points each reader at its own top."""
    tops = {f"{name}_{index}": port for index, port in enumerate(readers)}
    for top, port in tops.items():
        if port is not None:
            bottoms = owners[port.node].bottoms
            bottoms[bottoms.index(edge.name)] = top
    return Entry(name, "Split", [edge.name], list(tops), split=edge, readers=tops)


def _with_nodes(specs: Sequence[schema.LayerParameter], nodes: Sequence[Node]) -> list[Entry]:
    """Pairs each layer with its node, and with the nodes that the compiler has added after it."""
    entries, end, keys = [], len(nodes), [(node.name, node.type) for node in nodes]
    for spec in reversed(specs):
        start = next((place for place in reversed(range(end)) if keys[place] == (spec.name, spec.type)), end)
        entries.append(Entry(spec.name, spec.type, list(spec.bottom), list(spec.top), tuple(nodes[start:end])))
        end = start
    return entries[::-1]
