"""The steps that lead from the blobs that are fed to the blobs that are wanted, at the sizes that are fed."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.evaluate import effects, infer
from jcaffe.compiler.values import Form
from jcaffe.errors import DataError, Error, WeightsError, advice, located, quoted
from jcaffe.graph import Edge, Graph, Node, Role, Shape, Slot
from jcaffe.kernels.epilogue import UNBOUNDED
from jcaffe.kernels.target import Target
from jcaffe.layers import Flow, Layer
from jcaffe.layers.call import Sizes
from jcaffe.layers.sources import is_fed

Tree = dict[str, dict[str, Array]]
"""`params` or `state`: arrays by layer and blob."""


@dataclass(frozen=True)
class Fusion:
    """The nodes after a step that its kernel computes too, as an `Epilogue`."""

    nodes: tuple[Node, ...] = ()
    residual: Edge | None = None
    slope: float | Slot | None = None
    bounds: tuple[float, float] = UNBOUNDED
    columns: tuple[int, int] | None = None  # its start and the total, if it writes its part of a concatenation
    into: Edge | None = None  # the top of the step that wrote the part before


@dataclass(frozen=True)
class Step:
    """A node with its kernel chosen, the affine nodes after it that its weights absorb, and those that it fuses."""

    node: Node
    layer: Layer
    folded: tuple[Node, ...] = ()
    every: tuple[Shape, ...] = ()  # for each bottom, its steps down and across, if it reads only some pixels
    draws: bool = False  # it draws random numbers, which depend on the sizes of its blobs
    checks: bool = False  # it may report a fault in the data
    fusion: Fusion = Fusion()
    masks: bool = True  # false if its kernel leaves zeros in the padding, and ignores the gradient there

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node, *self.folded, *self.fusion.nodes)

    @property
    def bottoms(self) -> list[Edge]:
        """Those of its node, and then any that its fusion reads."""
        return [*self.node.bottoms, *filter(None, (self.fusion.residual, self.fusion.into))]

    @property
    def tops(self) -> list[Edge]:
        return self.nodes[-1].tops

    @property
    def prepares(self) -> bool:
        return bool(self.folded or self.fusion.nodes) or self.layer.prepares

    def gather(self, params: Tree, state: Tree) -> list[dict[str, Array]]:
        """The blobs of each of its nodes, as they are kept."""
        return [{name: find(slot, params, state) for name, slot in node.slots.items()} for node in self.nodes]

    def prepare(self, gathered: list[dict[str, Array]]) -> Mapping[str, Any]:
        """All its work on weights alone."""
        own, *others = (_as_declared(node, blobs) for node, blobs in zip(self.nodes, gathered, strict=True))
        for node, blobs in zip(self.folded, others, strict=False):
            own = self.layer.absorb(own, node.layer.affine(blobs))
        if (slope := self.fusion.slope) is None:
            return self.layer.prepare(own)
        slopes = next(filter(None, others[len(self.folded) :]))["weight"] if isinstance(slope, Slot) else slope
        return {**self.layer.prepare(own), "slope": jnp.full(self.node.tops[0].shape[1], slopes, jnp.float32)}


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    forms: Mapping[Edge, Form]
    fed: frozenset[Edge]
    wanted: frozenset[Edge]

    @cached_property
    def read(self) -> tuple[Edge, ...]:
        """The blobs that its steps read."""
        return tuple(self.readers)

    @cached_property
    def readers(self) -> Counter[Edge]:
        """How often each blob is read."""
        return Counter(edge for step in self.steps for edge in step.bottoms)

    @property
    def weight_count(self) -> int:
        """The values in its layers' blobs. A shared blob counts for each layer that has it."""
        return sum(math.prod(slot.shape) for step in self.steps for node in step.nodes for slot in node.slots.values())

    def keeps_planes(self, node: Node) -> bool:
        """Whether the node takes rows and columns one by one, and leaves both in place."""
        shapes = self.shapes(node)
        return all(node.layer.flow((axis,) * len(shapes), *shapes) == Flow(axis) for axis in (2, 3))

    def shapes(self, node: Node) -> list[tuple[int, ...]]:
        """Those of the node's bottoms."""
        return [self.forms[edge].shape for edge in node.bottoms]


