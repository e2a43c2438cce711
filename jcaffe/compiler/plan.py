"""Plans the steps that lead from the blobs that are fed to those that are fetched, at the sizes that are fed."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from jcaffe.compiler import tables
from jcaffe.compiler.dependencies import trace_back
from jcaffe.compiler.inference import Infer, infer_layer
from jcaffe.compiler.steps import Step
from jcaffe.compiler.values import BlobSpec
from jcaffe.errors import DataError, Error, advice, quoted
from jcaffe.graph import Edge, Graph, Node, Role, Shape
from jcaffe.kernels.target import Target
from jcaffe.layers import Flow
from jcaffe.layers.base import Growing
from jcaffe.layers.call import Sizes


@dataclass(frozen=True)
class Plan:
    """The steps of one program in order, and the spec of every blob in it."""

    steps: tuple[Step, ...]
    specs: Mapping[Edge, BlobSpec]
    feeds: frozenset[Edge]
    fetches: frozenset[Edge]
    infer: Infer  # what inferred the specs

    @cached_property
    def readers(self) -> Counter[Edge]:
        """Counts how often each blob is read."""
        return Counter(edge for step in self.steps for edge in step.bottoms)

    @property
    def weight_count(self) -> int:
        """Counts the values in its layers' blobs. A shared blob counts for each layer that has it."""
        return sum(math.prod(slot.shape) for step in self.steps for node in step.nodes for slot in node.slots.values())

    def shapes(self, node: Node) -> list[Shape]:
        """Returns the shapes of a node's bottoms."""
        return [self.specs[edge].shape for edge in node.bottoms]

    def keeps_planes(self, node: Node) -> bool:
        """Tells whether a node takes rows and columns one by one, and leaves both in place."""
        shapes = self.shapes(node)
        return all(node.layer.flow((axis,) * len(shapes), *shapes) == Flow(axis) for axis in (2, 3))

    def peak_bytes(self, shapes: Mapping[Edge, Shape]) -> int:
        """Returns the most memory that the computed blobs take at one time, if they have these shapes."""
        alive, most = set(self.fetches), 0
        for step in reversed(self.steps):
            alive.update(step.bottoms)
            most = max(most, sum(4 * math.prod(shapes[edge]) for edge in alive - self.feeds))
            alive.difference_update(step.tops)
        return most


def make_plan(
    graph: Graph,
    feeds: Mapping[Edge, BlobSpec],
    fetches: Iterable[Edge],
    target: Target,
    sizes: Sizes,
    infer: Infer = infer_layer,
) -> Plan:
    """Returns a plan with a step for each node that `fetches` need.

    Raises `DataError` if an input is missing, or a layer cannot take the shapes that reach it.
    """
    fetches = frozenset(fetches)
    nodes, missing = trace_back(graph, fetches, feeds)
    if missing:
        needed, given = (quoted(edge.name for edge in edges) for edges in (missing, feeds))
        raise DataError(f"The net needs the input {needed}, but was given {given or 'none'}.")
    specs, steps = dict(feeds), []
    for node in nodes:
        bottoms = tuple(specs[edge] for edge in node.bottoms)
        try:
            _check_weights_fit(node, bottoms)
            inferred = infer(node.layer, bottoms, len(node.tops), sizes if isinstance(node.layer, Growing) else None)
        except Error as error:
            raise DataError(f"{node}: {error}{_describe(feeds)}") from error.__cause__
        for edge, spec in zip(node.tops, inferred.tops, strict=True):
            specs.setdefault(edge, spec)
        layer = tables.select_kernel(node.layer, target, *(spec.shape for spec in bottoms))
        steps.append(Step(node, layer, inferred.draws, inferred.checks, inferred.updates, target.dtype))
    return Plan(tuple(steps), specs, frozenset(feeds), fetches, infer)


def _check_weights_fit(node: Node, bottoms: tuple[BlobSpec, ...]) -> None:
    shapes = [spec.shape for spec in bottoms]
    found, declared = (" and ".join(map(str, each)) for each in (shapes, [edge.shape for edge in node.bottoms]))
    try:
        blobs = node.layer.blobs(*shapes)
    except Error as error:
        raise DataError(f"{error} It was built for {declared}.") from None
    for name, blob in blobs.items():
        if blob.role is not Role.CARRY and blob.shape != node.slots[name].shape:
            raise DataError(
                f'it is given the shape {found}, but needs {declared} or another that fits its "{name}" of shape '
                f"{node.slots[name].shape}. This one would take {blob.shape}."
            )


def _describe(feeds: Mapping[Edge, BlobSpec]) -> str:
    """Describes the inputs that are not as declared, which is where the trouble starts."""
    text = ""
    for edge, (shape, _, structure) in feeds.items():
        if shape != edge.shape and not structure:
            text += f' The input "{edge.name}" has the shape {shape}, where the net has {edge.shape}.'
            if len(shape) == len(edge.shape) - 1:
                text += " It may lack the batch or channel axis."
            elif len(shape) == len(edge.shape) == 4 and shape[1] != edge.shape[1] == shape[3]:
                text += " It looks like NHWC, but Caffe's order is NCHW"
                text += advice(command=".", otherwise=": pass x.transpose(0, 3, 1, 2).")
    return text
