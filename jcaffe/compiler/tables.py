"""Lists what the optimiser may do with each layer class.

Every table is keyed by exact class. A subclass may compute something else, so it inherits no rewrite. To let a pass
handle another class, add a row. The mathematics of each row stays with its layer.
"""

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jcaffe.graph import Node, Shape
from jcaffe.kernels.target import Target
from jcaffe.layers import Layer, activation, loss, shape
from jcaffe.layers.activation import PReLU, ReLU
from jcaffe.layers.arithmetic import Bias, Eltwise, Scale
from jcaffe.layers.base import Reach
from jcaffe.layers.checks import axis_index
from jcaffe.layers.convolution import Convolution, Deconvolution
from jcaffe.layers.forks.activation import CappedReLU, Mish
from jcaffe.layers.forks.arithmetic import Axpy
from jcaffe.layers.forks.batch_norm import ScaledNorm
from jcaffe.layers.forks.convolution import ConvolutionDepthwise
from jcaffe.layers.forks.loss import L1Loss, SmoothL1Loss
from jcaffe.layers.forks.normalization import Normalize
from jcaffe.layers.forks.regions import PSROIPooling, ROIPooling
from jcaffe.layers.forks.resampling import Interp, Reorg, Upsample
from jcaffe.layers.forks.seg_accuracy import SegAccuracy
from jcaffe.layers.forks.shape import Permute, ShuffleChannel
from jcaffe.layers.linear import InnerProduct
from jcaffe.layers.normalization import LRN, MVN, BatchNorm
from jcaffe.layers.pooling import LOWEST, Pooling
from jcaffe.layers.shape import Concat

Condition = Callable[..., bool]
"""A function of a layer and the shapes of its bottoms."""


class Rule(NamedTuple):
    """A method of a layer, and the condition under which a pass may use it."""

    applies: Condition
    apply: Callable[..., Any]


class EpilogueSupport(NamedTuple):
    """Says what a layer's kernel can do to its result, beside clipping it, before that is stored."""

    applies: Condition
    residual: bool = True  # add another blob
    leaky: bool = True  # multiply negative values by a slope
    concat: bool = False  # write into its part of a wider blob
    on_accelerators: bool = False  # it gains there too, beyond what XLA fuses by itself


class Rounding(enum.Enum):
    """What the compiler rounds to bfloat16 around a layer, in mixed precision."""

    BOTTOMS = "its bottoms and its tops, always, as it multiplies in bfloat16"
    TOPS = "its tops, if all its bottoms are bfloat16. It computes in float32"
    NONE = "nothing. It takes bottoms of either type, and gives tops of theirs"


_FORWARD_CONVOLUTIONS = Convolution, ConvolutionDepthwise
_CONVOLUTIONS = *_FORWARD_CONVOLUTIONS, Deconvolution

KERNELS: dict[type, Callable[..., Layer]] = dict.fromkeys(_CONVOLUTIONS, Convolution.select_kernel)
"""Layers that choose an algorithm for their sizes. `(layer, target, *shapes)` gives the layer with it chosen."""

AFFINE: dict[type, Rule] = {cls: Rule(cls.is_affine, cls.affine) for cls in (BatchNorm, ScaledNorm, Scale, Bias)}
"""Layers that only scale and shift each channel. `apply(layer, blobs)` gives the `Affine`."""

FOLDS: dict[type, Rule] = {
    **dict.fromkeys(_FORWARD_CONVOLUTIONS, Rule(Convolution.is_single, Convolution.fold)),
    BatchNorm: Rule(BatchNorm.uses_batch_statistics, BatchNorm.fold),
}
"""Layers into which those can be folded. `apply(layer, blobs, affine)` gives the new blobs."""

EPILOGUES: dict[type, EpilogueSupport] = {
    **dict.fromkeys(_CONVOLUTIONS, EpilogueSupport(Convolution.is_single, concat=True)),
    BatchNorm: EpilogueSupport(BatchNorm.uses_batch_statistics, leaky=False, on_accelerators=True),
}
"""Layers that apply `call.epilogue`, so that the layers in the next three tables can be fused into them."""


def _clipped(slope: float, cap: float) -> dict[str, Any]:
    return {"slope": slope, "bounds": (-math.inf, cap)} if slope else {"bounds": (0.0, cap)}


ACTIVATIONS: dict[type, Callable[[Any, Node, Target], dict[str, Any] | None]] = {
    ReLU: lambda layer, *_: _clipped(layer.negative_slope, math.inf),
    CappedReLU: lambda layer, *_: _clipped(layer.negative_slope, layer.cap) if layer.cap > 0 else None,
    PReLU: lambda layer, node, _: {"slope": node.slots["weight"]},
}
"""Activations that an epilogue can compute. `(layer, node, target)` gives a `Fusion`'s `slope` and `bounds`, or None.

An epilogue passes no gradient at a bound. A layer that does must give None unless `target.inference` is true.
"""

