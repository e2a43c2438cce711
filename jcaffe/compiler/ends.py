"""The edges that a request's names stand for: where its program begins and ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jcaffe.compiler.octrees import OCTREE
from jcaffe.compiler.plan import is_input, reachable_outputs, trace_back
from jcaffe.errors import DataError, located, quoted
from jcaffe.graph import BlobRef, Edge, Role

if TYPE_CHECKING:
    from jcaffe.compiler.net import Net
    from jcaffe.compiler.program import Request


class Ends(NamedTuple):
    fed: list[Edge]
    outputs: dict[BlobRef, Edge]  # by what they were asked for as
    hidden: list[Edge]  # computed for the loss or the state


def ends(net: Net, request: Request) -> Ends:
    graph, names, is_own = net.graph, request.names, request.outputs is None
    outputs = {blob: graph.edge(blob) for blob in (net.outputs if request.outputs is None else request.outputs)}
    if names is None and request.forms[0].octrees and OCTREE in net.inputs:
        names = (OCTREE,)
        if is_own and not request.with_loss and net.options.outputs is None:
            outputs = {edge.name: edge for edge in reachable_outputs(graph, [graph.edge(OCTREE, first=True)])}
    hidden = [*graph.losses, *(_unread_stateful_tops(net) if is_own else ())] if request.with_loss else []
    # An input that nothing reads is an output too, but only if it is fed.
    optional = {edge for edge in outputs.values() if is_input(edge) and is_own}
    computed = set(outputs.values()) - optional
    fed = _fed_edges(net, names, [*(computed or optional), *hidden])
    return Ends(fed, {blob: edge for blob, edge in outputs.items() if edge not in optional or edge in fed}, hidden)


def _fed_edges(net: Net, names: Sequence[BlobRef] | None, wanted: Sequence[Edge]) -> list[Edge]:
    """The name of an input means the value that enters the net. Any other name means its last value."""
    if names is None:
        needed = trace_back(net.graph, wanted)[1] or [net.graph.edge(name, first=True) for name in net.inputs]
        if len(needed) != 1:
            inputs = quoted(edge.name for edge in needed) or "no input"
            raise DataError(f"One array was given, but the net needs {inputs}. Pass a dict of arrays by name.")
        return needed
    with located(f"The inputs are {quoted(net.inputs) or 'none'}", DataError):
        return [net.graph.edge(name, first=name in net.inputs) for name in names]


def _unread_stateful_tops(net: Net) -> list[Edge]:
    """Caffe runs every layer, so a BatchNorm keeps its sums up to date even if its branch is silenced."""
    running = set(trace_back(net.graph, [*map(net.graph.edge, net.outputs), *net.graph.losses])[0])
    stateful = (node for node in net.graph if any(slot.role is not Role.LEARNED for slot in node.slots.values()))
    return [top for node in stateful if node not in running for top in node.tops]
