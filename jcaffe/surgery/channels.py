"""Follows channels through a net, to find all that must go with one when it is pruned.

Every position on axis 1 of every blob gets a number. A layer that treats each channel alone passes the numbers on, and
one that pairs channels up, as Eltwise does, joins their numbers. Weights are labelled with the same numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jcaffe.graph import Edge, Graph, Node
from jcaffe.layers import Flow
from jcaffe.layers.activation import PReLU
from jcaffe.layers.arithmetic import Bias, Scale
from jcaffe.layers.checks import axis_index
from jcaffe.layers.convolution import Convolution, Deconvolution
from jcaffe.layers.forks.arithmetic import Axpy
from jcaffe.layers.forks.batch_norm import ScaledNorm
from jcaffe.layers.forks.convolution import ConvolutionDepthwise
from jcaffe.layers.forks.regions import ROIPooling
from jcaffe.layers.forks.resampling import Interp, Upsample
from jcaffe.layers.forks.ssd import PriorBox
from jcaffe.layers.linear import InnerProduct
from jcaffe.layers.normalization import LRN, MVN, BatchNorm
from jcaffe.layers.pooling import Pooling
from jcaffe.layers.shape import Concat, Crop, Flatten, Reshape, Silence, Slice
from jcaffe.surgery.draft import shapes_of

Labels = np.ndarray
"""The channel's number for each position along one axis."""


@dataclass(frozen=True)
class WeightLabels:
    """The channels that the axes of one array of weights belong to."""

    axes: dict[int, Labels] = field(default_factory=dict)
    groups: int = 1  # axis 0 is cut into so many blocks, and the labels of axis 1 list one block after another


@dataclass(frozen=True)
class Followed:
    """What a layer does with the channels of its bottoms."""

    tops: Sequence[Labels | None]  # None for a top whose channels cannot be pruned
    weights: dict[str, WeightLabels] = field(default_factory=dict)


class Channels:
    """The channels of a graph. Two positions have the same number if one cannot be pruned without the other."""

    def __init__(self, graph: Graph) -> None:
        self._parents: list[int] = []  # a disjoint-set forest
        self._edges: dict[Edge, Labels] = {}
        self._fixed: list[tuple[Labels, str]] = []
        self._shared: dict[tuple[str, str], tuple[Node, tuple[int, ...], WeightLabels]] = {}
        self.weights: dict[Node, dict[str, WeightLabels]] = {}
        for edge in graph.inputs:
            self._start_fixed(edge, f'they are tied to those of the input "{edge.name}"')
        for node in graph:
            self._follow(node)
        self._roots = np.array([self._root(number) for number in range(len(self._parents))], int)

    def numbers(self, labels: Labels | Edge) -> np.ndarray:
        """Returns the final numbers of some labels, or of a blob's channels."""
        return self._roots[self._edges[labels] if isinstance(labels, Edge) else labels]

    def obstacle(self, numbers: np.ndarray) -> str | None:
        """Returns the reason why one of these channels cannot be pruned, or None if all can."""
        return next((why for labels, why in self._fixed if np.isin(self.numbers(labels), numbers).any()), None)

    def new(self, count: int) -> Labels:
        """Returns labels for channels that a layer makes."""
        start = len(self._parents)
        self._parents.extend(range(start, start + count))
        return np.arange(start, start + count)

    def join(self, first: Labels, *others: Labels) -> Labels:
        """Ties labels of one length together position by position, and returns them."""
        for other in others:
            for a, b in zip(first.tolist(), other.tolist(), strict=True):
                self._parents[self._root(b)] = self._root(a)
        return first

    def fix(self, node: Node, *labels: Labels) -> None:
        """Records that these channels cannot be pruned because of a layer that reads them."""
        why = (
            f'layer "{node.name}" ({node.type}) reads them, and mixes channels or depends on their positions, so its '
            "other results would change. Remove or replace that layer first, or prune another"
        )
        self._fixed += [(each, why) for each in labels]

    def _root(self, number: int) -> int:
        while self._parents[number] != number:
            self._parents[number] = self._parents[self._parents[number]]
            number = self._parents[number]
        return number

    def _start_fixed(self, edge: Edge, why: str) -> None:
        self._edges[edge] = self.new(edge.shape[1] if len(edge.shape) > 1 else 0)
        self._fixed.append((self._edges[edge], why))

    def _follow(self, node: Node) -> None:
        bottoms = [self._edges[edge] for edge in node.bottoms]
        has_channels = bottoms and len(node.bottoms[0].shape) > 1
        followed = _RULES.get(type(node.layer), _by_flow)(self, node, *bottoms) if has_channels else None
        if followed is None:
            self.fix(node, *bottoms)
            followed = Followed([None] * len(node.tops))
        for edge, labels in zip(node.tops, followed.tops, strict=True):
            if labels is None:
                self._start_fixed(edge, f'they are tied to those that layer "{node.name}" ({node.type}) makes')
            else:
                self._edges[edge] = labels
            if edge.loss_weight:
                self._fixed.append((self._edges[edge], f'the blob "{edge.name}" has a loss weight'))
        self.weights[node] = followed.weights
        for name in node.slots:
            self._share(node, name, followed.weights.get(name, WeightLabels()))

    def _share(self, node: Node, name: str, own: WeightLabels) -> None:
        """Ties the channels of layers that share an array."""
        slot = node.slots[name]
        first, shape, other = self._shared.setdefault((slot.owner, slot.name), (node, slot.shape, own))
        if first is node:
            return
        if (shape, other.groups, other.axes.keys()) == (slot.shape, own.groups, own.axes.keys()):
            for axis, labels in own.axes.items():
                self.join(other.axes[axis], labels)
        else:
            why = (
                f'the layers "{first.name}" and "{node.name}" share weights for them, which they use in different ways'
            )
            self._fixed += [(labels, why) for labels in (*own.axes.values(), *other.axes.values())]


