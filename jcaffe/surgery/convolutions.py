"""Turns InnerProduct layers into convolutions, so that a classifier can slide over a larger image."""

import math

from google.protobuf.message import Message

from jcaffe.errors import DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Edge, Node, Shape
from jcaffe.layers.arithmetic import Bias, Eltwise, Scale
from jcaffe.layers.base import Pointwise
from jcaffe.layers.checks import axis_index
from jcaffe.layers.forks.batch_norm import ScaledNorm
from jcaffe.layers.linear import InnerProduct
from jcaffe.layers.loss import Accuracy, SoftmaxWithLoss
from jcaffe.layers.normalization import BatchNorm, Softmax
from jcaffe.layers.shape import Concat, Flatten, Reshape, Silence, Slice
from jcaffe.netspec import L
from jcaffe.runtime import Model
from jcaffe.surgery.draft import POINTWISE_TYPES, Draft
from jcaffe.surgery.insertion import insert_before
from jcaffe.surgery.removal import bypass

_KEEP_RANK = BatchNorm, ScaledNorm, Scale, Bias, Softmax, Eltwise, Concat, Slice
"""Layers that pass more axes of length 1 on from their bottoms to their tops, as pointwise layers do."""

_TAKE_ANY_RANK = InnerProduct, SoftmaxWithLoss, Accuracy, Silence
"""Layers whose tops stay the same when their first bottom gets more axes of length 1."""


def inner_product_to_convolution(model: Model, *layers: str) -> Model:
    """Returns the model with these InnerProduct layers, by default all, as Convolution layers with the same names.

    Each kernel covers its whole bottom, and a Flatten before it is removed. On inputs of the net's own shape the
    outputs have the same values, with the shape (N, C, 1, 1) for (N, C). A larger image gives a map of them.

    Raises:
        DefinitionError: a layer is no plain InnerProduct, or shares its weights with one that is not converted.
    """
    draft = Draft(model)
    chosen = {draft.node(name) for name in layers} or {node for node in draft.graph if type(node.layer) is InnerProduct}
    _check_convertible(draft, chosen)
    flattens = {node for node in draft.graph if _only_feeds(draft, node, chosen)}
    shapes: dict[Edge, Shape] = {}  # the new shape of each blob that gains axes
    needs_old_shape = []
    for node in draft.graph:
        bottoms = [shapes.get(edge, edge.shape) for edge in node.bottoms]
        gained = [edge for edge in node.bottoms if edge in shapes]
        if node in chosen:
            if (top := _convert(draft, node, bottoms[0])) != node.tops[0].shape:
                shapes[node.tops[0]] = top
        elif node in flattens or (gained and isinstance(node.layer, Pointwise) and len(bottoms) == 1):
            shapes |= dict.fromkeys(node.tops, bottoms[0])
        elif gained and _keeps_rank(node, bottoms):
            _count_axes_from_front(draft, node)
            shapes |= {top: top.shape + bottoms[0][len(top.shape) :] for top in node.tops}
        elif gained and type(node.layer) in _TAKE_ANY_RANK:
            _count_axes_from_front(draft, node)
        else:
            needs_old_shape += [(node, edge) for edge in dict.fromkeys(gained)]
    draft.check_other_phases({edge.name for edge in shapes}, _passes_axes_on, _takes_any_axes)
    for node, edge in needs_old_shape:
        name, flatten = draft.unused(f"{edge.name}_flat"), L.Flatten(axis=len(edge.shape) - 1)
        readers = draft.with_twins(node)
        insert_before(draft, name, flatten, readers, [readers[0].spec.bottom[node.bottoms.index(edge)]])
    bypass(draft, {entry for node in flattens for entry in draft.with_twins(node)})
    return draft.finish()


