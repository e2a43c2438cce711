"""Defines the graph of a net: its nodes, which are layers, and its edges, which are the values of blobs."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, total_ordering
from typing import Any, NamedTuple

from jcaffe.errors import DefinitionError, suggest
from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import LayerParameter
from jcaffe.limits import Shape
from jcaffe.plugins import display

AUTOMATIC = "(automatic)"
"""The name of a loss layer's unnamed top. No lookup by name reaches it."""


class Port(NamedTuple):
    """A position among a node's bottoms or tops."""

    node: Node
    position: int


@total_ordering
@dataclass(frozen=True)
class Edge:
    """One value of a blob. A layer that works in place makes a new edge with the old name and the next version.

    Attributes:
        name: the blob's name.
        version: which of the blob's values it is, counted from 0.
        shape: its shape when the inputs have their declared shapes.
        producer: the node that writes it, with its position among that node's tops, or None for a declared input.
        consumers: the nodes that read it, each with its position among that node's bottoms.
        loss_weight: the factor by which it counts towards the net's loss.
    """

    name: str
    version: int
    shape: Shape = field(compare=False)
    producer: Port | None = field(default=None, compare=False)
    consumers: list[Port] = field(default_factory=list, compare=False)
    loss_weight: float = field(default=0.0, compare=False)

    def __repr__(self) -> str:
        return f"Edge({self.name!r}, version={self.version}, shape={self.shape})"

    def __lt__(self, other: Edge | str) -> bool:
        # JAX sorts the keys of a dict, and a dict of blobs may have both names and edges for keys.
        return (self.name, self.version) < ((other, -1) if isinstance(other, str) else (other.name, other.version))

    def __reduce__(self) -> tuple[Any, ...]:
        return Edge, (self.name, self.version, self.shape)  # as a key; pickle the net to keep the wiring


BlobRef = str | Edge


class Role(enum.Enum):
    """The kind of a layer's blob, which decides whether it is kept in `params` or `state`, and whether it is saved.

    Attributes:
        LEARNED: a weight that training updates, in `params`.
        STATISTIC: a statistic such as BatchNorm's mean, in `state`.
        CARRY: a recurrent layer's hidden state, in `state`. Weights files do not hold it.
    """

    LEARNED = "in params, and in weights files"
    STATISTIC = "in state, and in weights files"
    CARRY = "in state only"


@dataclass(frozen=True)
class Slot:
    """The location of one of a layer's blobs: `params[owner][name]` or `state[owner][name]`."""

    owner: str
    name: str
    shape: Shape  # as this layer sees it. The owner's may differ, if the blob is shared as PERMISSIVE
    role: Role
    owned: bool = True


@dataclass(frozen=True, eq=False)
class Node:
    """A layer of the net, with its edges and the locations of its blobs.

    Attributes:
        definition: its settings, with the file and line that they come from.
        layer: the `Layer` that holds its parsed settings and its mathematics.
        bottoms: the edges that it reads.
        tops: the edges that it writes.
        propagate_down: for each bottom, whether gradients flow back to it.
        slots: where its blobs are in `params` and `state`, by the layer's own name for each, in Caffe's order.
        place: its index in the whole net, before `outputs=` prunes any node. Its random numbers depend on this.
        weights_name: its name, with a prime for each earlier layer of that name that has other weights.
    """

    definition: LayerDefinition
    layer: Any
    bottoms: tuple[Edge, ...]
    propagate_down: tuple[bool, ...]
    slots: dict[str, Slot]
    place: int
    weights_name: str
    tops: list[Edge] = field(default_factory=list)

    @property
    def spec(self) -> LayerParameter:
        """Returns the layer's settings, as a message."""
        return self.definition.spec

    @property
    def name(self) -> str:
        """Returns the layer's name."""
        return self.spec.name

    @property
    def type(self) -> str:
        """Returns the layer's type, such as "Convolution"."""
        return self.spec.type

    @property
    def stored(self) -> list[Slot]:
        """Returns the slots of the blobs that Caffe's weights files hold, which excludes recurrent state."""
        return [slot for slot in self.slots.values() if slot.role is not Role.CARRY]

    @property
    def previous(self) -> tuple[Node, ...]:
        """Returns the nodes that produce its bottoms."""
        return tuple(dict.fromkeys(edge.producer.node for edge in self.bottoms if edge.producer))

    @property
    def next(self) -> tuple[Node, ...]:
        """Returns the nodes that read its tops."""
        return tuple(dict.fromkeys(port.node for edge in self.tops for port in edge.consumers))

    def __str__(self) -> str:
        return str(self.definition)

    def __repr__(self) -> str:
        return f"{self.name} = {self.type}({_listed(self.bottoms)}) -> {_listed(self.tops)}"


