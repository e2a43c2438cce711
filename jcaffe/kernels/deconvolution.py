"""Deconvolution."""

from jcaffe.kernels import convolution
from jcaffe.kernels.target import Target
from jcaffe.kernels.transposed import Transposed
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape


def choose(window: Window, groups: int, target: Target, shape: Shape, outputs: int) -> Transposed:
    """The fastest method for an input of `shape`."""
    return Transposed.of(window, groups, target, shape, outputs, convolution.choose)
