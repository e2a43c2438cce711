"""Defines `Segment`, a run of consecutive layers that is compiled as one program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from jcaffe.compiler import tables, trace_back
from jcaffe.graph import Edge, Graph, Node, Role
from jcaffe.graph.ir import Port
from jcaffe.layers.data import HDF5Output
from jcaffe.layers.sources import Source
from jcaffe.pycaffe.sharing import has_blob, shares_data
from jcaffe.pycaffe.splits import Entry
from jcaffe.runtime import Net, ParameterPath, flatten


@dataclass(eq=False)
class Segment:
    """Consecutive layers that run as one program, and how their edges map to Caffe's blobs."""

    net: Net
    entries: tuple[Entry, ...]
    split_tops: Mapping[Port, str]  # of the whole net: the top of an inserted Split that each of these ports reads

    @property
    def graph(self) -> Graph:
        return self.net.graph

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for entry in self.entries for node in entry.nodes if not isinstance(node.layer, Source))

    @cached_property
    def members(self) -> frozenset[Entry]:
        return frozenset(self.entries)

    @cached_property
    def splits(self) -> dict[Edge, Entry]:
        """Its inserted Split layers, by the value that each hands out."""
        return {entry.split: entry for entry in self.entries if entry.split}

    @cached_property
    def made(self) -> tuple[Edge, ...]:
        """The edges that its layers compute."""
        return tuple(top for node in self.nodes for top in node.tops)

    @cached_property
    def feeds(self) -> tuple[Edge, ...]:
        """The edges that it reads and does not compute."""
        made, bottoms = set(self.made), (edge for node in self.nodes for edge in node.bottoms)
        return tuple(dict.fromkeys(edge for edge in (*bottoms, *self.splits) if edge not in made))

    @cached_property
    def last(self) -> dict[str, Edge]:
        """The edge whose value a forward pass leaves in each blob, by the blob's name."""
        return {edge.name: edge for edge in self.made if has_blob(self.graph, edge)}

    @cached_property
    def views(self) -> frozenset[Edge]:
        """The tops that only share the memory of one of its feeds, in another shape."""
        found = set(self.feeds)
        for node in self.nodes:
            if node.bottoms and node.bottoms[0] in found and shares_data(node):
                found.update(node.tops)
        return frozenset(found.difference(self.feeds))

    @cached_property
    def own_inputs(self) -> dict[Port, Edge]:
        """A new edge for each port that reads the top of an earlier Split, as that top has a diff of its own."""
        ports = ((Port(node, position), edge) for node in self.nodes for position, edge in enumerate(node.bottoms))
        return {
            port: Edge(self.split_tops[port], 0, edge.shape)
            for port, edge in ports
            if port in self.split_tops and edge not in self.splits
        }

    @cached_property
    def backward_inputs(self) -> dict[Edge, Edge]:
        """The edges that its backward pass is fed, each with the edge of the forward pass that has its value."""
        inputs = {own: node.bottoms[position] for (node, position), own in self.own_inputs.items()}
        return {edge: edge for edge in self.feeds if edge not in inputs.values()} | inputs

    @cached_property
    def backward_net(self) -> Net:
        """The net in which ports read their `own_inputs`. Each node keeps its position, and so its random numbers."""
        if not self.own_inputs:
            return self.net
        nodes = (
            replace(node, bottoms=tuple(self.own_inputs.get(Port(node, i), e) for i, e in enumerate(node.bottoms)))
            for node in self.graph
        )
        edges = (*self.graph.edges, *self.own_inputs.values())
        return replace(self.net, graph=replace(self.graph, nodes=tuple(nodes), edges=edges))

    @cached_property
    def diffs(self) -> dict[str, Edge]:
        """The edge whose gradient a backward pass leaves in each blob's diff, by name. The earliest come last."""
        written = (*self.backward_inputs, *(edge for edge in self.made if edge in self.read or edge in self.splits))
        return {edge.name: edge for edge in reversed(written)}

    @cached_property
    def read(self) -> frozenset[Edge]:
        """The edges that its layers read."""
        return frozenset(edge for node in self.nodes for edge in node.bottoms)

    @cached_property
    def writes_files(self) -> bool:
        return any(isinstance(node.layer, HDF5Output) for node in self.nodes)

    @cached_property
    def stateful(self) -> list[Node]:
        """The layers that change their own blobs as they run."""
        keeping = (node for node in self.nodes if any(slot.role is not Role.LEARNED for slot in node.slots.values()))
        return [
            node for node in keeping if not tables.holds(tables.AFFINE, node.layer, *(e.shape for e in node.bottoms))
        ]

    @cached_property
    def learning(self) -> tuple[ParameterPath, ...]:
        """The blobs that Caffe gives a diff: not those with `lr_mult: 0`, unless the net has `force_backward`."""
        graph, used = self.graph, {(slot.owner, slot.name) for node in self.nodes for slot in node.stored}
        rates = flatten(graph.multipliers)
        return tuple(path for path in rates if path in used and (graph.force_backward or rates[path].lr_mult))

    def with_stateful(self, fetches: Sequence[Edge]) -> list[Edge]:
        """Returns `fetches`, and a top of each stateful layer that they do not need, since Caffe runs every layer."""
        running = set(trace_back(self.graph, fetches, self.feeds)[0]) if self.stateful else set()
        return [*fetches, *(node.tops[0] for node in self.stateful if node not in running)]
