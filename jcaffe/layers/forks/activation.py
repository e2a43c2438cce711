"""Defines the forks' activations."""

from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
from jax import Array

from jcaffe.formats.schema import LayerParameter
from jcaffe.layers.base import Elementwise
from jcaffe.layers.functions import leaky_relu
from jcaffe.layers.registry import layer


@layer("ReLU6")
@layer("ReLUX")
@dataclass(frozen=True)
class CappedReLU(Elementwise):
    """Applies a ReLU whose output is at most 6, or for ReLUX at most `maximal_value`. The gradient at that cap is 0."""

    negative_slope: float
    cap: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        if spec.type == "ReLUX":
            return cls(spec.relux_param.negative_slope, spec.relux_param.maximal_value)
        return cls(spec.relu6_param.negative_slope, 6.0)

    def __call__(self, x: Array) -> Array:
        return jnp.where(x >= self.cap, self.cap, leaky_relu(x, self.negative_slope))


@layer("Mish")
@dataclass(frozen=True)
class Mish(Elementwise):
    """Computes y = x * tanh(log(1 + exp(x)))."""

    def __call__(self, x: Array) -> Array:
        # With e = exp(x) the tanh is n / (n + 2) for n = e * (e + 2), which beyond x = 20 is 1.
        e = jnp.exp(jnp.minimum(x, 20))
        return x * (e * (e + 2) / (e * (e + 2) + 2))