def make_plan(graph: Graph, fed: Mapping[Edge, Form], wanted: Iterable[Edge], target: Target, sizes: Sizes) -> Plan:
    wanted = frozenset(wanted)
    nodes, missing = trace_back(graph, wanted, fed)
    if missing:
        names = [edge.name for edge in missing]
        raise DataError(
            f"The net needs the input {quoted(names)}, but was given {quoted(e.name for e in fed) or 'none'}."
        )
    forms, steps = dict(fed), []
    for node in nodes:
        bottoms = tuple(forms[edge] for edge in node.bottoms)
        call = node.layer, bottoms, len(node.tops), sizes if node.layer.grows else None
        try:
            _check_weights_fit(node, bottoms)
            _, tops = infer(*call)
        except Error as error:
            raise DataError(f"{node}: {error}{_describe(fed)}") from error.__cause__
        for edge, form in zip(node.tops, tops, strict=True):
            forms.setdefault(edge, form)
        draws, checks = effects(*call)
        steps.append(
            Step(node, node.layer.tuned(target, *(form.shape for form in bottoms)), draws=draws, checks=checks)
        )
    return Plan(tuple(steps), forms, frozenset(fed), wanted)


def trace_back(graph: Graph, wanted: Iterable[Edge], fed: Iterable[Edge] = ()) -> tuple[list[Node], list[Edge]]:
    """The nodes that must run for `wanted`, and the inputs that they need beside those `fed`. Both in file order."""
    needed, fed, nodes = set(wanted), set(fed), []
    for node in reversed(graph.nodes):
        if not is_fed(node.layer) and any(top in needed and top not in fed for top in node.tops):
            nodes.append(node)
            needed.update(node.bottoms)
    return nodes[::-1], [edge for edge in graph.edges if is_input(edge) and edge in needed and edge not in fed]


def reachable_outputs(graph: Graph, fed: Iterable[Edge]) -> list[Edge]:
    """The outputs that need only `fed`. In place of the others, such as a loss, what they read that does."""
    fed, known, found = set(fed), set(fed), []
    for node in graph:
        if not is_fed(node.layer) and known.issuperset(node.bottoms):
            known.update(node.tops)
        elif node.tops:
            found += [edge for edge in node.bottoms if edge in known - fed]
    return list(dict.fromkeys([*(edge for edge in graph.outputs if edge in known), *found]))


def is_input(edge: Edge) -> bool:
    return edge.producer is None or is_fed(edge.producer.node.layer)


def find(slot: Slot, params: Tree, state: Tree) -> Array:
    which, tree = ("params", params) if slot.role is Role.LEARNED else ("state", state)
    try:
        return tree[slot.owner][slot.name]
    except (KeyError, TypeError):
        raise WeightsError(
            f'There is no {which}["{slot.owner}"]["{slot.name}"]. Get params and state, in that order, from net.init() '
            "or net.load_weights()."
        ) from None


def view(slot: Slot, array: Array) -> Array:
    """A kept array as the slot's layer sees it. A carry has whatever size the last call left."""
    array = jnp.asarray(array, jnp.float32)
    if slot.role is Role.CARRY or array.shape == slot.shape:
        return array
    if slot.owned or array.size != math.prod(slot.shape):
        raise WeightsError(f'its "{slot.name}" needs the shape {slot.shape}, but was given {array.shape}.')
    return array.reshape(slot.shape)


def _as_declared(node: Node, blobs: Mapping[str, Array]) -> Mapping[str, Array]:
    with located(node):
        return {name: view(slot, blobs[name]) for name, slot in node.slots.items()}


def _check_weights_fit(node: Node, bottoms: tuple[Form, ...]) -> None:
    shapes = [form.shape for form in bottoms]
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


def _describe(fed: Mapping[Edge, Form]) -> str:
    """The inputs that are not as declared, which is where the trouble starts."""
    text = ""
    for edge, (shape, _, octrees) in fed.items():
        if shape != edge.shape and not octrees:
            text += f' The input "{edge.name}" has the shape {shape}, where the net has {edge.shape}.'
            if len(shape) == len(edge.shape) - 1:
                text += " It may lack the batch or channel axis."
            elif len(shape) == len(edge.shape) == 4 and shape[1] != edge.shape[1] == shape[3]:
                text += " It looks like NHWC, but Caffe's order is NCHW"
                text += advice(command=".", otherwise=": pass x.transpose(0, 3, 1, 2).")
    return text
