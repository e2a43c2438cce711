"""Exports the layers that map each value to one value."""

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.export.registry import Blobs, rule
from jcaffe.export.tensor import Tensor, filled, floats, op
from jcaffe.layers import Layer
from jcaffe.layers import activation as layers
from jcaffe.layers.forks.activation import CappedReLU, Mish

_OPERATORS: dict[type[Layer], str] = {
    layers.Sigmoid: "Sigmoid",
    layers.TanH: "Tanh",
    layers.BNLL: "Softplus",
    layers.AbsVal: "Abs",
}


@rule(*_OPERATORS)
def plain(layer: Layer, blobs: Blobs, x: Tensor) -> Tensor:
    return op(_OPERATORS[type(layer)], x)


@rule(layers.ReLU)
def relu(layer: layers.ReLU | CappedReLU, blobs: Blobs, x: Tensor) -> Tensor:
    return op("LeakyRelu", x, alpha=layer.negative_slope) if layer.negative_slope else op("Relu", x)


@rule(CappedReLU)
def capped_relu(layer: CappedReLU, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Min", relu(layer, blobs, x), layer.cap) if layer.negative_slope else op("Clip", x, 0.0, layer.cap)


@rule(layers.PReLU)
def prelu(layer: layers.PReLU, blobs: Blobs, x: Tensor) -> Tensor:
    return op("PRelu", x, blobs["weight"].reshape(-1, *(1,) * (x.ndim - 2)))


@rule(layers.ELU)
def elu(layer: layers.ELU, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Elu", x, alpha=layer.alpha) * layer.scale


@rule(layers.Swish)
def swish(layer: layers.Swish, blobs: Blobs, x: Tensor) -> Tensor:
    return x * op("Sigmoid", x * layer.beta)


@rule(Mish)
def mish(layer: Mish, blobs: Blobs, x: Tensor) -> Tensor:
    return x * op("Tanh", op("Softplus", x))


@rule(layers.Clip)
def clip(layer: layers.Clip, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Clip", x, layer.min, layer.max)


@rule(layers.Threshold)
def threshold(layer: layers.Threshold, blobs: Blobs, x: Tensor) -> Tensor:
    return floats(x > layer.threshold)


@rule(layers.Power)
def power(layer: layers.Power, blobs: Blobs, x: Tensor) -> Tensor:
    if layer.power * layer.scale == 0:
        return filled(x.shape, layer(np.zeros((), np.float32)))  # type: ignore[arg-type]
    base = x * layer.scale + layer.shift
    return base if layer.power == 1 else op("Pow", base, layer.power)


@rule(layers.Exp)
def exp(layer: layers.Exp, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Exp", (x * layer.scale + layer.shift) * layer.log_base)


@rule(layers.Log)
def log(layer: layers.Log, blobs: Blobs, x: Tensor) -> Tensor:
    return op("Log", x * layer.scale + layer.shift) * (1 / layer.log_base)


@rule(layers.Dropout)
def dropout(layer: layers.Dropout, blobs: Blobs, x: Tensor) -> Tensor:
    if layer.ratio:
        raise DefinitionError("it draws random numbers, in TRAIN or by sample_weights_test, and cannot be exported.")
    return x * layer.scale
