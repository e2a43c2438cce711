"""Defines the layers that rearrange values without changing them."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import ConcatParameter, LayerParameter, SliceParameter
from jcaffe.graph import Shape
from jcaffe.kernels.concatenation import Concatenation
from jcaffe.layers.base import MANY, Axes, Flow, Layer, Layout, Pointwise
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, one_or_each, positive
from jcaffe.layers.registry import layer


@dataclass(frozen=True)
class AlongAxis(Layer):
    """A layer that changes the length of one axis and leaves the others alone."""

    axis: int

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis != axis_index(self.axis, shape)


def _axis(param: ConcatParameter | SliceParameter, older_name: str) -> int:
    given = {field.name: value for field, value in param.ListFields()}
    if "axis" in given and older_name in given:
        raise DefinitionError(f"it has both axis and the older {older_name}. Give one.")
    return given.get(older_name, param.axis)


@layer("Concat")
class Concat(AlongAxis):
    """Joins its bottoms along `axis`."""

    bottom_count = range(1, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(_axis(spec.concat_param, "concat_dim"))

    def forward(self, call: Call, *bottoms: Array) -> Array:
        shapes = [call.shape(x) for x in bottoms]
        axis = axis_index(self.axis, shapes[0])
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            raise DefinitionError(
                f"its bottoms may differ in shape along axis {axis} only, but have {' and '.join(map(str, shapes))}."
            )
        if call.channels_last and axis == 1:
            return Concatenation(call.target)(bottoms)
        return jnp.concatenate(bottoms, call.axis(axis, bottoms[0]))


@layer("Slice")
@dataclass(frozen=True)
class Slice(AlongAxis):
    """Cuts its bottom into several tops along `axis`, at each `slice_point` or else into equal parts."""

    points: Shape
    parts: int

    top_count = range(1, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        points, parts = tuple(spec.slice_param.slice_point), len(spec.top)
        if points and len(points) != parts - 1:
            raise DefinitionError(f"{parts} tops need {parts - 1} slice_point values, but it has {len(points)}.")
        if any(low >= high for low, high in pairwise((0, *points))):
            raise DefinitionError(f"its slice_point values, {points}, must rise from 1: they are positions, not sizes.")
        return cls(_axis(spec.slice_param, "slice_dim"), points, parts)

    def forward(self, call: Call, x: Array) -> list[Array]:
        axis = call.axis(self.axis, x)
        fits = self.points[-1] <= x.shape[axis] if self.points else x.shape[axis] % self.parts == 0
        if not fits:
            how = f"at slice_point {self.points[-1]}" if self.points else f"into {self.parts} equal parts"
            raise DefinitionError(f"axis {self.axis} of the shape {call.shape(x)} cannot be cut {how}.")
        return jnp.split(x, self.points or self.parts, axis)


@layer("Tile")
@dataclass(frozen=True)
class Tile(AlongAxis):
    """Repeats its whole bottom `tiles` times along `axis`."""

    tiles: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.tile_param.axis, positive(spec.tile_param.tiles, "tiles"))

    def forward(self, call: Call, x: Array) -> Array:
        return jnp.tile(x, [self.tiles if axis == call.axis(self.axis, x) else 1 for axis in range(x.ndim)])


@layer("Split")
@dataclass(frozen=True)
class Split(Pointwise):
    """Copies its bottom to each top. It is never needed, because any number of layers can read one blob."""

    copies: int

    top_count = range(1, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(len(spec.top))

    def forward(self, call: Call, x: Array) -> list[Array]:
        return [x] * self.copies


@layer("Silence")
@dataclass(frozen=True)
class Silence(Layer):
    """Reads its bottoms and does nothing with them, so that they are not outputs of the net."""

    bottom_count = range(1, MANY)
    top_count = 0

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(None)

    def forward(self, call: Call, *bottoms: Array) -> tuple[()]:
        return ()


class Reshaping(Layer):
    """A layer that changes the shape of its bottom, and keeps its values in the same order."""

    def top_shape(self, shape: Shape) -> Shape:
        """Returns the shape of the top, for a bottom of this shape."""
        raise NotImplementedError

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        """Follows an axis to the top's axis that has the same size and as many values before it, if there is one."""
        axis, shape, top = axes[0] or 0, shapes[0], self.top_shape(shapes[0])
        for position, size in enumerate(top):
            if size == shape[axis] and math.prod(top[:position]) == math.prod(shape[:axis]):
                return Flow(position)
        return None

    def forward(self, call: Call, x: Array) -> Array:
        return x.reshape(self.top_shape(x.shape))


