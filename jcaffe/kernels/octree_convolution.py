"""Convolution over a level of an octree, one segment of sibling groups at a time."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import CustomVJPPrimal

from jcaffe.kernels.octree_stencils import Method, Stencil, Tiles, Winograd
from jcaffe.kernels.target import Target, varying_as

_CACHED = {Tiles: 4_000_000, Winograd: 16_000_000}  # bytes of a segment that suit the CPU's caches and threads


def convolve(
    x: Array, weight: Array, around: Array, groups: Array | None, stencil: Stencil, target: Target, workspace: int
) -> Array:
    """The stencil over the rows `x`, for weights of shape (taps, channels, outputs).

    `around` holds the surroundings of each group. If only the first so many `groups` are real, there is at least one
    more, and the padding holds zeros in `x` and in the result's gradient. `workspace` is a limit in bytes.
    """
    if stencil.offsets == ((0, 0, 0),) and stencil.rows_in == stencil.rows_out:
        return target.multiply(jnp.dot, x, weight[0])
    if stencil.is_local:
        tiles = Tiles(stencil, stencil.rows_out)
        return tiles.outputs([target.multiply(jnp.dot, *tiles.patches(x, None), *tiles.filters(weight))])
    kernel = _Kernel(stencil, target, workspace)
    if target.plain:
        return kernel.sweep(x, around, groups, weight=weight)[0]
    return _convolve(kernel, *varying_as((x, weight, around, groups)))


def columns(x: Array, around: Array, stencil: Stencil) -> Array:
    """(rows, taps, channels): all that the stencil reads."""
    (patches,) = Tiles(stencil, 1).patches(jnp.pad(x, ((0, 1), (0, 0))), around)
    return patches.reshape(len(patches), len(stencil.offsets), x.shape[1])


@dataclass(frozen=True)
class _Kernel:
    stencil: Stencil
    target: Target
    workspace: int

    def method(self, groups: int, products: int) -> Method:
        """`products` is the channels times the outputs. With few, gathering costs more than multiplying."""
        stencil = self.stencil
        if stencil.rows_in != stencil.rows_out or not self.target.tuned:
            return Tiles(stencil, 8 if stencil.rows_in == 1 else 1)
        if len(stencil.offsets) == 27 and products >= 1024 and groups >= 512 and self.target.precision != "bfloat16":
            return Winograd(stencil)
        return Tiles(stencil, 8 if products <= 64 else 1)

    def sweep(
        self, x: Array, around: Array, groups: Array | None, weight: Any = None, diff: Any = None
    ) -> tuple[Any, Any]:
        """From one gather of `x`: the result, given `weight`, and the weights' gradient, given the result's `diff`."""
        total, rows, channels = len(around), self.stencil.rows_out, x.shape[1]
        outputs = diff.shape[1] if weight is None else weight.shape[2]
        method, multiply = self.method(total, channels * outputs), partial(self.target.multiply, jnp.dot)
        room = self.workspace * 3 // 4  # the rest is for the filters and their gradients
        room = min(room, _CACHED[type(method)]) if self.target.tuned else room
        steps = math.ceil(total / max(room // (4 * method.floats(channels, outputs)), 1))
        length = math.ceil(total / steps)
        x = jnp.pad(x, ((0, 1), (0, 0))) if groups is None else x
        zeros = varying_as(jnp.zeros((len(self.stencil.offsets), channels, outputs), jnp.float32), x)
        no_filters, to_weight = jax.vjp(method.filters, zeros)
        filters = None if weight is None else method.filters(weight)

        def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            (y, sums), start = carry, jnp.minimum(index * length, total - length)
            patches = method.patches(x, lax.dynamic_slice_in_dim(around, start, length))
            if filters is not None:
                part = method.outputs([multiply(*pair) for pair in zip(patches, filters, strict=True)])
                y = lax.dynamic_update_slice_in_dim(y, part, start * rows, 0)
            if diff is not None:
                is_new = jnp.arange(length * rows) >= (index * length - start) * rows  # the last segment overlaps
                part = jnp.where(is_new[:, None], lax.dynamic_slice_in_dim(diff, start * rows, length * rows), 0)
                like = [jnp.zeros_like(p, shape=(len(p), f.shape[1])) for p, f in zip(patches, no_filters, strict=True)]
                (spread,) = jax.vjp(method.outputs, like)[1](part)
                sums = [s + multiply(d.T, p) for s, d, p in zip(sums, spread, patches, strict=True)]
            return y, sums

        # These zeros come from the padding. Constant ones would be shared among loops, and copied for each.
        y = None if weight is None else jnp.broadcast_to(lax.stop_gradient(x[-1, 0]), (total * rows, outputs))
        sums = None if diff is None else [each.T for each in no_filters]
        if groups is not None and self.target.tuned:  # padding costs nothing
            last = (jnp.minimum(groups, total) + length - 1) // length
            y, sums = lax.fori_loop(jnp.zeros_like(last), last, step, varying_as((y, sums), x))
        else:
            y, sums = lax.fori_loop(0, steps, jax.checkpoint(step), varying_as((y, sums), x, weight))
        return y, None if diff is None else to_weight([each.T for each in sums])[0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(kernel: _Kernel, x: Array, weight: Array, around: Array, groups: Array | None) -> Array:
    return kernel.sweep(x, around, groups, weight=weight)[0]


def _forward(kernel: _Kernel, *given: CustomVJPPrimal) -> tuple[Array, tuple[Any, ...]]:
    x, weight, around, groups = jax.tree.map(lambda each: each.value, given)
    kept = x if given[1].perturbed else None, weight if given[0].perturbed else None, around, groups
    return _convolve(kernel, x, weight, around, groups), kept


def _backward(kernel: _Kernel, kept: tuple[Any, ...], diff: Array) -> tuple[Any, ...]:
    """Each of `x` and `weight` is kept only if the other needs a gradient."""
    x, weight, around, groups = kept
    if weight is None:  # a first layer, whose bottom has the fewer channels to gather
        return None, kernel.sweep(x, around, groups, diff=diff)[1], None, None
    transposed = replace(kernel, stencil=kernel.stencil.transposed)
    x_diff, weight_diff = transposed.sweep(diff, around, groups, weight.swapaxes(1, 2), x)
    return x_diff, None if x is None else weight_diff.swapaxes(1, 2), None, None


_convolve.defvjp(_forward, _backward, symbolic_zeros=True)