def _check_convertible(draft: Draft, chosen: set[Node]) -> None:
    if not chosen:
        raise DefinitionError("The net has no InnerProduct layer to convert.")
    for node in (node for node in draft.graph if node in chosen):
        if type(node.layer) is not InnerProduct:
            raise DefinitionError(f'Layer "{node.name}" ({node.type}) is not a plain InnerProduct layer.')
        weight = node.slots["weight"]
        for other in draft.graph:
            shares = any((slot.owner, slot.name) == (weight.owner, weight.name) for slot in other.stored)
            if shares and (other not in chosen or getattr(other.layer, "transpose", None) != node.layer.transpose):
                raise DefinitionError(
                    f'Layer "{node.name}" shares its weights with "{other.name}". They can be converted only '
                    "together, and only if they agree on transpose."
                )


def _only_feeds(draft: Draft, node: Node, chosen: set[Node]) -> bool:
    """Tells whether a layer flattens a blob only for the chosen layers, with at most Dropout and the like between."""
    if type(node.layer) not in (Flatten, Reshape) or not node.tops[0].shape:
        return False
    shape, top = node.bottoms[0].shape, node.tops[0].shape
    axis, edges = len(top) - 1, [node.tops[0]]
    for edge in edges:
        if not edge.consumers or edge.loss_weight or draft.is_output(edge):
            return False
        for reader, _ in edge.consumers:
            if isinstance(reader.layer, Pointwise) and not reader.slots and len(reader.bottoms) == 1:
                edges += reader.tops
            elif reader not in chosen or axis_index(reader.layer.axis, top) != axis:
                return False
    return len(shape) > axis and top == (*shape[:axis], math.prod(shape[axis:]))


def _convert(draft: Draft, node: Node, bottom: Shape) -> Shape:
    """Rewrites an InnerProduct whose bottom now has this shape as a Convolution. Returns the shape of its top."""
    axis, count = axis_index(node.layer.axis, node.bottoms[0].shape), node.layer.filters.count
    kernel, arrays = bottom[axis + 1 :], draft.weights[node.weights_name]
    if arrays["weight"].ndim == 2 and draft.graph[node.weights_name] is node:
        weight = arrays["weight"].T if node.layer.transpose else arrays["weight"]
        arrays["weight"] = weight.reshape(count, *bottom[axis:])
    for spec in (entry.spec for entry in draft.with_twins(node)):
        kept = ("num_output", "bias_term", "weight_filler", "bias_filler")
        settings = {field.name: value for field, value in spec.inner_product_param.ListFields() if field.name in kept}
        sizes = kernel if len(set(kernel)) > 1 else kernel[:1] or (1,)
        param = schema.ConvolutionParameter(kernel_size=sizes, axis=None if axis == 1 else axis, **settings)
        spec.type = "Convolution"
        spec.convolution_param.CopyFrom(param)
        spec.ClearField("inner_product_param")
    return (*bottom[:axis], count, *[1] * len(kernel))


def _keeps_rank(node: Node, bottoms: list[Shape]) -> bool:
    if isinstance(node.layer, Scale | Bias) and (len(bottoms) > 1 or node.layer.num_axes == -1):
        return False
    return type(node.layer) in _KEEP_RANK and len({len(shape) for shape in bottoms}) == 1


def _count_axes_from_front(draft: Draft, node: Node) -> None:
    """Rewrites a negative `axis`, which would mean another axis once the bottom has more."""
    for entry in draft.with_twins(node):
        for block in _with_negative_axis(entry.spec):
            block.axis += len(node.bottoms[0].shape)


def _with_negative_axis(spec: LayerParameter) -> list[schema.SoftmaxParameter]:
    return [block for _, block in spec.ListFields() if isinstance(block, Message) and getattr(block, "axis", 0) < 0]  # type: ignore[misc]


def _passes_axes_on(spec: LayerParameter) -> bool:
    return (
        len(spec.bottom) == 1 and spec.type in (*POINTWISE_TYPES, "Softmax", "Split") and not _with_negative_axis(spec)
    )


def _takes_any_axes(spec: LayerParameter) -> bool:
    return spec.type in ("InnerProduct", "SoftmaxWithLoss", "Accuracy", "Silence") and not _with_negative_axis(spec)