SUMS: dict[type, Condition] = {Eltwise: lambda layer, *_: (layer.operation, layer.coefficients) == ("SUM", (1, 1))}
"""Layers that add two blobs of one shape."""

CONCATS: dict[type, Condition] = {Concat: lambda layer, *shapes: axis_index(layer.axis, shapes[0]) == 1}
"""Layers that join their bottoms' channels."""

REACH: dict[type, Callable[..., Reach | None]] = {
    **dict.fromkeys(_CONVOLUTIONS, Convolution.reach),
    Pooling: Pooling.reach,
}
"""Layers that slide a window, and give the same results if an image is extended downward and rightward."""

RESHAPES = frozenset({shape.Reshape, shape.Flatten})
"""Layers that only give their bottom's values another shape."""


def _are_alike(*shapes: Shape) -> bool:
    """Tells whether blobs differ only in axes of length 1, so that their values pair up however they are padded."""
    return len({tuple(size for size in each if size != 1) for each in shapes}) == 1


def _labels_are_alike(layer: Any, scores: Shape, labels: Shape, *_: Shape) -> bool:
    axis = axis_index(getattr(layer, "axis", 1), scores)
    return _are_alike(scores[:axis] + scores[axis + 1 :], labels)


HEEDS_LENGTHS: dict[type, Condition] = {
    **dict.fromkeys(
        (activation.Dropout, BatchNorm, ScaledNorm, LRN, shape.Crop, ROIPooling, PSROIPooling), lambda *_: True
    ),
    Pooling: lambda layer, *_: layer.pool != "STOCHASTIC" and not layer.with_mask,
    **dict.fromkeys((loss.SoftmaxWithLoss, loss.InfogainLoss, loss.Accuracy, SegAccuracy), _labels_are_alike),
    **dict.fromkeys(
        (loss.SigmoidCrossEntropyLoss, loss.EuclideanLoss, L1Loss, SmoothL1Loss), lambda _, *shapes: _are_alike(*shapes)
    ),
}
"""Layers that look beyond one position, and yet are right on images that are padded to a bucket.

They leave the padding out with `call.real`, `call.count`, `call.length` or `call.uniform`, or else read it as zeros.
"""

STRIDED: dict[type, Callable[..., Any]] = dict.fromkeys(_FORWARD_CONVOLUTIONS, Convolution.strided)
"""Layers that can compute only some rows and columns of their tops."""

BFLOAT16: dict[type, Rounding] = {
    **dict.fromkeys((*_CONVOLUTIONS, InnerProduct), Rounding.BOTTOMS),
    **dict.fromkeys((PReLU, activation.ELU, activation.Sigmoid, activation.TanH, activation.Swish), Rounding.TOPS),
    **dict.fromkeys((activation.BNLL, activation.Power, activation.Dropout, activation.Clip, Mish), Rounding.TOPS),
    **dict.fromkeys((Scale, Bias, Axpy, MVN, Normalize), Rounding.TOPS),
    **dict.fromkeys((ReLU, CappedReLU, activation.AbsVal, Eltwise, BatchNorm, ScaledNorm, LRN), Rounding.NONE),
    **dict.fromkeys((Pooling, ROIPooling, Interp, Upsample, Reorg, Permute, ShuffleChannel), Rounding.NONE),
    **dict.fromkeys(
        (Concat, shape.Slice, shape.Tile, shape.Split, shape.Flatten, shape.Reshape, shape.Crop), Rounding.NONE
    ),
}
"""Layers whose tops can be bfloat16. Every other layer takes and gives float32."""


def holds(table: dict[type, Any], layer: Layer, *shapes: Shape) -> bool:
    """Tells whether a table has a row for this layer's class, whose condition holds for bottoms of these shapes."""
    row = table.get(type(layer))
    return row is not None and getattr(row, "applies", row)(layer, *shapes)


def select_kernel(layer: Layer, target: Target, *shapes: Shape) -> Layer:
    """Returns the layer with its algorithm chosen for bottoms of these shapes."""
    return KERNELS[type(layer)](layer, target, *shapes) if type(layer) in KERNELS else layer


def reach(layer: Layer, *shapes: Shape) -> Reach | None:
    """Returns what a layer's window does at the edges of an image, or None if the image must keep its size.

    A user's class may have a `reach` method in place of a row, and likewise a `strided` method.
    """
    method = REACH.get(type(layer), vars(type(layer)).get("reach"))
    return method and method(layer, *shapes)


def beyond(layer: Layer, *shapes: Shape) -> float:
    """Returns the value that a layer reads beyond the edges of an image."""
    if type(layer) is Pooling and layer.pool == "MAX":  # global pooling too, which has no reach
        return LOWEST
    return found.beyond if (found := reach(layer, *shapes)) else 0.0


def strided(layer: Layer, every: Shape, *shapes: Shape) -> tuple[Layer, Shape] | None:
    """Returns a layer that makes only each `every`-th row and column, and the steps at which it reads its bottoms."""
    method = STRIDED.get(type(layer), vars(type(layer)).get("strided"))
    return method and method(layer, every, *shapes)
