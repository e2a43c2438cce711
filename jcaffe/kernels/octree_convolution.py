"""Convolution over a level of an octree, one segment of sibling groups at a time."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal

from jcaffe.kernels.octree_rows import put, take
from jcaffe.kernels.octree_stencils import Method, Stencil, Tiles, Winograd
from jcaffe.kernels.target import Target, stored, varying_as

_CACHED = {Tiles: 8_000_000, Winograd: 24_000_000}  # bytes of a segment that suit the CPU's caches and threads


class Structure(NamedTuple):
    """What a convolution knows of its level."""

    around: Array  # the surroundings of each group
    groups: Array | None = None  # if only the first so many are real. There is then at least one more
    occupied: tuple[Array, Array] | None = None  # the nodes outside which x is 0 and needs no gradient, and their count


def convolve(x: Array, weight: Array, level: Structure, stencil: Stencil, target: Target, workspace: int) -> Array:
    """The stencil over the rows `x`, for weights of shape (taps, channels, outputs).

    Padding holds zeros in `x` and in the result's gradient. `workspace` is a limit in bytes.
    """
    if stencil.offsets == ((0, 0, 0),) and stencil.rows_in == stencil.rows_out:
        return target.multiply(jnp.dot, x, weight[0])
    if stencil.is_local:
        tiles = Tiles(stencil, stencil.rows_out)
        return tiles.outputs([target.multiply(jnp.dot, *tiles.patches(x, None), *tiles.filters(weight))])
    kernel = _Kernel(stencil, target, workspace)
    if target.plain:
        return kernel.sweep(x, level._replace(occupied=None), weight=weight)[0]
    return _convolve(kernel, *varying_as((x, weight, level)))


def columns(x: Array, around: Array, stencil: Stencil) -> Array:
    """(rows, taps, channels): all that the stencil reads."""
    (patches,) = Tiles(stencil, 1).patches(jnp.pad(x, ((0, 1), (0, 0))), around)
    return patches.reshape(len(patches), len(stencil.offsets), x.shape[1])


@dataclass(frozen=True)
class _Kernel:
    stencil: Stencil
    target: Target
    workspace: int

    def method(self, level: Structure, channels: int, outputs: int) -> Method:
        """With few channels and outputs, gathering costs more than multiplying."""
        stencil = self.stencil
        if level.occupied or stencil.rows_in != stencil.rows_out or not self.target.tuned:
            return Tiles(stencil, 8 if stencil.rows_in == 1 else 1)
        is_large = channels * outputs >= 256 and min(channels, outputs) >= 8 and len(level.around) >= 512
        if len(stencil.offsets) == 27 and is_large and self.target.precision != "bfloat16":
            return Winograd(stencil)
        return Tiles(stencil, 1 if channels * outputs > 128 else 2 if channels < outputs else 4)

    def room(self, method: Method, level: Structure) -> int:
        """The bytes of a segment. The table of neighbours, its making and the filters take the rest."""
        room = max(self.workspace * 3 // 4 - 8 * level.around.size, self.workspace // 8)
        return min(room, _CACHED[type(method)]) if self.target.tuned else room

    def sweep(self, x: Array, level: Structure, weight: Any = None, diff: Any = None) -> tuple[Any, Any]:
        """From one gather of `x`: the result, given `weight`, and the weights' gradient, given the result's `diff`.

        It goes over the level's groups or, if they are given, over its occupied nodes.
        """
        channels, outputs = x.shape[1], diff.shape[1] if weight is None else weight.shape[2]
        method: Any = self.method(level, channels, outputs)
        units, count = level.occupied or (level.around, level.groups)
        total, rows = len(units), 1 if level.occupied else self.stencil.rows_out
        unit_bytes = 4 * method.floats(channels, outputs) * rows // self.stencil.rows_out
        steps = math.ceil(total / max(self.room(method, level) // unit_bytes, 1))
        length, multiply = math.ceil(total / steps), partial(self.target.multiply, jnp.dot)
        x = jnp.pad(x, ((0, 1), (0, 0))) if level.groups is None else x
        zeros = varying_as(jnp.zeros((len(self.stencil.offsets), channels, outputs), jnp.float32), x)
        no_filters, to_weight = jax.vjp(method.filters, zeros)
        filters = None if weight is None else method.filters(weight)

        def outer(spread: Array, patches: Array) -> Array:
            """A first layer's patches are narrow, and go faster on the left."""
            return stored(multiply(patches.T, spread.T)).T if weight is None else multiply(spread, patches)

        def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            (y, sums), start = carry, jnp.minimum(index * length, total - length)
            some = lax.dynamic_slice_in_dim(units, start, length)
            patches = method.patches_at(x, level.around, some) if level.occupied else method.patches(x, some)
            if filters is not None:
                part = method.outputs([multiply(*pair) for pair in zip(patches, filters, strict=True)])
                y = put(y, some, part) if level.occupied else lax.dynamic_update_slice_in_dim(y, part, start * rows, 0)
            if diff is not None:
                is_new = jnp.arange(length * rows) >= (index * length - start) * rows  # the last segment overlaps
                own = take(diff, some) if level.occupied else lax.dynamic_slice_in_dim(diff, start * rows, len(is_new))
                spread = method.spread(jnp.where(is_new[:, None], own, 0))
                sums = [so_far + outer(*pair) for so_far, *pair in zip(sums, spread, patches, strict=True)]
            return y, sums

        # These zeros come from the padding. Constant ones would be shared among loops, and copied for each.
        height = len(level.around) * self.stencil.rows_out
        y = None if weight is None else jnp.broadcast_to(lax.stop_gradient(x[-1, 0]), (height, outputs))
        sums = None if diff is None else [each.T for each in no_filters]
        if count is not None and self.target.tuned:  # padding costs nothing
            last = (jnp.minimum(count, total) + length - 1) // length
            y, sums = lax.fori_loop(jnp.zeros_like(last), last, step, varying_as((y, sums), x))
        else:
            y, sums = lax.fori_loop(0, steps, jax.checkpoint(step), varying_as((y, sums), x, weight))
        return y, None if diff is None else to_weight([each.T for each in sums])[0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(kernel: _Kernel, x: Array, weight: Array, level: Structure) -> Array:
    return kernel.sweep(x, level._replace(occupied=None), weight=weight)[0]


def _forward(kernel: _Kernel, *given: CustomVJPPrimal) -> tuple[Array, tuple[Any, ...]]:
    x, weight, level = jax.tree.map(lambda each: each.value, given)
    kept = x if given[1].perturbed else None, weight if given[0].perturbed else None, level
    return _convolve(kernel, x, weight, level), kept


def _backward(kernel: _Kernel, kept: tuple[Any, ...], diff: Array) -> tuple[Any, ...]:
    """Each of `x` and `weight` is kept only if the other needs a gradient."""
    x, weight, level = kept
    if weight is None:  # a first layer, whose bottom has the fewer channels to gather
        return None, kernel.sweep(x, level._replace(occupied=None), diff=diff)[1], None
    transposed = replace(kernel, stencil=kernel.stencil.transposed)
    x_diff, weight_diff = transposed.sweep(diff, level, weight.swapaxes(1, 2), x)
    return x_diff, None if x is None else weight_diff.swapaxes(1, 2), None


_convolve.defvjp(_forward, _backward, symbolic_zeros=True)
