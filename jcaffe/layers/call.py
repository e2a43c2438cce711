"""Defines `Call`, the context that a layer is given with its bottoms each time it runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DataError, advice
from jcaffe.graph import Shape
from jcaffe.kernels.epilogue import NOTHING, Epilogue
from jcaffe.kernels.target import Target
from jcaffe.layers.checks import axis_index
from jcaffe.padded import Padded


def axis_order(rank: int, channels_last: bool) -> tuple[int, ...]:
    """Returns Caffe's number for each axis of an array in this layout. Below rank 3 both layouts are the same."""
    return (0, *range(2, rank), 1) if channels_last and rank > 2 else tuple(range(rank))


Lengths = Mapping[int, Array]
"""The real lengths of a blob that is padded to a bucket, by Caffe's number for each padded axis."""


def real_mask(shape: Shape, order: Sequence[int], lengths: Lengths) -> Array:
    """Returns a mask that is false at the padding, and broadcasts against an array whose axes are in this `order`."""
    mask = jnp.ones((1,) * len(shape), bool)
    for place, axis in enumerate(order):
        if axis in lengths:
            others = [each for each in range(len(shape)) if each != place]
            mask &= lax.expand_dims(jnp.arange(shape[place]) < lengths[axis], others)
    return mask


def real_indices(shape: Shape, lengths: Lengths) -> Array:
    """Returns the flat index that each position of a padded blob has without its padding. Both are in Caffe's order."""
    indices = jnp.zeros(shape, jnp.int32)
    for axis, size in enumerate(shape):
        indices = indices * lengths.get(axis, size) + lax.broadcasted_iota(jnp.int32, shape, axis)
    return indices


def layer_key(key: Array | None, place: int) -> Array:
    """Derives the random key of the layer at index `place` in the net. Raises `DataError` if `key` is None."""
    if key is None:
        raise DataError("it draws random numbers." + advice(python=" Pass key=jax.random.key(seed)."))
    return jax.random.fold_in(key, place)


class Check(NamedTuple):
    """The outcome of a check on the data. Traced code cannot raise, so a program returns these with its blobs."""

    failed: Array
    sample: Array | None  # the index of the first sample that fails it
    numbers: Array | None = None  # what was found, and what is needed
    demand: Array | None = None  # for a capacity check: (capacity, rows needed, group, samples)

    def describe(self, message: str, index: tuple[int, ...] = ()) -> str:
        """Returns the message with its numbers. In training, checks are stacked, and `index` picks one."""
        if self.numbers is None:
            return message
        return "{} It has {}, but needs {}.".format(message, *np.asarray(self.numbers)[index])


class Capacity(NamedTuple):
    """The rows that a `Growing` layer should allocate for a top whose length depends on the data."""

    factor: int = 1  # multiplies the layer's own default
    estimates: tuple[tuple[int, float], ...] = ()  # for each group, the rows for one sample that have sufficed so far


DEFAULT_CAPACITY = Capacity()


class Sizes(NamedTuple):
    """The memory limit, capacity and batch sizes that a layer may need, beside the shapes of its bottoms."""

    workspace: int = 2**28  # bytes that a kernel may take beyond its operands
    capacity: Capacity = Capacity()
    batches: tuple[tuple[int, int], ...] = ()  # each data layer's batch_size, and the size that it is fed


