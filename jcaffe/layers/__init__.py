"""The layers, one file a family, and what is needed to write another."""

from jcaffe.layers import (  # noqa: F401  (importing a family registers its layers)
    activation,
    arithmetic,
    convolution,
    data,
    linear,
    loss,
    normalization,
    pooling,
    recurrent,
    selection,
    shape,
    sources,
)
from jcaffe.layers.base import MANY, Affine, Blob, Elementwise, Flow, Layer, Layout, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.fillers import Filler
from jcaffe.layers.registry import layer

__all__ = ["MANY", "Affine", "Blob", "Call", "Elementwise", "Filler", "Flow", "Layer", "Layout", "Mixing", "layer"]