class Multipliers(NamedTuple):
    """The factors by which a solver scales one learned blob's learning rate and weight decay."""

    lr_mult: float = 1.0
    decay_mult: float = 1.0


@dataclass(frozen=True, eq=False)
class Graph:
    """A net's layers for one phase, level and set of stages, in file order.

    `graph[name]` is a node, and `graph.edge(name)` is an edge. Iterating over a graph gives its nodes.

    Attributes:
        name: the net's name.
        nodes: its layers.
        edges: every value of every blob.
        multipliers: the `lr_mult` and `decay_mult` of each learned blob, in a tree that is shaped like `params`.
        force_backward: the prototxt's setting of that name.
    """

    name: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    multipliers: dict[str, dict[str, Multipliers]]
    force_backward: bool

    _repr_html_ = display("graph_html")

    @property
    def inputs(self) -> tuple[Edge, ...]:
        """Returns the declared inputs, which no node produces."""
        return tuple(edge for edge in self.edges if edge.producer is None)

    @cached_property
    def outputs(self) -> tuple[Edge, ...]:
        """Returns the blobs whose last value no layer reads, sorted by name as in Caffe."""
        return tuple(sorted(values[-1] for values in self._values.values() if not values[-1].consumers))

    @cached_property
    def losses(self) -> tuple[Edge, ...]:
        """Returns the edges whose loss weight is not 0."""
        return tuple(edge for edge in self.edges if edge.loss_weight)

    def edge(self, blob: BlobRef, first: bool = False) -> Edge:
        """Returns this graph's edge for a blob's name, or for an `Edge` of an equal net.

        A name means the blob's last value, or with `first` its first. Raises `DefinitionError` if there is no such
        blob.
        """
        if isinstance(blob, Edge) and blob in self._own_edges:
            return self._own_edges[blob]
        if isinstance(blob, str) and blob in self._values:
            return self._values[blob][0 if first else -1]
        if blob in self._nodes and (tops := self._nodes[str(blob)].tops):
            hint = f' That is a layer, whose top is "{tops[0].name}".'
        else:
            hint = suggest(str(blob), self._values)
        raise DefinitionError(f'The net has no blob "{blob}".{hint}')

    def __getitem__(self, name: str) -> Node:
        """Returns the node with this name or `weights_name`. Raises `DefinitionError` if there is none.

        Of several with one name, it returns the first that has blobs, or else the first.
        """
        if name not in self._nodes:
            raise DefinitionError(f'The net has no layer "{name}".{suggest(str(name), self._nodes)}')
        return self._nodes[name]

    def __contains__(self, name: object) -> bool:
        return name in self._nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return "\n".join([f"Graph {self.name!r} of ({_listed(self.inputs)}):", *(f"  {node!r}" for node in self.nodes)])

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        backwards = self.nodes[::-1]
        return {node.name: node for node in backwards} | {n.weights_name: n for n in backwards if n.slots}

    @cached_property
    def _own_edges(self) -> dict[Edge, Edge]:
        return {edge: edge for edge in self.edges}

    @cached_property
    def _values(self) -> dict[str, list[Edge]]:
        values: dict[str, list[Edge]] = {}
        for edge in self.edges:
            if edge.name != AUTOMATIC:
                values.setdefault(edge.name, []).append(edge)
        return values


def _listed(edges: Iterable[Edge]) -> str:
    return ", ".join(f"{edge.name}{list(edge.shape)}" for edge in edges)
