"""Normalises each channel by the statistics of a whole batch."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.kernels.cpu import batch_norm
from jcaffe.kernels.epilogue import UNBOUNDED, Epilogue
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target, at_least_float32
from jcaffe.padded import Padded


def standardize(
    x: Array, axis: int, padding: Padded | Array | None, eps: float, scale: Array, epilogue: Epilogue, target: Target
) -> tuple[Array, Array, Array]:
    """Returns `epilogue((x - mean) / sqrt(variance + eps) * scale)`, the mean and the variance of each channel.

    The channels lie along `axis`, and the epilogue has a bias. If only some of `x` is real, `padding` is `x` with its
    count, or a mask of its shape. The variance is the biased one. As results, it and the mean pass no gradient.
    """
    others = [each for each in range(x.ndim) if each != axis]
    order, count = [*others, axis], None
    operation: Any = _Standardize(target, eps)
    if isinstance(padding, Array):
        operation, count = operation.plain, _permuted(padding, order)[..., :1]
    elif padding is not None:  # with the padded axis first, the real rows are the first ones
        others.remove(padding.axis)
        order, count = (
            [padding.axis, *others, axis],
            jnp.int32(padding.count) * math.prod(x.shape[each] for each in others),
        )
    y, mean, variance = operation(_permuted(x, order), count, scale, epilogue)
    return _permuted(y, [order.index(each) for each in range(x.ndim)]), mean, variance


def pooled(sums: Any, target: Target) -> Any:
    """Adds up sums over a batch across the devices of the target's `batch_axis`, if it has one."""
    if target.batch_axis is None:
        return sums
    try:
        return lax.psum(sums, target.batch_axis)
    except NameError:
        raise DefinitionError(
            f'it pools its statistics over the axis "{target.batch_axis}", but runs under no shard_map or vmap with an '
            "axis of that name. Compile the net without batch_axis to run it alone."
        ) from None


def _permuted(x: Array, order: list[int]) -> Array:
    """Transposes `x`. If only axes of length 1 move, as in an octree's blob, it reshapes, or XLA would make a copy."""
    long = [axis for axis in order if x.shape[axis] != 1]
    return x.reshape([x.shape[axis] for axis in order]) if long == sorted(long) else x.transpose(order)


class _Rows:
    """Takes means over the real rows of arrays of one shape, `(..., channels)`. `count` may be a mask of them."""

    def __init__(self, shape: tuple[int, ...], count: Array | None, target: Target) -> None:
        self._axes, self._target, rows = range(len(shape) - 1), target, math.prod(shape[:-1])
        if count is not None and count.dtype == bool:
            self._mask: Array | None = count
            count = count.sum()
        else:
            self._mask = None if count is None else jnp.arange(rows).reshape(*shape[:-1], 1) < count
        self.total = jnp.maximum(pooled(rows if count is None else count, target), 1).astype(target.dtype)

    def real(self, x: Array) -> Array:
        """Returns `x` with zeros in the rows that are padding."""
        return x if self._mask is None else jnp.where(self._mask, x, 0)

    def repeated(self, vector: Array) -> Array:
        """Returns a value for each channel, shaped to broadcast over the rows."""
        return lax.expand_dims(vector, self._axes)

    def means(self, *arrays: Array) -> list[Array]:
        return [sums / self.total for sums in pooled([self.real(x).sum(self._axes) for x in arrays], self._target)]

    def moments(self, x: Array) -> tuple[Array, Array]:
        """Returns each channel's mean and biased variance, in float32 or wider."""
        wide = at_least_float32(x)
        if x.dtype == jnp.bfloat16:  # one pass, whose cancellation loses less than bfloat16 has lost already
            mean, square = self.means(wide, wide * wide)
            return mean, jnp.maximum(square - mean * mean, 0)
        (mean,) = self.means(wide)
        (variance,) = self.means(jnp.square(self.real(wide - self.repeated(mean))))
        return mean, variance


@dataclass(frozen=True)
class _Standardize(Operation):
    """`x` is `(..., channels)`. If `count` is given, only so many rows are real, and the others give zeros."""

    eps: float

    def has_rules(self) -> bool:
        return self.target.batch_axis is None and (self.target.optimizes_for_accelerator or super().has_rules())

    def plain(self, x: Array, count: Array | None, scale: Array, epilogue: Epilogue) -> Any:
        rows, wide = _Rows(x.shape, count, self.target), at_least_float32(x)
        mean, variance = rows.moments(x)
        y = rows.real(wide - rows.repeated(mean)) * rows.repeated(scale * lax.rsqrt(variance + self.eps))
        dtype = x.dtype if epilogue.residual is None else jnp.result_type(x, epilogue.residual)
        return rows.real(epilogue(y)).astype(dtype), lax.stop_gradient(mean), lax.stop_gradient(variance)

    def plain_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        """Reads the blobs twice, for two sums and then for the gradient. JAX's own would take more passes."""
        (x, count, scale, epilogue), y = operands, results[0]
        rows = _Rows(x.shape, count, self.target)
        # Second derivatives need these as functions of x, which the results are not. XLA reuses the forward pass's.
        mean, variance = rows.moments(x)
        inverse, (low, high) = lax.rsqrt(variance + self.eps), epilogue.bounds
        centred, dy = rows.real(x - rows.repeated(mean)), rows.real(cotangents[0])
        if epilogue.residual is None:  # computing the result again costs less than reading it
            y = epilogue(centred * rows.repeated(scale * inverse))
        if epilogue.bounds != UNBOUNDED:
            dy = jnp.where((y <= low) | (y >= high), 0, dy)
        wide, normalised = at_least_float32(dy), centred * rows.repeated(inverse)
        shift, slope = rows.means(wide, wide * normalised)
        dx = rows.real(wide - rows.repeated(shift) - normalised * rows.repeated(slope)) * rows.repeated(scale * inverse)
        residual = None if epilogue.residual is None else dy.astype(epilogue.residual.dtype)
        return (
            dx.astype(x.dtype),
            None,
            slope * rows.total,
            replace(epilogue, bias=shift * rows.total, residual=residual),
        )

    def fast(self, x: Array, count: Array | None, scale: Array, epilogue: Epilogue) -> Any:
        mean, variance = batch_norm.moments(x, count, self.processor)
        gain = scale * lax.rsqrt(variance + self.eps)
        return batch_norm.normalize(x, count, mean, gain, epilogue, self.processor), mean, variance

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        (x, count, scale, epilogue), (y, mean, variance) = operands, results
        inverse = lax.rsqrt(variance + self.eps)
        dx, *others = batch_norm.gradients(x, count, mean, inverse, scale, epilogue, y, cotangents[0], self.processor)
        return dx, None, *others
