"""Exports the normalization layers and Softmax."""

from typing import Any

import numpy as np

from jcaffe.export.registry import Blobs, rule
from jcaffe.export.rules.arithmetic import aligned
from jcaffe.export.tensor import Tensor, op
from jcaffe.layers.forks.batch_norm import ScaledNorm
from jcaffe.layers.forks.normalization import FaceNormalize, Normalize
from jcaffe.layers.normalization import LRN, MVN, BatchNorm, Softmax


@rule(BatchNorm)
def batch_norm(layer: BatchNorm, blobs: Any, x: Tensor) -> Tensor:
    if layer.use_global_stats:
        scale, shift = (aligned(np.asarray(each), x) for each in layer.affine(blobs))
        return x * scale + shift
    axes = [axis for axis in range(x.ndim) if axis != 1]
    centred = x - x.mean(axes)
    return centred / op("Sqrt", (centred * centred).mean(axes) + layer.eps)


@rule(ScaledNorm)
def scaled_norm(layer: ScaledNorm, blobs: Blobs, x: Tensor) -> Tensor:
    learned = {name: aligned(blobs[name].ravel(), x) for name in ("weight", "bias") if name in blobs}
    return (batch_norm(layer.norm, blobs, x) if layer.norm else x) * learned["weight"] + learned.get("bias", 0)


@rule(LRN)
def lrn(layer: LRN, blobs: Blobs, x: Tensor) -> Tensor:
    if layer.across_channels:
        return op("LRN", x, size=layer.size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
    mean = op("AveragePool", x * x, kernel_shape=[layer.size] * 2, pads=[layer.size // 2] * 4, count_include_pad=1)
    return x * op("Pow", mean * layer.alpha + layer.k, -layer.beta)


@rule(MVN)
def mvn(layer: MVN, blobs: Blobs, x: Tensor) -> Tensor:
    axes = range(1 if layer.across_channels else 2, max(x.ndim, 4))
    x = x.reshape(*x.shape, *(1,) * (4 - x.ndim)) if x.ndim < 4 else x
    centred = x - x.mean(axes)
    return centred / (op("Sqrt", (centred * centred).mean(axes)) + layer.eps) if layer.normalize_variance else centred


@rule(Normalize)
def normalize(layer: Normalize, blobs: Blobs, x: Tensor) -> Tensor:
    y = x / op("Sqrt", (x * x).sum(range(1, x.ndim) if layer.across_spatial else [1]) + layer.eps)
    return y * aligned(blobs["weight"], x) if blobs else y


@rule(FaceNormalize)
def face_normalize(layer: FaceNormalize, blobs: Blobs, x: Tensor) -> list[Tensor]:
    x = x.reshape(*x.shape, *(1,) * (4 - x.ndim)) if x.ndim < 4 else x
    total = (op("Abs", x) if layer.is_l1 else x * x).sum([1]) + layer.eps
    norm = total if layer.is_l1 else op("Sqrt", total)
    return [x / norm, norm]


@rule(Softmax)
def softmax(layer: Softmax, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Softmax", x, axis=layer.axis)
