"""Defines the forks' layers that move values and change none."""

from dataclasses import dataclass
from typing import Self

from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Axes, Flow, Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index, needs_axes, positive
from jcaffe.layers.registry import layer
from jcaffe.layers.shape import AlongAxis


@layer("Permute")
@dataclass(frozen=True)
class Permute(Layer):
    """Reorders the axes of its bottom, so that axis i of the top is axis order[i].
    Axes that `order` leaves out follow in rising order.
    """

    order: Shape

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        order = tuple(spec.permute_param.order)
        if len(set(order)) < len(order):
            raise DefinitionError(f"its order, {order}, names an axis twice.")
        return cls(order)

    def full_order(self, shape: Shape) -> Shape:
        """Returns the permutation of all the axes of a bottom of this shape."""
        named = [axis_index(axis, shape, "order") for axis in self.order]
        return (*named, *(axis for axis in range(len(shape)) if axis not in named))

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER if self.order == tuple(range(len(self.order))) else Layout.READS_EITHER

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(self.full_order(shapes[0]).index(axes[0]))

    def forward(self, call: Call, x: Array) -> Array:
        order = self.full_order(call.shape(x))
        # A channels-last bottom is already in the order (0, 2, 3, 1), and lax.transpose then does nothing.
        return x if self.layout() is Layout.EITHER else lax.transpose(x, [call.axis(axis, x) for axis in order])


@layer("ShuffleChannel")
@dataclass(frozen=True)
class ShuffleChannel(AlongAxis):
    """Shuffles the channels among `group` groups, as ShuffleNet does.
    If each group has n channels, channel g * n + i becomes channel i * group + g.
    """

    group: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(1, positive(spec.shuffle_channel_param.group, "group"))

    def forward(self, call: Call, x: Array) -> Array:
        axis = call.axis(1, x)
        if x.shape[axis] % self.group:
            raise DefinitionError(f"its group, {self.group}, must divide the channels of the shape {call.shape(x)}.")
        runs = x.reshape(*x.shape[:axis], self.group, x.shape[axis] // self.group, *x.shape[axis + 1 :])
        return runs.swapaxes(axis, axis + 1).reshape(x.shape)


@layer("Flip")
@dataclass(frozen=True)
class Flip(Layer):
    """Mirrors each image from left to right with `flip_width`, and from top to bottom with `flip_height`."""

    axes: tuple[int, ...]

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls((2,) * spec.flip_param.flip_height + (3,) * spec.flip_param.flip_width)

    def layout(self, *shapes: Shape) -> Layout:
        needs_axes(shapes[0], "batch", "channels", "height", "width")
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis not in self.axes

    def forward(self, call: Call, x: Array) -> Array:
        return lax.rev(x, [call.axis(axis, x) for axis in self.axes])
