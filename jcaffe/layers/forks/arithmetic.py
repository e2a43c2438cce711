"""Defines the forks' layers that add and multiply blobs."""

from dataclasses import dataclass

from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.graph import Shape
from jcaffe.layers.base import Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import same_shapes
from jcaffe.layers.registry import layer


@layer("Axpy")
@dataclass(frozen=True)
class Axpy(Layer):
    """y = a * x + b for bottoms (a, x, b), where a has one value for each channel of each sample. This is SENet's."""

    bottom_count = 3

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0

    def forward(self, call: Call, a: Array, x: Array, b: Array) -> Array:
        gates, shape = call.shape(a), call.shape(x)
        same_shapes([shape, call.shape(b)])
        if gates[:2] != shape[:2] or set(gates[2:]) - {1}:
            raise DefinitionError(f"its first bottom must have the shape {(*shape[:2], 1, 1)}, but has {gates}.")
        return call.align(a.reshape(shape[:2]), x, axis=0) * x + b
