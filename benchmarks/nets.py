"""The classic classifiers, as published. Each function gives the scores of its classes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jcaffe.netspec import L, NetSpec, Top

# GoogLeNet's widths, stage by stage. Of each module: 1x1; 1x1 then 3x3; 1x1 then 5x5; pooling then 1x1.
INCEPTION_MODULES = (
    [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
)


def lenet() -> Top:
    x = _input(1, 28)
    for channels in (20, 50):
        x = _max_pool(L.Convolution(x, num_output=channels, kernel_size=5), size=2)
    return L.InnerProduct(_relu(L.InnerProduct(x, num_output=500)), num_output=10)


def alexnet() -> Top:
    x = _max_pool(_lrn(_convolve(_input(3, 227), 96, 11, stride=4, pad=0)))
    x = _max_pool(_lrn(_convolve(x, 256, 5, group=2)))
    for channels, group in ((384, 1), (384, 2), (256, 2)):
        x = _convolve(x, channels, 3, group=group)
    return _dense_head(_max_pool(x))


def googlenet() -> Top:
    x = _lrn(_max_pool(_convolve(_input(3, 224), 64, 7, stride=2)))
    x = _lrn(_convolve(_convolve(x, 64, 1), 192, 3))
    for modules in INCEPTION_MODULES:
        x = _max_pool(x)
        for ones, before_threes, threes, before_fives, fives, pooled in modules:
            x = L.Concat(
                _convolve(x, ones, 1),
                _convolve(_convolve(x, before_threes, 1), threes, 3),
                _convolve(_convolve(x, before_fives, 1), fives, 5),
                _convolve(_max_pool(x, stride=1, pad=1), pooled, 1),
            )
    x = L.Dropout(L.Pooling(x, pool="AVE", kernel_size=7), dropout_ratio=0.4, in_place=True)
    return L.InnerProduct(x, num_output=1000)


def resnet50() -> Top:
    x = _max_pool(_relu(_normalised(_input(3, 224), 64, 7, stride=2, bias_term=True)))
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            shortcut = x if block else _normalised(x, 4 * width, 1, stride=stride)
            x = _relu(_normalised(x, width, 1, stride=stride))
            x = _relu(_normalised(x, width, 3))
            x = _relu(L.Eltwise(shortcut, _normalised(x, 4 * width, 1)))
    return L.InnerProduct(L.Pooling(x, pool="AVE", kernel_size=7), num_output=1000)


def squeezenet() -> Top:
    """Version 1.1."""
    x = _convolve(_input(3, 227), 64, 3, stride=2, pad=0)
    for widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = _max_pool(x)
        for width in widths:
            squeezed = _convolve(x, width, 1)
            x = L.Concat(_convolve(squeezed, 4 * width, 1), _convolve(squeezed, 4 * width, 3))
    return L.Pooling(_convolve(L.Dropout(x, in_place=True), 1000, 1), pool="AVE", global_pooling=True)


def mobilenet() -> Top:
    """Version 1."""
    x, channels = _relu(_normalised(_input(3, 224), 32, 3, stride=2)), 32
    for width, blocks, first_stride in ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)):
        for block in range(blocks):
            x = _relu(_normalised(x, channels, 3, stride=1 if block else first_stride, group=channels))
            x, channels = _relu(_normalised(x, width, 1)), width
    return L.Convolution(L.Pooling(x, pool="AVE", global_pooling=True), num_output=1000, kernel_size=1)


def vgg16() -> Top:
    x = _input(3, 224)
    for channels, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            x = _convolve(x, channels, 3)
        x = _max_pool(x, size=2)
    return _dense_head(x)


NETS: dict[str, tuple[str, Callable[[], Top]]] = {
    "lenet": ("LeNet", lenet),
    "alexnet": ("AlexNet", alexnet),
    "googlenet": ("GoogLeNet", googlenet),
    "resnet50": ("ResNet-50", resnet50),
    "squeezenet": ("SqueezeNet 1.1", squeezenet),
    "mobilenet": ("MobileNet v1", mobilenet),
    "vgg16": ("VGG-16", vgg16),
}


def definition(name: str) -> NetSpec:
    """One of `NETS`, or the prototxt at this path."""
    if name not in NETS:
        return NetSpec(name, name=Path(name).stem)
    title, scores = NETS[name]
    n = NetSpec(name=title)
    n.prob = L.Softmax(scores())
    return n


def _input(channels: int, size: int) -> Top:
    return L.Input(shape=(1, channels, size, size))


def _relu(x: Top) -> Top:
    return L.ReLU(x, in_place=True)


def _lrn(x: Top) -> Top:
    return L.LRN(x, local_size=5, alpha=1e-4, beta=0.75)


def _max_pool(x: Top, size: int = 3, stride: int = 2, pad: int = 0) -> Top:
    return L.Pooling(x, pool="MAX", kernel_size=size, stride=stride, pad=pad)


def _linear(x: Top, channels: int, size: int, **settings: Any) -> Top:
    return L.Convolution(x, num_output=channels, kernel_size=size, **{"pad": size // 2} | settings)


def _convolve(x: Top, channels: int, size: int, **settings: Any) -> Top:
    return _relu(_linear(x, channels, size, **settings))


def _normalised(x: Top, channels: int, size: int, bias_term: bool = False, **settings: Any) -> Top:
    x = L.BatchNorm(_linear(x, channels, size, bias_term=bias_term, **settings), in_place=True)
    return L.Scale(x, bias_term=True, in_place=True)


def _dense_head(x: Top) -> Top:
    for _ in range(2):
        x = L.Dropout(_relu(L.InnerProduct(x, num_output=4096)), in_place=True)
    return L.InnerProduct(x, num_output=1000)