@layer("Flatten")
@dataclass(frozen=True)
class Flatten(Reshaping):
    """Merges the axes from `axis` to `end_axis`, inclusive, into one."""

    axis: int
    end_axis: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.flatten_param.axis, spec.flatten_param.end_axis)

    def top_shape(self, shape: Shape) -> Shape:
        start, end = axis_index(self.axis, shape), axis_index(self.end_axis, shape, "end_axis") + 1
        if start > end:
            raise DefinitionError(f"in the shape {shape} its end_axis, {self.end_axis}, is before axis {self.axis}.")
        return (*shape[:start], math.prod(shape[start:end]), *shape[end:])


@layer("Reshape")
@dataclass(frozen=True)
class Reshape(Reshaping):
    """Gives its bottom the shape `shape`, and keeps its values.
    A size of 0 is copied from the bottom, and one size of -1 is inferred.
    `axis` and `num_axes` limit the change to some of the axes.
    """

    dims: Shape
    axis: int
    num_axes: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.reshape_param
        dims = tuple(param.shape.dim)
        if dims.count(-1) > 1 or min(dims, default=0) < -1:
            raise DefinitionError(f"its shape, {dims}, may have one negative size, and that must be -1.")
        return cls(dims, param.axis, param.num_axes)

    def top_shape(self, shape: Shape) -> Shape:
        start = self.axis if self.axis >= 0 else len(shape) + self.axis + 1  # here -1 means after the last axis
        end = len(shape) if self.num_axes == -1 else start + self.num_axes
        if not 0 <= start <= end <= len(shape) or 0 in self.dims[len(shape) - start :]:
            raise DefinitionError(f"its axis, num_axes or a 0 in {self.dims} lies outside its bottom's shape {shape}.")
        top = (*shape[:start], *(size or shape[start + i] for i, size in enumerate(self.dims)), *shape[end:])
        known = math.prod(size for size in top if size != -1)
        resolved = tuple(math.prod(shape) // max(known, 1) if size == -1 else size for size in top)
        if math.prod(resolved) != math.prod(shape):
            raise DefinitionError(f"the {math.prod(shape)} values of the shape {shape} cannot take the shape {top}.")
        return resolved


@layer("Crop")
@dataclass(frozen=True)
class Crop(Layer):
    """Crops the first bottom to the size of the second, on the axes from `axis` on.
    `offset` says where the crop starts, for all those axes or for each.
    """

    axis: int
    offsets: Shape

    bottom_count = 2

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.crop_param.axis, tuple(spec.crop_param.offset) or (0,))

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        start = axis_index(self.axis, shapes[0])
        return Flow(axes[0]) if axes[0] is not None and all((axis or 0) < start for axis in axes) else None

    def forward(self, call: Call, x: Array, like: Array) -> Array:
        shape, sizes = call.shape(x), call.shape(like)
        if len(shape) != len(sizes):
            raise DefinitionError(f"its bottoms must have as many axes, but have the shapes {shape} and {sizes}.")
        axes = range(axis_index(self.axis, shape), len(shape))
        for axis, offset in zip(axes, one_or_each(self.offsets, len(axes), "offset", "cropped axes"), strict=True):
            if offset + sizes[axis] > shape[axis]:
                raise DefinitionError(
                    f"at offset {offset} along axis {axis}, the shape {sizes} runs past the end of the shape {shape}."
                )
            x = lax.slice_in_dim(x, offset, offset + sizes[axis], axis=call.axis(axis, x))
        return x
