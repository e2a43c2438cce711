"""Products of rows with a matrix of weights."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from jax import Array, lax

from jcaffe.kernels.cpu.products import times, times_transposed, transposed_times
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import Target


def linear(x: Array, weight: Array, target: Target, transposed: bool = False) -> Array:
    """Multiplies the last axis of `x` by weights of shape `(outputs, inputs)`, or the reverse if `transposed`."""
    y = _Product(target, transposed)(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weight)
    return y.reshape(*x.shape[:-1], y.shape[-1])


@dataclass(frozen=True)
class _Product(Operation):
    transposed: bool

    def plain(self, x: Array, weight: Array) -> Array:
        axes = ((1,), (0 if self.transposed else 1,)), ((), ())
        return self.target.multiply(functools.partial(lax.dot_general, dimension_numbers=axes), x, weight)

    def fast(self, x: Array, weight: Array) -> Array:
        x, weight = map(self.target.rounded, (x, weight))
        return (times if self.transposed else times_transposed)(x, weight, self.processor)

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        x, weight, dy = map(self.target.rounded, (*operands, cotangents))
        dx = (times_transposed if self.transposed else times)(dy, weight, self.processor) if wanted[0] else None
        # Only after the last use of the weights can XLA update them in place.
        return dx, transposed_times(*((x, dy) if self.transposed else (dy, x)), self.processor, after=dx)

    def per_sample(self, x: Any, weight: Any) -> Any:
        return x
