"""Describes how Caffe's backward pass treats blobs and weights that were edited after the forward pass.

Most of its layers read their bottoms and weights again, and so are differentiated at the new values. The tables here
list the others, from each layer's `Backward_cpu`.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.formats.schema import EltwiseParameter, LayerParameter
from jcaffe.graph import Edge, Node

# Layers that keep what they need from the forward pass, and the positions of the bottoms that they do read again.
_READ_AGAIN: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("BatchNorm", "EuclideanLoss", "Pooling", "SPP", "SmoothL1Loss"), ()),
    **dict.fromkeys(("SoftmaxWithLoss", "SigmoidCrossEntropyLoss", "ROIPooling", "PSROIPooling"), (1,)),
    "InfogainLoss": (1, 2),
    "ContrastiveLoss": (2,),
}
_COPY_IF_IN_PLACE = "PReLU", "Scale"

# Layers that mix what they kept with what they read again, so that the result is the gradient at no point.
_MIX_WITH_TOPS = "LRN", "MVN", "Normalize"
_MIX = (*_MIX_WITH_TOPS, "HingeLoss", "LSTM", "RNN")


def _power(spec: LayerParameter, x: np.ndarray, y: np.ndarray, diff: np.ndarray) -> np.ndarray:
    power, scale, shift = spec.power_param.power, spec.power_param.scale, spec.power_param.shift
    if power in (1, 2) or not power * scale:
        return diff * power * scale * (scale * x + shift if power == 2 else 1)
    return diff * power * scale * y / (scale * x + shift)


def _exp(spec: LayerParameter, x: np.ndarray, y: np.ndarray, diff: np.ndarray) -> np.ndarray:
    param = spec.exp_param
    return diff * y * param.scale * (1 if param.base == -1 else math.log(param.base))


FROM_TOPS: dict[str, Callable[[LayerParameter, Any, Any, Any], np.ndarray]] = {
    "ELU": lambda spec, x, y, diff: diff * np.where(x > 0, 1, y + spec.elu_param.alpha),
    "Exp": _exp,
    "Power": _power,
    "Sigmoid": lambda spec, x, y, diff: diff * y * (1 - y),
    "Softmax": lambda spec, x, y, diff: y * (diff - (diff * y).sum(spec.softmax_param.axis, keepdims=True)),
    "TanH": lambda spec, x, y, diff: diff * (1 - y * y),
}
"""Layers that read their top. Each gives the bottom's diff from the settings, bottom, top and top diff."""


def read_again(node: Node) -> list[Edge]:
    """Returns the bottoms and tops whose present values count in the node's backward pass."""
    if node.type in FROM_TOPS or node.type in _MIX_WITH_TOPS:
        return [*node.bottoms, *node.tops]
    if node.type == "Eltwise" and node.spec.eltwise_param.operation == EltwiseParameter.MAX:
        return []
    if node.type in _COPY_IF_IN_PLACE and node.tops[0].name == node.bottoms[0].name:
        return list(node.bottoms[1:])
    return [edge for place, edge in enumerate(node.bottoms) if place in _READ_AGAIN.get(node.type, (place,))]


def check_edit_supported(node: Node, edited: Collection[Edge]) -> None:
    """Raises `DataError` for an edit after which our gradient would differ from Caffe's.

    `edited` holds the edited blobs. If it is empty, the layer's weights were edited.
    """
    if node.type in _MIX:
        what = f'the blob "{next(iter(edited)).name}" has' if edited else "its weights have"
        raise DataError(
            f"{node}: {what} changed since its forward pass, and Caffe's backward pass would mix the old values with "
            "the new. Not supported: call forward again first, or restore the values."
        )