def is_depthwise(node: Node) -> bool:
    """Tells whether a layer is a convolution with a group for each channel of its bottom."""
    has_groups = isinstance(node.layer, ConvolutionDepthwise) or getattr(node.layer, "group", 1) > 1
    return isinstance(node.layer, Convolution) and has_groups and node.layer.group == node.bottoms[0].shape[1]


def _by_flow(channels: Channels, node: Node, *bottoms: Labels) -> Followed | None:
    """Follows any layer without weights that says it treats each channel alone, as activations and Eltwise do."""
    sizes = {edge.shape[1:2] for edge in (*node.bottoms, *node.tops)}
    if node.slots or len(sizes) > 1 or node.layer.flow((1,) * len(bottoms), *shapes_of(node)) != Flow(1):
        return None
    return _alike(channels, node, *bottoms)


def _alike(channels: Channels, node: Node, *bottoms: Labels) -> Followed:
    return Followed([channels.join(*bottoms)] * len(node.tops))


def _first_bottom(channels: Channels, node: Node, first: Labels, *others: Labels) -> Followed:
    channels.fix(node, *others)
    return Followed([first])


def _convolution(channels: Channels, node: Node, *bottoms: Labels) -> Followed | None:
    layer, is_transposed = node.layer, isinstance(node.layer, Deconvolution)
    if layer.geometry.channel_axis(node.bottoms[0].shape) != 1:
        return None
    inputs = channels.join(*bottoms)
    if is_depthwise(node):
        outputs = np.repeat(inputs, layer.filters.count // layer.group)
        weight = WeightLabels({0: inputs if is_transposed else outputs})
    else:
        outputs = channels.new(layer.filters.count)
        weight = WeightLabels(dict(enumerate((inputs, outputs) if is_transposed else (outputs, inputs))), layer.group)
    return Followed([outputs] * len(node.tops), {"weight": weight, "bias": WeightLabels({0: outputs})})


def _inner_product(channels: Channels, node: Node, bottom: Labels) -> Followed | None:
    layer, shape = node.layer, node.bottoms[0].shape
    if (axis := axis_index(layer.axis, shape)) != 1:
        return Followed([bottom]) if axis > 1 else None
    inputs, outputs = np.repeat(bottom, math.prod(shape[2:])), channels.new(layer.filters.count)
    weight = WeightLabels(dict(enumerate((inputs, outputs) if layer.transpose else (outputs, inputs))))
    return Followed([outputs], {"weight": weight, "bias": WeightLabels({0: outputs})})


def _batch_norm(channels: Channels, node: Node, bottom: Labels) -> Followed:
    return Followed([bottom], dict.fromkeys(("mean_sum", "variance_sum"), WeightLabels({0: bottom})))


def _scaled_norm(channels: Channels, node: Node, bottom: Labels) -> Followed:
    per_channel = ((name, blob.shape.index(-1)) for name, blob in node.layer.named if -1 in blob.shape)
    return Followed([bottom], {name: WeightLabels({axis: bottom}) for name, axis in per_channel})


def _prelu(channels: Channels, node: Node, bottom: Labels) -> Followed:
    return Followed([bottom], {} if node.layer.channel_shared else {"weight": WeightLabels({0: bottom})})


def _broadcasting(channels: Channels, node: Node, first: Labels, *operand: Labels) -> Followed | None:
    span = node.layer.span(*shapes_of(node))
    if 1 not in span:
        return _first_bottom(channels, node, first, *operand)
    if operand and span.start != 0:
        return None
    return Followed([channels.join(first, *operand)], dict.fromkeys(node.slots, WeightLabels({span.index(1): first})))


def _concat(channels: Channels, node: Node, *bottoms: Labels) -> Followed:
    along_channels = axis_index(node.layer.axis, node.bottoms[0].shape) == 1
    return Followed([np.concatenate(bottoms) if along_channels else channels.join(*bottoms)])


def _slice(channels: Channels, node: Node, bottom: Labels) -> Followed:
    if axis_index(node.layer.axis, node.bottoms[0].shape) != 1:
        return _alike(channels, node, bottom)
    return Followed(np.split(bottom, node.layer.points or node.layer.parts))


def _flatten(channels: Channels, node: Node, bottom: Labels) -> Followed | None:
    shape = node.bottoms[0].shape
    if axis_index(node.layer.axis, shape) == 0:
        return None
    return Followed([np.repeat(bottom, node.tops[0].shape[1] // shape[1])])


def _reshape(channels: Channels, node: Node, bottom: Labels) -> Followed | None:
    """Follows a Reshape of the whole blob that keeps the batch axis, and keeps or flattens the channels."""
    layer, shape, top = node.layer, node.bottoms[0].shape, node.tops[0].shape
    if (layer.axis, layer.num_axes) != (0, -1) or len(top) < 2 or top[0] != shape[0]:
        return None
    return Followed([np.repeat(bottom, top[1] // shape[1])]) if top[1] == shape[1] or len(top) == 2 else None


def _crop(channels: Channels, node: Node, first: Labels, _like: Labels) -> Followed | None:
    return Followed([first]) if axis_index(node.layer.axis, node.bottoms[0].shape) > 1 else None


def _within_channels(channels: Channels, node: Node, bottom: Labels) -> Followed | None:
    return None if node.layer.across_channels else Followed([bottom])


def _reads_no_values(channels: Channels, node: Node, *_: Labels) -> Followed:
    return Followed([None] * len(node.tops))


_RULES: dict[type, Callable[..., Any]] = {
    **dict.fromkeys((Convolution, ConvolutionDepthwise, Deconvolution), _convolution),
    InnerProduct: _inner_product,
    BatchNorm: _batch_norm,
    ScaledNorm: _scaled_norm,
    PReLU: _prelu,
    **dict.fromkeys((Scale, Bias), _broadcasting),
    **dict.fromkeys((Pooling, Upsample, Axpy), _alike),
    **dict.fromkeys((LRN, MVN), _within_channels),
    **dict.fromkeys((Silence, PriorBox), _reads_no_values),
    Concat: _concat,
    Slice: _slice,
    Flatten: _flatten,
    Reshape: _reshape,
    Crop: _crop,
    Interp: lambda channels, node, first, *_like: Followed([first]),
    ROIPooling: _first_bottom,
}
"""How to follow channels through each class. It is keyed by exact class, as a subclass may compute something else."""
