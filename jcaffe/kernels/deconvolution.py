"""Deconvolution."""

from jcaffe.kernels import convolution
from jcaffe.kernels.target import Target
from jcaffe.kernels.transposed import Spread, Transposed
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape


def choose(window: Window, groups: int, target: Target, shape: Shape, outputs: int) -> Spread | Transposed:
    """The fastest method for an input of `shape`."""
    if target.tuned and target.inference and shape[-1] == outputs == groups > 1:
        return Spread(window, window.reached(shape[1:-1]))
    return Transposed.of(window, groups, target, shape, outputs, convolution.choose)