@dataclass
class Call:
    """The context of one run of a layer, which `Layer.forward` gets as its first argument.

    The layer finds its weights and its random key here, and reports new state and checks on the data through it. The
    methods about axes matter to a layer whose `layout` is not Caffe's, and those about padding to one that mixes
    values along a padded axis.

    Attributes:
        blobs: the layer's weights and state by name, as `Layer.prepare` returned them.
        target: the platform and the precision that the net is built for. `target.dtype` is the type of its outputs.
        channels_last: whether the bottoms have their channels on the last axis.
        padding: the first bottom as a `Padded`, if its length depends on the data. The padding holds zeros.
        lengths: the first bottom's real length along each of Caffe's axes that is padded with zeros to a bucket.
        make_key: the function behind `key`.
        keeps_state: false if the caller will throw `updates` away.
        sizes: the memory limit and the capacity of octree layers.
        epilogue: the later layers that the compiler has fused into this one. Only built-in layers get any.
        updates: the layer sets `updates[name]` to give one of its state arrays a new value.
        checks: the checks that `fault` and `expect` have recorded, by message.
    """

    blobs: Mapping[str, Any]
    target: Target
    channels_last: bool = False
    padding: Padded | None = None
    lengths: Lengths = field(default_factory=dict)
    make_key: Callable[[], Array] = lambda: layer_key(None, 0)
    keeps_state: bool = True
    sizes: Sizes = field(default_factory=Sizes)
    epilogue: Epilogue = NOTHING
    updates: dict[str, Array] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)

    @property
    def key(self) -> Array:
        """Returns this layer's own random key. Raises `DataError` if the caller gave none."""
        return self.make_key()

    def uniform(self, x: Array) -> Array:
        """Draws a number in [0, 1) for each value of the bottom `x`, the same whatever its layout and padding are."""
        shape, order = self.shape(x), self.order(x.ndim)
        first = 0 if self.padding is None else order[self.padding.axis]
        # Number i of a flat draw does not depend on how many follow, so padding must come last. Flat is also faster.
        numbers = jax.random.uniform(self.key, (x.size,), jnp.float32)
        if self.lengths:
            return self.arrange(numbers[real_indices(shape, self.lengths)])
        if not first:
            return self.arrange(numbers.reshape(shape))
        numbers = numbers.reshape(shape[first], *shape[:first], *shape[first + 1 :])
        return self.arrange(jnp.moveaxis(numbers, 0, first))

    def fault(self, found: Array, message: str) -> None:
        """Records a check on the data, which fails if any of `found` is true.

        If it fails, the tops become NaN and a `Model` raises an error with `message`. If `found` has axes, the first is
        taken as the batch axis, and the error names the sample.
        """
        rows = found.any(tuple(range(1, found.ndim)))
        has_samples = rows.ndim and rows.size and (self.padding is None or self.padding.axis == 0)
        self.checks[message] = Check(rows.any(), rows.argmax() if has_samples else None)

    def expect(self, found: Array | int, needed: Array | int, message: str) -> None:
        """Records a check that `found` equals `needed`. If it fails, the error gives both numbers."""
        numbers = jnp.array([found, needed], jnp.int32)
        self.checks[message] = Check(numbers[0] != numbers[1], None, numbers)

    def check_capacity(self, needed: Array, capacity: int, group: int, samples: int, message: str) -> None:
        """Records a check that the `needed` rows fit `capacity`. If they do not, a `Model` runs again with more.

        The capacities of all the tops in one `group`, such as a level of an octree, are estimated together.
        """
        demand = jnp.array([capacity, needed, group, samples], jnp.int32)
        self.checks[message] = Check(needed > capacity, None, demand[:2], demand)

    def order(self, rank: int) -> tuple[int, ...]:
        """Returns Caffe's number for each axis of a bottom of this rank."""
        return axis_order(rank, self.channels_last)

    def axis(self, axis: int, x: Array) -> int:
        """Returns the position of Caffe's `axis`, which may count from the end, in the bottom `x`."""
        return self.order(x.ndim).index(axis_index(axis, self.shape(x)))

    def shape(self, x: Array) -> Shape:
        """Returns the shape of the bottom `x` in Caffe's order."""
        return tuple(x.shape[self.order(x.ndim).index(axis)] for axis in range(x.ndim))

    def arrange(self, x: Array) -> Array:
        """Transposes an array from Caffe's order to the order of this call's bottoms."""
        return x.transpose(self.order(x.ndim))

    def align(self, operand: Array, x: Array, axis: int = 1) -> Array:
        """Reshapes `operand` to broadcast against the bottom `x`, with its first axis at Caffe's `axis`.

        For example, `x * call.align(weight, x)` multiplies each channel by its own weight, in either layout.
        """
        return self.arrange(operand.reshape((1,) * axis + operand.shape + (1,) * (x.ndim - axis - operand.ndim)))

    def real(self, x: Array) -> Array:
        """Returns a mask shaped like `x` that is false at padding. `x` must be padded on the first bottom's axis."""
        if self.lengths:
            return jnp.broadcast_to(real_mask(x.shape, self.order(x.ndim), self.lengths), x.shape)
        return jnp.broadcast_to(True if self.padding is None else replace(self.padding, data=x).mask, x.shape)

    def count(self, x: Array, axes: Iterable[int]) -> Array | int:
        """Counts the values of `x` over `axes`, without padding. `x` must be padded on the first bottom's axis."""
        total: Array | int = 1
        for axis in axes:
            total *= self.length(x, axis)
        return total

    def length(self, x: Array, axis: int) -> Array | int:
        """Returns the length of `x.shape[axis]` without its padding."""
        if self.padding is not None and self.padding.axis == axis:
            return self.padding.count
        return self.lengths.get(self.order(x.ndim)[axis], x.shape[axis])
