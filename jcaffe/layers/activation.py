"""Defines the activations, and the other layers that map each value to one value."""

import math
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jcaffe.errors import DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.base import Blob, Elementwise, Pointwise
from jcaffe.layers.call import Call
from jcaffe.layers.fillers import Filler
from jcaffe.layers.functions import absolute, leaky_relu, propagate_nan
from jcaffe.layers.registry import layer


@layer("ReLU")
@dataclass(frozen=True)
class ReLU(Pointwise):
    """Keeps positive values and multiplies the others by `negative_slope`, which is 0 by default."""

    negative_slope: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.relu_param.negative_slope)

    def forward(self, call: Call, x: Array) -> Array:
        return leaky_relu(x, self.negative_slope) if self.negative_slope else jax.nn.relu(x)


@layer("PReLU")
@dataclass(frozen=True)
class PReLU(Pointwise):
    """Applies a ReLU whose slope for negative values is learned.
    Each channel has its own slope, unless `channel_shared` is set.
    """

    channel_shared: bool
    filler: Filler

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.prelu_param
        return cls(param.channel_shared, Filler.parse(param.filler) if param.HasField("filler") else Filler(value=0.25))

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        return {"weight": Blob(() if self.channel_shared else shapes[0][1:2] or (1,), self.filler)}

    def forward(self, call: Call, x: Array) -> Array:
        slope = call.blobs["weight"]
        return leaky_relu(x, slope.reshape(()) if slope.size == 1 else call.align(slope, x))

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis != 1 or self.channel_shared


@layer("ELU")
@dataclass(frozen=True)
class ELU(Elementwise):
    """Computes y = x where x > 0, and y = alpha * (exp(x) - 1) elsewhere.
    NVCaffe's setting `lambda` multiplies the result.
    """

    alpha: float
    scale: float = 1.0

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.elu_param.alpha, getattr(spec.elu_param, "lambda"))

    def __call__(self, x: Array) -> Array:
        # The inner where keeps exp from overflowing in the branch not taken, which would make the gradient NaN.
        return self.scale * jnp.where(x > 0, x, self.alpha * jnp.expm1(jnp.where(x > 0, 0, x)))


@layer("Sigmoid")
@dataclass(frozen=True)
class Sigmoid(Elementwise):
    """Computes the logistic function, y = 1 / (1 + exp(-x))."""

    def __call__(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)


@layer("TanH")
@dataclass(frozen=True)
class TanH(Elementwise):
    """Computes the hyperbolic tangent, y = tanh(x)."""

    def __call__(self, x: Array) -> Array:
        return jnp.tanh(x)


@layer("Swish")
@dataclass(frozen=True)
class Swish(Elementwise):
    """Computes y = x * sigmoid(beta * x)."""

    beta: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.swish_param.beta)

    def __call__(self, x: Array) -> Array:
        return x * jax.nn.sigmoid(self.beta * x)


@layer("BNLL")
@dataclass(frozen=True)
class BNLL(Elementwise):
    """Computes the softplus function, y = log(1 + exp(x))."""

    def __call__(self, x: Array) -> Array:
        return jax.nn.softplus(x)


@layer("AbsVal")
@dataclass(frozen=True)
class AbsVal(Elementwise):
    """Computes the absolute value, y = |x|."""

    def __call__(self, x: Array) -> Array:
        return absolute(x)


@layer("Clip")
@dataclass(frozen=True)
class Clip(Elementwise):
    """Clips each value to the range from `min` to `max`."""

    min: float
    max: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.clip_param
        if not (param.HasField("min") and param.HasField("max") and param.min <= param.max):
            raise DefinitionError("it needs clip_param { min: ... max: ... }, with min no more than max.")
        return cls(param.min, param.max)

    def __call__(self, x: Array) -> Array:
        # On a bound the whole gradient passes (clip_layer.cpp); jnp.clip would pass half.
        return jnp.where(x < self.min, self.min, jnp.where(x > self.max, self.max, x))


@layer("Threshold")
@dataclass(frozen=True)
class Threshold(Elementwise):
    """Gives 1 for each value above `threshold`, and 0 for the others."""

    threshold: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.threshold_param.threshold)

    def __call__(self, x: Array) -> Array:
        return propagate_nan((x > self.threshold).astype(x.dtype), x)


@layer("Power")
@dataclass(frozen=True)
class Power(Elementwise):
    """Computes y = (shift + scale * x) ^ power."""

    power: float
    scale: float
    shift: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.power_param.power, spec.power_param.scale, spec.power_param.shift)

    def __call__(self, x: Array) -> Array:
        if self.power * self.scale == 0:
            with np.errstate(all="ignore"):
                return jnp.full_like(x, np.power(self.shift, self.power))
        return (self.shift + self.scale * x) ** (int(self.power) if self.power.is_integer() else self.power)


@dataclass(frozen=True)
class Exponential(Elementwise):
    """The base of Exp and Log, which have the same settings."""

    log_base: float
    scale: float
    shift: float

    @classmethod
    def of(cls, param: schema.ExpParameter | schema.LogParameter) -> Self:
        if param.base != -1 and not param.base > 0:
            raise DefinitionError(f"its base is {param.base:g}, but must be positive, or -1 for e.")
        return cls(1.0 if param.base == -1 else math.log(param.base), param.scale, param.shift)


@layer("Exp")
class Exp(Exponential):
    """Computes y = base ^ (shift + scale * x). The default `base`, -1, stands for e."""

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls.of(spec.exp_param)

    def __call__(self, x: Array) -> Array:
        return jnp.exp(self.log_base * (self.shift + self.scale * x))


@layer("Log")
class Log(Exponential):
    """Computes y = log(shift + scale * x) / log(base). The default `base`, -1, stands for e."""

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        if spec.log_param.base == 1:
            raise DefinitionError("its base is 1, which has no logarithm.")
        return cls.of(spec.log_param)

    def __call__(self, x: Array) -> Array:
        return jnp.log(self.shift + self.scale * x) / self.log_base


@layer("Dropout")
@dataclass(frozen=True)
class Dropout(Pointwise):
    """Zeroes each value with the probability `dropout_ratio` in TRAIN, and divides the others by 1 - dropout_ratio.
    In TEST it changes nothing.

    With `sample_weights_test` TEST drops values too. With `scale_train: false` nothing is divided, and TEST multiplies.
    """

    ratio: float  # 0 where nothing is dropped
    scale: float = 1.0

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.dropout_param
        drops = spec.phase == schema.TRAIN or param.sample_weights_test
        ratio = param.dropout_ratio if drops or not param.scale_train else 0.0
        if not 0 <= ratio < 1:
            raise DefinitionError(f"its dropout_ratio is {ratio:g}, but must be at least 0 and below 1.")
        if not drops:
            return cls(0.0, 1 - ratio)
        return cls(ratio, 1 / (1 - ratio) if param.scale_train else 1.0)

    def forward(self, call: Call, x: Array) -> Array:
        if not self.ratio:
            return x if self.scale == 1 else x * self.scale
        return x * ((call.uniform(x) >= self.ratio).astype(x.dtype) * self.scale)
