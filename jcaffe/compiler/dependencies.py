"""Finds which layers and inputs a set of blobs depends on."""

from collections.abc import Iterable

from jcaffe.graph import Edge, Graph, Node
from jcaffe.layers.sources import is_fed


def trace_back(graph: Graph, fetches: Iterable[Edge], feeds: Iterable[Edge] = ()) -> tuple[list[Node], list[Edge]]:
    """Returns the nodes that must run for `fetches`, and the inputs that they need beside `feeds`, in file order."""
    needed, feeds, nodes = set(fetches), set(feeds), []
    for node in reversed(graph.nodes):
        if not is_fed(node.layer) and any(top in needed and top not in feeds for top in node.tops):
            nodes.append(node)
            needed.update(node.bottoms)
    return nodes[::-1], [edge for edge in graph.edges if is_input(edge) and edge in needed and edge not in feeds]


def reachable_outputs(graph: Graph, feeds: Iterable[Edge]) -> list[Edge]:
    """Returns the outputs that need only `feeds`. For any other, such as a loss, it returns the bottoms that do."""
    feeds, known, found = set(feeds), set(feeds), []
    for node in graph:
        if not is_fed(node.layer) and known.issuperset(node.bottoms):
            known.update(node.tops)
        elif node.tops:
            found += [edge for edge in node.bottoms if edge in known - feeds]
    return list(dict.fromkeys([*(edge for edge in graph.outputs if edge in known), *found]))


def is_input(edge: Edge) -> bool:
    """Tells whether a blob enters the net from outside: a declared input, or the top of a data layer."""
    return edge.producer is None or is_fed(edge.producer.node.layer)
