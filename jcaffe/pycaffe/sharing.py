"""Makes a net's blobs. Those that share memory in Caffe share it here, so that a write to one shows in the others."""

from collections.abc import Sequence

from jcaffe.graph import Edge, Graph, Node
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.interop.memory import shares_memory
from jcaffe.layers import registry
from jcaffe.pycaffe.blob import Blob
from jcaffe.pycaffe.python_layer import HostLayer
from jcaffe.pycaffe.splits import Entry
from jcaffe.pycaffe.storage import View, constant


def make_blobs(graph: Graph, entries: Sequence[Entry]) -> dict[str, Blob]:
    """Returns a blob for each name in the graph, and for each top of an inserted Split."""
    blobs = {
        edge.name: Blob(constant(edge.shape), edge.loss_weight * diff_holds_loss_weight(graph, edge))
        for edge in graph.edges
    }
    for node in graph:
        if isinstance(node.layer, HostLayer):
            for top, own in zip(node.tops, node.layer.tops, strict=True):
                blobs[top.name].values = own.values  # with what its `setup` wrote
    for node in filter(shares_data, graph):
        for top in node.tops:
            _share(blobs[node.bottoms[0].name], blobs[top.name], "values")
    for entry in entries:
        if edge := entry.split:
            for name, port in entry.readers.items():
                blobs[name] = Blob(constant(edge.shape), edge.loss_weight if port is None else 0.0)
                blobs[name].values = blobs[edge.name].values
        if any(map(_shares_diff, entry.nodes[:1])):
            _share(blobs[entry.bottoms[0]], blobs[entry.tops[0]], "gradients")
    return blobs


def shares_data(node: Node) -> bool:
    """Tells whether the node's tops share their bottom's memory.

    They are kept apart if a layer that works in place would then change what another layer reads.
    """
    if not _is_view(node):
        return False
    root = node.bottoms[0]
    while root.producer and _is_view(root.producer.node):
        root = root.producer.node.bottoms[0]
    edges, is_written, branches = [root], False, False
    for edge in edges:
        branches |= len(edge.consumers) > 1
        for reader, _ in edge.consumers:
            in_place = [top for top in reader.tops if top.name == edge.name]
            is_written |= bool(in_place)
            branches |= _is_view(reader) and len(reader.tops) > 1
            edges += reader.tops if _is_view(reader) else in_place
    return not (is_written and branches)


def diff_holds_loss_weight(graph: Graph, edge: Edge) -> bool:
    """Tells whether a loss weight can be kept in the blob's diff, because nothing else is ever written there."""
    return has_blob(graph, edge) if edge.name == AUTOMATIC else not edge.consumers and not edge.version


def has_blob(graph: Graph, edge: Edge) -> bool:
    """Tells whether a script can see this value. Of the tops that have no name, "(automatic)" is only the last."""
    return edge.name != AUTOMATIC or edge is next(each for each in reversed(graph.edges) if each.name == AUTOMATIC)


def _is_view(node: Node) -> bool:
    """Tells whether Caffe's layer calls `ShareData` in place of computing anything."""
    return registry.is_built_in(type(node.layer)) and shares_memory(node.spec)


def _shares_diff(node: Node) -> bool:
    has_loss = any(edge.loss_weight for edge in (*node.bottoms, *node.tops))
    return node.type != "Split" and shares_data(node) and all(node.propagate_down) and not has_loss


def _share(bottom: Blob, top: Blob, side: str) -> None:
    storage = getattr(bottom, side).storage
    for blob in bottom, top:
        setattr(blob, side, View(storage, blob.shape))
