"""Counts each layer's floating-point operations by OpenCV's formulas, which do not describe what jcaffe runs."""

import math

from jcaffe.errors import DefinitionError
from jcaffe.graph import Node

_PER_VALUE = {"AbsVal": 1, "BatchNorm": 3, "BNLL": 5, "ELU": 2, "PReLU": 1, "ReLU": 1, "ReLU6": 2, "Scale": 2}
_PER_VALUE |= {"Sigmoid": 3, "Softmax": 4, "TanH": 1}
_PER_VALUE |= dict.fromkeys(("Concat", "Crop", "DetectionOutput", "Dropout", "Flatten", "Normalize", "Permute"), 0)
_PER_VALUE |= dict.fromkeys(("Proposal", "Reshape", "ShuffleChannel", "Silence", "Slice", "Split"), 0)


def flops(node: Node) -> int:
    """Returns what `cv2.dnn.Net.getFLOPS` gives for this layer."""
    if _PER_VALUE.get(node.type) == 0:
        return 0
    bottom, top = (math.prod(edges[0].shape) if edges else 0 for edges in (node.bottoms, node.tops))
    match node.type:
        case "Convolution" | "ConvolutionDepthwise":  # it takes no notice of groups
            return top * (2 * math.prod(node.stored[0].shape[2:]) * node.bottoms[0].shape[1] + 1)
        case "Deconvolution":
            return 2 * bottom * math.prod(node.stored[0].shape[2:]) * node.bottoms[0].shape[1]
        case "InnerProduct":
            return 3 * top * node.stored[0].shape[1]
        case "Eltwise":
            return top * len(node.bottoms)
        case "Power":
            return top * (2 if node.spec.power_param.power == 1 else 10)
        case "Pooling":
            param = node.spec.pooling_param
            area = (param.kernel_h or param.kernel_size or 1) * (param.kernel_w or param.kernel_size or 1)
            return top * (area + (param.pool != param.MAX))
        case "LRN":
            size, channels = node.spec.lrn_param.local_size, node.bottoms[0].shape[1]
            if node.spec.lrn_param.norm_region:
                return top * (2 * size * size + 2)
            reach, plane = (size - 1) // 2, math.prod(node.bottoms[0].shape[2:])
            ends = max(channels - reach, 0) + max(channels - reach - 1, 0)
            return 4 * top + 2 * min(reach, channels) * top // channels + ends * plane
        case "PriorBox":
            return top
        case kind if kind in _PER_VALUE:
            return top * _PER_VALUE[kind]
    raise DefinitionError(
        f"{node}: Not supported: getFLOPS for this type. jcaffe.view.summary counts a net's multiply-adds."
    )
