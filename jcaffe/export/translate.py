"""Translates a model to an ONNX graph, by applying each layer's rule in turn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jcaffe.compiler import BlobSpec, find, is_input, trace_back, view
from jcaffe.errors import DataError, DefinitionError, advice, located, quoted
from jcaffe.export.dynamic_axes import DynamicAxes, candidates, plan_for
from jcaffe.export.registry import rules
from jcaffe.export.tensor import NeedsFixedSizeError, Tensor, size_of
from jcaffe.export.writer import Dimensions, Writer
from jcaffe.graph import Edge, Node, Role
from jcaffe.layers.sources import DummyData
from jcaffe.runtime import Model


@dataclass(frozen=True)
class Translation:
    """An ONNX model, with the nodes and outputs that it was made from, and the ONNX name of each edge."""

    onnx: Any
    dynamic_axes: DynamicAxes
    nodes: Sequence[Node]
    outputs: Sequence[Edge]
    names: Mapping[Edge, str]


def translate(model: Model, free: str) -> Translation:
    """Translates a model, with as many dynamic axes as `free`, the net and the rules allow."""
    graph = model.net.graph
    silenced = [edge for node in graph if not node.tops for edge in node.bottoms]
    outputs = _computed(map(graph.edge, model.net.outputs)) or _computed(silenced)
    if not outputs:
        raise DefinitionError(
            f"{model.net.definition.origin}: no layer computes an output, so there is nothing to export."
        )
    if fed := [name for name in model.net.options.outputs or () if is_input(graph.edge(name))]:
        raise DefinitionError(f"An input cannot be exported as an output. Leave out {quoted(fed)}.")
    nodes, inputs = trace_back(graph, outputs)
    if not inputs:  # some deploy nets declare theirs as DummyData
        inputs = [top for node in nodes if isinstance(node.layer, DummyData) for top in node.tops if top not in outputs]
        nodes, _ = trace_back(graph, outputs, inputs)
    _check_rules(nodes)
    *loose, fixed = candidates(inputs, nodes, free)
    for dynamic_axes in loose:
        try:
            return _translate(model, dynamic_axes, nodes, outputs)
        except (DataError, NeedsFixedSizeError):
            continue
    return _translate(model, fixed, nodes, outputs)


def _computed(edges: Iterable[Edge]) -> list[Edge]:
    return [edge for edge in dict.fromkeys(edges) if not is_input(edge)]


def _check_rules(nodes: Sequence[Node]) -> None:
    """Raises a `DefinitionError` that lists every layer type without a rule, each at its first use."""
    lacking = {node.type: node for node in reversed(nodes) if type(node.layer) not in rules}
    if lacking:
        lines = [f"{node}: this type of layer cannot be exported to ONNX." for node in reversed(lacking.values())]
        raise DefinitionError("\n".join([*lines, _stop_before()]))


def _translate(model: Model, dynamic_axes: DynamicAxes, nodes: Sequence[Node], outputs: Sequence[Edge]) -> Translation:
    # An axis is dynamic if its size changes with the inputs'. The zoom is large, so that no stride hides the change.
    specs = plan_for(model.net.graph, dynamic_axes.shapes(batch=1, steps=1, zoom=8), outputs).specs
    # A name belongs to the input that has it, or else to the blob's last value.
    owners = {edge.name: edge for edge in (*specs, *dynamic_axes.axes)}
    writer = Writer(model.net.graph.name or "net", list(owners))
    names = {edge: edge.name if owners[edge.name] == edge else writer.unused(edge.name) for edge in specs}

    values = {
        edge: _shaped(writer.add_input(names[edge], dynamic_axes.dimensions(edge)), edge, specs[edge])
        for edge in dynamic_axes.axes
    }
    for edge in outputs:
        writer.add_output(names[edge], _dimensions(edge, specs[edge], dynamic_axes, specs))
    for node in nodes:
        tops = _write_node(writer, model, node, [values[edge] for edge in node.bottoms], [names[e] for e in node.tops])
        values |= {edge: _shaped(top, edge, specs[edge]) for edge, top in zip(node.tops, tops, strict=True)}
    return Translation(writer.model, dynamic_axes, nodes, outputs, names)


def _write_node(writer: Writer, model: Model, node: Node, bottoms: list[Tensor], names: list[str]) -> list[Tensor]:
    """Writes one layer by its rule, and returns its tops.

    A recurrent state becomes an optional input and an output. The rule returns its new value after the tops.
    """
    blobs: dict[str, Any] = {}
    count, names = len(names), names[:]
    try:
        with located(node):
            for name, slot in node.slots.items():
                if slot.role is Role.CARRY:
                    shape: Dimensions = [slot.shape[0], f"{node.name}_streams", *slot.shape[2:]]
                    zeros = np.zeros((slot.shape[0], 1, *slot.shape[2:]))
                    blobs[name] = writer.add_input(writer.unused(f"{node.name}/{name}"), shape, zeros)
                    names.append(writer.unused(f"{node.name}/next_{name}"))
                    writer.add_output(names[-1], shape)
                else:
                    blobs[name] = np.asarray(view(slot, find(slot, model.params, model.state)))
            result = rules[type(node.layer)](node.layer, blobs, *bottoms)
    except DefinitionError as error:
        raise type(error)(f"{error} {_stop_before()}") from None
    tops = [result] if isinstance(result, Tensor) else list(result)
    writer.add_layer(node.name or node.type, dict(zip(names, tops[: len(names)], strict=True)))
    return tops[:count]


def _is_fixed(edge: Edge, spec: BlobSpec, axis: int) -> bool:
    return edge.shape[axis] == spec.shape[axis] and axis != spec.padded_axis


def _shaped(tensor: Tensor, edge: Edge, spec: BlobSpec) -> Tensor:
    tensor.declared = edge.shape
    tensor.shape = tuple(
        size if _is_fixed(edge, spec, axis) else size_of(tensor, axis) for axis, size in enumerate(edge.shape)
    )
    return tensor


def _dimensions(
    edge: Edge, spec: BlobSpec, dynamic_axes: DynamicAxes, specs: Mapping[Edge, BlobSpec]
) -> list[int | str]:
    """Returns an output's shape. Its first axis is the batch if there is one input, and the two grow alike."""
    found = [size if _is_fixed(edge, spec, axis) else f"{edge.name}_{axis}" for axis, size in enumerate(edge.shape)]
    if len(dynamic_axes.axes) == 1 and found and spec.padded_axis != 0:
        (source,) = dynamic_axes.axes
        if (source.shape[:1], specs[source].shape[:1]) == (edge.shape[:1], spec.shape[:1]):
            found[0] = dynamic_axes.dimensions(source)[0]
    return found


def _stop_before() -> str:
    return f"To stop before it, name earlier blobs with {advice(command='-blobs', otherwise='outputs=[...]')}."
