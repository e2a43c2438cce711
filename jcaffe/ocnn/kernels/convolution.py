"""Computes a convolution over a level of an octree."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.cpu import packing
from jcaffe.kernels.cpu.gather import gather
from jcaffe.kernels.cpu.outer import added, outer
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.rowwise import epilogue_gradients
from jcaffe.kernels.cpu.tile import Step
from jcaffe.kernels.epilogue import NOTHING, Epilogue
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.product import linear
from jcaffe.kernels.target import Target, varying_as
from jcaffe.ocnn.kernels.cpu import Neighbours
from jcaffe.ocnn.kernels.rows import put
from jcaffe.ocnn.kernels.stencils import Stencil, Tiles
from jcaffe.octree.neighbours import take

_MOST_TILED_OUTPUTS = 128


class Structure(NamedTuple):
    """What a convolution knows of its level."""

    around: Array  # the surroundings of each group
    groups: Array | None = None  # if only the first so many are real. There is then at least one more
    occupied: tuple[Array, Array] | None = None  # the nodes outside which x is 0 and needs no gradient, and their count


def convolve(
    x: Array,
    weight: Array,
    level: Structure,
    stencil: Stencil,
    target: Target,
    workspace: int,
    epilogue: Epilogue = NOTHING,
) -> Array:
    """Applies the stencil to the rows `x`, for weights of shape (taps, channels, outputs).

    Padding holds zeros in `x` and in the result's gradient. XLA's operations gather at most `workspace` bytes at once.
    """
    if stencil.offsets == ((0, 0, 0),) and stencil.rows_in == stencil.rows_out:
        return epilogue(linear(x, weight[0], target, transposed=True))
    if stencil.is_local:
        tiles = Tiles(stencil, stencil.rows_out)
        return epilogue(tiles.outputs(linear(tiles.patches(x, None), tiles.filters(weight), target, transposed=True)))
    return _Convolution(target, stencil, workspace)(x, weight, level, epilogue)


def columns(x: Array, around: Array, stencil: Stencil) -> Array:
    """Returns (rows, taps, channels): all that the stencil reads."""
    patches = Tiles(stencil, 1).patches(jnp.pad(x, ((0, 1), (0, 0))), around)
    return patches.reshape(len(patches), len(stencil.offsets), x.shape[1])


@dataclass(frozen=True)
class _Convolution(Operation):
    """Its gradients are gathers too, on every platform: if p reads q, then q lies beside p."""

    stencil: Stencil
    workspace: int

    def has_rules(self) -> bool:
        return not self.target.plain

    def plain(self, x: Array, weight: Array, level: Structure, epilogue: Epilogue) -> Array:
        return epilogue(self._sweep(x, level._replace(occupied=None), weight=weight)[0])

    def plain_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        x, weight, level, epilogue = operands
        diff, d_epilogue = jax.vjp(lambda y, each: each(y), self.plain(x, weight, level, NOTHING), epilogue)[1](
            cotangents
        )
        if not wanted[0]:  # a first layer, whose bottom has the fewer channels to gather
            return None, self._sweep(x, level._replace(occupied=None), diff=diff)[1], _none(level), d_epilogue
        transposed = replace(self, stencil=self.stencil.transposed)
        dx, d_weight = transposed._sweep(diff, level, weight.swapaxes(1, 2), x if wanted[1] else None)
        return dx, d_weight.swapaxes(1, 2) if wanted[1] else None, _none(level), d_epilogue

    def fast(self, x: Array, weight: Array, level: Structure, epilogue: Epilogue) -> Array:
        return self._gather(Neighbours.of(self.target.rounded(x), level.around, self.stencil), weight, epilogue)

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        x, weight, level, epilogue = operands
        if epilogue.is_for_inference:
            return self.plain_gradients(operands, results, cotangents, wanted)
        diff, d_epilogue = epilogue_gradients(epilogue, results, cotangents, self.processor)
        (x, diff), (taps, channels, outputs) = map(self.target.rounded, (x, diff)), weight.shape
        back = Neighbours.of(diff, level.around, self.stencil.transposed, *level.occupied or ())
        others = Epilogue(into=jnp.zeros_like(x), columns=(0, channels)) if level.occupied else NOTHING
        dx = self._gather(back, weight.swapaxes(1, 2), others) if wanted[0] else None
        if level.occupied or self.stencil.rows_in == 1:
            d_weight = (
                added(outer(back, x, self.processor, outputs), self.processor)
                .reshape(taps, outputs, channels)
                .swapaxes(1, 2)
            )
        else:
            count = None if level.groups is None else level.groups * self.stencil.rows_out
            source = Neighbours.of(x, level.around, self.stencil, count=count)
            d_weight = added(outer(source, diff, self.processor, channels), self.processor).reshape(weight.shape)
        return dx, d_weight, _none(level), d_epilogue

    def _gather(self, source: Neighbours, weight: Array, epilogue: Epilogue) -> Array:
        _, channels, outputs = weight.shape
        packed = packing.pack_transposed(lax.collapse(self.target.rounded(weight), 0, 2), 1, self.processor)
        results = Results.of((source.rows, outputs), epilogue)
        return gather(source, Step.PRODUCT, packed, results, self.processor, channels)

    def _tiles(self, level: Structure, outputs: int) -> Tiles:
        """Chooses how many siblings share a patch.

        With 3x3x3 filters, eight gather 64 rows in place of 216, for 2.4 times the arithmetic. Tensor cores have that
        to spare unless the outputs are many.
        """
        has_tensor_cores = self.target.optimizes_for_accelerator and self.target.precision != "float32"
        is_cheap = has_tensor_cores and outputs <= _MOST_TILED_OUTPUTS and not level.occupied
        return Tiles(self.stencil, self.stencil.rows_out if is_cheap or self.stencil.rows_in == 1 else 1)

    def _sweep(self, x: Array, level: Structure, weight: Any = None, diff: Any = None) -> tuple[Any, Any]:
        """Gathers `x` once. Returns the result if `weight` is given, and the weight gradient if `diff` is.

        It goes over the level's groups or, if they are given, over its occupied nodes, one segment at a time.
        """
        stencil, channels, outputs = self.stencil, x.shape[1], diff.shape[1] if weight is None else weight.shape[2]
        tiles, units = self._tiles(level, outputs), level.occupied[0] if level.occupied else level.around
        total, rows = len(units), 1 if level.occupied else stencil.rows_out
        # Rounded before it is gathered, each row is rounded once and read at half the size.
        result_type, x = x.dtype, x.astype(jnp.bfloat16) if self.target.is_mixed else x
        # The table of neighbours, its making and the filters take the rest of the workspace.
        segment_bytes = max(self.workspace * 3 // 4 - 8 * level.around.size, self.workspace // 8)
        steps = math.ceil(
            total / max(segment_bytes // (4 * tiles.floats(channels, outputs) * rows // stencil.rows_out), 1)
        )
        length, multiply = math.ceil(total / steps), partial(self.target.multiply, jnp.dot)
        x = jnp.pad(x, ((0, 1), (0, 0))) if level.groups is None else x
        zeros = varying_as(jnp.zeros((len(stencil.offsets), channels, outputs), jnp.float32), x)
        no_filters, to_weight = jax.vjp(tiles.filters, zeros)
        filters = None if weight is None else tiles.filters(weight)

        def step(index: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            (y, sums), start = carry, jnp.minimum(index * length, total - length)
            some = lax.dynamic_slice_in_dim(units, start, length)
            patches = tiles.patches_at(x, level.around, some) if level.occupied else tiles.patches(x, some)
            if filters is not None:
                part = tiles.outputs(multiply(patches, filters)).astype(result_type)
                y = put(y, some, part) if level.occupied else lax.dynamic_update_slice_in_dim(y, part, start * rows, 0)
            if diff is not None:
                is_new = jnp.arange(length * rows) >= (index * length - start) * rows  # the last segment overlaps
                own = take(diff, some) if level.occupied else lax.dynamic_slice_in_dim(diff, start * rows, len(is_new))
                sums += multiply(patches.T, tiles.spread(jnp.where(is_new[:, None], own, 0)))
            return y, sums

        # These zeros come from the padding. Constant ones would be shared among loops, and copied for each.
        height = len(level.around) * stencil.rows_out
        y = (
            None
            if weight is None
            else jnp.broadcast_to(lax.stop_gradient(x[-1, 0]).astype(result_type), (height, outputs))
        )
        start = varying_as((y, None if diff is None else no_filters), x, weight)
        y, sums = lax.fori_loop(0, steps, jax.checkpoint(step), start)
        return y, None if diff is None else to_weight(sums)[0]


def _none(tree: Any) -> Any:
    return jax.tree.map(lambda _: None, tree)
