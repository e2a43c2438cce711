"""Defines a request, and resolves its names to the edges where a program begins and ends."""

from collections.abc import Sequence
from typing import NamedTuple

from jcaffe.compiler.dependencies import is_input, reachable_outputs, trace_back
from jcaffe.compiler.extents import PaddedAxes
from jcaffe.compiler.options import Options
from jcaffe.compiler.values import BlobSpec
from jcaffe.data.hdf5_output import written_blobs
from jcaffe.errors import DataError, located, quoted
from jcaffe.graph import BlobRef, Edge, Graph, Role
from jcaffe.layers.call import Capacity


class Request(NamedTuple):
    """Says what a program is to compute. With the net, it is all that the program depends on."""

    feeds: tuple[BlobRef, ...] | None  # None for one array that is passed with no name
    specs: tuple[BlobSpec, ...]  # of the feeds
    fetches: tuple[BlobRef, ...] | None  # None for the net's own outputs
    with_loss: bool = False
    keeps_state: bool = True
    inference: bool = False  # it will not be differentiated, and its weights are packed once
    capacity: Capacity = Capacity()  # the option `room` multiplies it
    is_extended: bool = False  # the input is a tile, or an image that has been padded
    microbatch: int = 0  # if given, the program takes a count of the real samples, and runs them so many at a time
    padded_axes: PaddedAxes = ()  # if given, the inputs are padded to a bucket, and their `Extents` follow them


class Signature(NamedTuple):
    """The edges that a request stands for."""

    feeds: list[Edge]
    fetches: dict[BlobRef, Edge]  # by the name or edge that each was asked for by
    hidden: list[Edge]  # computed only for the loss or the state


def input_names(graph: Graph, options: Options) -> tuple[str, ...]:
    """Returns the names of a net's inputs and data-layer tops, in file order."""
    outputs = output_names(graph, options)
    return tuple(edge.name for edge in graph.edges if is_input(edge) and (edge.consumers or edge.name in outputs))


def output_names(graph: Graph, options: Options) -> tuple[str, ...]:
    """Returns the names of the blobs that no layer reads or HDF5Output takes, sorted; or the option `outputs`."""
    return options.outputs or tuple(sorted({edge.name for edge in graph.outputs}.union(written_blobs(graph))))


def resolve(graph: Graph, options: Options, request: Request) -> Signature:
    """Returns a request's signature. Raises `DataError` or `DefinitionError` if the net lacks one of its names."""
    inputs, outputs = input_names(graph, options), output_names(graph, options)
    names, is_own = request.feeds, request.fetches is None
    fetches = {blob: graph.edge(blob) for blob in (outputs if request.fetches is None else request.fetches)}
    if names is None and (structure := request.specs[0].structure) and structure.cls.input_name in inputs:
        names = (structure.cls.input_name,)
        if is_own and not request.with_loss and options.outputs is None:
            fetches = {edge.name: edge for edge in reachable_outputs(graph, [graph.edge(names[0], first=True)])}
    hidden = [*graph.losses, *(_unread_stateful_tops(graph, outputs) if is_own else ())] if request.with_loss else []
    # An input that nothing reads is an output too, but only if it is fed.
    optional = {edge for edge in fetches.values() if is_input(edge) and is_own}
    computed = set(fetches.values()) - optional
    feeds = _fed_edges(graph, inputs, names, [*(computed or optional), *hidden])
    fetches = {blob: edge for blob, edge in fetches.items() if edge not in optional or edge in feeds}
    return Signature(feeds, fetches, hidden)


def _fed_edges(
    graph: Graph, inputs: Sequence[str], names: Sequence[BlobRef] | None, fetches: Sequence[Edge]
) -> list[Edge]:
    """Finds the edges that are fed. An input's name means the value that enters, and any other name its last value."""
    if names is None:
        needed = trace_back(graph, fetches)[1] or [graph.edge(name, first=True) for name in inputs]
        if len(needed) != 1:
            listed = quoted(edge.name for edge in needed) or "no input"
            raise DataError(f"One array was given, but the net needs {listed}. Pass a dict of arrays by name.")
        return needed
    with located(f"The inputs are {quoted(inputs) or 'none'}", DataError):
        return [graph.edge(name, first=name in inputs) for name in names]


def _unread_stateful_tops(graph: Graph, outputs: Sequence[str]) -> list[Edge]:
    """Finds the tops of the stateful layers that no output needs. Caffe runs even a silenced branch's BatchNorm."""
    running = set(trace_back(graph, [*map(graph.edge, outputs), *graph.losses])[0])
    stateful = (node for node in graph if any(slot.role is not Role.LEARNED for slot in node.slots.values()))
    return [top for node in stateful if node not in running for top in node.tops]
