"""Normalises each channel by the statistics of a whole batch."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.cpu import batch_norm
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target
from jcaffe.padded import Padded


def standardize(
    x: Array, axis: int, padding: Padded | None, eps: float, scale: Array, epilogue: Epilogue, target: Target
) -> tuple[Array, Array, Array]:
    """Returns `epilogue((x - mean) / sqrt(variance + eps) * scale)`, the mean and the variance of each channel.

    The channels lie along `axis`, and the epilogue has a bias. `padding` is `x` with its count, if only some of it is
    real. The variance is the biased one, and no gradient passes through it or the mean as results.
    """
    others = [each for each in range(x.ndim) if each != axis]
    order, count = [*others, axis], None
    if padding is not None:  # with the padded axis first, the real rows are the first ones
        others.remove(padding.axis)
        order, count = (
            [padding.axis, *others, axis],
            jnp.int32(padding.count) * math.prod(x.shape[each] for each in others),
        )
    y, *moments = _Standardize(target, eps)(_permuted(x, order), count, scale, epilogue)
    mean, variance = lax.stop_gradient(moments)
    return _permuted(y, [order.index(each) for each in range(x.ndim)]), mean, variance


def _permuted(x: Array, order: list[int]) -> Array:
    """Transposes `x`. If only axes of length 1 move, as in an octree's blob, it reshapes, or XLA would make a copy."""
    long = [axis for axis in order if x.shape[axis] != 1]
    return x.reshape([x.shape[axis] for axis in order]) if long == sorted(long) else x.transpose(order)


@dataclass(frozen=True)
class _Standardize(Operation):
    """`x` is `(..., channels)`. If `count` is given, only so many rows are real, and the others give zeros."""

    eps: float

    def plain(self, x: Array, count: Array | None, scale: Array, epilogue: Epilogue) -> Any:
        axes, rows = range(x.ndim - 1), math.prod(x.shape[:-1])
        total = jnp.maximum(rows if count is None else count, 1).astype(x.dtype)

        def real(values: Array) -> Array:
            return values if count is None else jnp.where(jnp.arange(rows).reshape(*x.shape[:-1], 1) < count, values, 0)

        mean = real(x).sum(axes) / total
        centred = real(x - lax.expand_dims(mean, axes))
        variance = jnp.square(centred).sum(axes) / total
        y = centred * lax.expand_dims(scale * lax.rsqrt(variance + self.eps), axes)
        return real(epilogue(y)), *lax.stop_gradient((mean, variance))

    def fast(self, x: Array, count: Array | None, scale: Array, epilogue: Epilogue) -> Any:
        mean, variance = batch_norm.moments(x, count, self.processor)
        gain = scale * lax.rsqrt(variance + self.eps)
        return batch_norm.normalize(x, count, mean, gain, epilogue, self.processor), mean, variance

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        (x, count, scale, epilogue), (y, mean, variance) = operands, results
        inverse = lax.rsqrt(variance + self.eps)
        dx, *others = batch_norm.gradients(x, count, mean, inverse, scale, epilogue, y, cotangents[0], self.processor)
        return dx, None, *others
