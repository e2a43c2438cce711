"""Defines the layers that select values or rows depending on the data."""

import math
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import MANY, Axes, Flow, Layer, Layout, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, positive, top_for_each_bottom
from jcaffe.layers.functions import as_rows, indices, propagate_nan, refuse_nan
from jcaffe.layers.registry import layer
from jcaffe.padded import Padded


@layer("ArgMax")
@dataclass(frozen=True)
class ArgMax(Layer):
    """Finds the indices of the `top_k` largest values, largest first.
    Of equal values, the one with the highest index wins.

    With `axis`, that axis becomes top_k and `out_max_val` gives the values instead. Without, the search is over each
    whole sample, and the top is (N, 1, top_k), or (N, 2, top_k) with the values too, with 1s up to the bottom's rank.
    """

    top_k: int
    axis: int | None
    out_max_val: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.argmax_param
        return cls(positive(param.top_k, "top_k"), param.axis if param.HasField("axis") else None, param.out_max_val)

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.CAFFE if self.axis is None else Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0 if self.axis is None else axis != axis_index(self.axis, shape)

    def forward(self, call: Call, x: Array) -> Array:
        if self.axis is not None:
            axis = call.axis(self.axis, x)
            positions, values = self._top_k(jnp.moveaxis(x, axis, -1))
            return jnp.moveaxis(values if self.out_max_val else positions, -1, axis)
        best = self._top_k(as_rows(x))
        y = jnp.stack(best if self.out_max_val else best[:1], axis=1)
        return y.reshape(y.shape + (1,) * (x.ndim - 3))

    def _top_k(self, x: Array) -> tuple[Array, Array]:
        if self.top_k > x.shape[-1]:
            raise DefinitionError(f"its top_k is {self.top_k}, but it has only {x.shape[-1]} values to choose from.")
        flipped = lax.stop_gradient(x[..., ::-1]) + 0.0  # both searches prefer the lowest index; -0 becomes 0
        found = flipped.argmax(-1, keepdims=True) if self.top_k == 1 else lax.top_k(flipped, self.top_k)[1]
        positions = x.shape[-1] - 1 - found
        largest = flipped.max(-1, keepdims=True)
        return propagate_nan(positions.astype(x.dtype), largest), propagate_nan(
            jnp.take_along_axis(x, positions, -1), largest
        )


@layer("BatchReindex")
@dataclass(frozen=True)
class BatchReindex(Layer):
    """Picks samples of the first bottom by the indices in the second: y[i] = x[index[i]]."""

    bottom_count = 2

    def forward(self, call: Call, x: Array, index: Array) -> Array:
        if index.ndim != 1 or x.ndim < 1:
            raise DefinitionError(f"it needs rows and one axis of indices, not the shapes {x.shape} and {index.shape}.")
        return x[indices(call, index, len(x), "an index")]


@layer("Filter")
@dataclass(frozen=True)
class Filter(Layer):
    """Keeps the samples of each bottom for which the last bottom is not zero. The tops are `Padded`."""

    bottom_count = range(2, MANY)
    top_count = range(1, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        top_for_each_bottom(spec, "a selector")
        return cls()

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(0, Mixing.ANY) if set(axes) == {0} else None

    def forward(self, call: Call, *bottoms: Array) -> list[Padded]:
        *sources, selector = bottoms
        if (
            not selector.ndim
            or math.prod(selector.shape[1:]) != 1
            or {x.shape[:1] for x in sources} != {selector.shape[:1]}
        ):
            shapes = " and ".join(str(x.shape) for x in sources)
            raise DefinitionError(f"its selector has the shape {selector.shape}, but needs a value a row of {shapes}.")
        refuse_nan(call, "its selector", selector)
        dropped = selector.ravel() == 0
        order, count = jnp.argsort(dropped, stable=True), jnp.sum(~dropped)
        return [Padded(x[order], count) for x in sources]
