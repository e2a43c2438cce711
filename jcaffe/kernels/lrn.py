"""Computes local response normalisation."""

from dataclasses import dataclass
from typing import Any

from jax import Array, lax

from jcaffe.kernels.cpu import lrn
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.target import at_least_float32


@dataclass(frozen=True)
class AcrossChannels(Operation):
    """y = x / (k + alpha * the mean of the squares of `size` channels) ** beta, reading zeros beyond the ends."""

    size: int
    alpha: float
    beta: float
    k: float

    def has_rules(self) -> bool:
        return self.target.optimizes_for_accelerator or (super().has_rules() and self.beta in lrn.POWERS)

    def plain(self, x: Array) -> Array:
        wide = at_least_float32(x)
        return (wide * inverse_power(self._base(wide), self.beta)).astype(x.dtype)

    def plain_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        # The barrier has XLA compute the base again, where it would keep it from the forward pass in float32.
        x, dy = map(at_least_float32, lax.optimization_barrier((operands[0], cotangents)))
        base = self._base(x)
        direct = dy * inverse_power(base, self.beta)
        dx = direct - 2 * self.alpha * self.beta * x * self._mean(direct * x / base)
        return (dx.astype(cotangents.dtype),)

    def _base(self, x: Array) -> Array:
        return self.k + self.alpha * self._mean(x * x)

    def _mean(self, x: Array) -> Array:
        ones, padding = (1,) * x.ndim, [*[(0, 0)] * (x.ndim - 1), (self.size // 2,) * 2]
        return lax.reduce_window(x, 0.0, lax.add, (*ones[1:], self.size), ones, padding) / self.size

    def fast(self, x: Array) -> Array:
        return lrn.lrn(x, None, self.size, self.alpha, self.beta, self.k, self.processor)

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        return (lrn.lrn(operands[0], cotangents, self.size, self.alpha, self.beta, self.k, self.processor),)

    def per_sample(self, x: Any) -> Any:
        return x


def inverse_power(x: Array, exponent: float) -> Array:
    """Returns `x ** -exponent`. Nearly every net has 0.75, which square roots give several times faster than `pow`."""
    if exponent == 0.75:
        root = lax.rsqrt(x)
        return root * lax.sqrt(root)
    return x**-exponent
