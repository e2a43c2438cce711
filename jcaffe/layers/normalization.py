"""Defines the layers that normalise values by statistics of a batch, a sample or a neighbourhood."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError, WeightsError
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter, LRNParameter
from jcaffe.graph import Role, Shape
from jcaffe.kernels.lrn import AcrossChannels, inverse_power
from jcaffe.kernels.pooling import window_sum
from jcaffe.kernels.statistics import pooled, standardize
from jcaffe.kernels.target import at_least_float32
from jcaffe.kernels.window import Window
from jcaffe.layers.base import Affine, Axes, Blob, Flow, Layer, Layout, Mixing
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index
from jcaffe.layers.functions import safe_sqrt
from jcaffe.layers.pooling import Planar
from jcaffe.layers.registry import layer

_FEW_CLASSES = 4


@dataclass(frozen=True)
class BatchNorm(Layer):
    """y = (x - mean) / sqrt(variance + eps) for each channel, by the batch's statistics or by the stored ones.

    The stored ones are decayed sums: mean = mean_sum / factor. Using the batch's adds to the sums, in either phase.
    """

    use_global_stats: bool
    fraction: float
    eps: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.batch_norm_param
        stored = param.use_global_stats if param.HasField("use_global_stats") else spec.phase == schema.TEST
        return cls(stored, param.moving_average_fraction, param.eps)

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        sums = Blob(shapes[0][1:2] or (1,), role=Role.STATISTIC)
        return {"mean_sum": sums, "variance_sum": sums, "factor": Blob((1,), role=Role.STATISTIC)}

    def check_blobs(self, blobs: Mapping[str, Any]) -> None:
        """Raises `WeightsError` if stored statistics are not zero but their factor is."""
        if not np.any(blobs["factor"]) and (np.any(blobs["mean_sum"]) or np.any(blobs["variance_sum"])):
            raise WeightsError(
                "its stored sums are not zero, but the factor that divides them (blob 2) is, so Caffe would ignore "
                "them. If they are a plain mean and variance, as NVCaffe stores them, set the factor to 1."
            )

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return None if axes[0] == 1 else Flow(axes[0], Mixing.NONE if self.use_global_stats else Mixing.ANY)

    def is_affine(self, *shapes: Shape) -> bool:
        """Tells whether the layer is a fixed scale and shift of each channel, which can be folded."""
        return self.use_global_stats and len(shapes[0]) > 1

    def affine(self, blobs: Mapping[str, Array]) -> Affine:
        """Returns that scale and shift, from the stored statistics."""
        mean, scale = self._stored(blobs)
        return Affine(scale, -mean * scale)

    def uses_batch_statistics(self, *shapes: Shape) -> bool:
        """Tells whether it normalises each channel by the batch's own mean and variance."""
        return not self.use_global_stats and len(shapes[0]) > 1

    def fold(self, blobs: Mapping[str, Any], affine: Affine) -> Mapping[str, Any]:
        """Returns blobs that also apply the Scale after it, so the backward pass needs two batch sums, not four."""
        scale, shift = blobs.get("folded", (1, 0))
        return {**blobs, "folded": Affine(scale * affine.scale, shift * affine.scale + affine.shift)}

    def forward(self, call: Call, x: Array) -> Array:
        if x.ndim < 2:  # all one channel
            return self.forward(call, x.reshape(-1, 1)).reshape(x.shape)
        if self.use_global_stats:
            mean, scale = self._stored(call.blobs)
            return ((x - call.align(mean, x)) * call.align(scale, x)).astype(x.dtype)

        axis = call.axis(1, x)
        count = pooled(call.count(x, (other for other in range(x.ndim) if other != axis)), call.target)
        scale, shift = call.blobs.get("folded") or (
            jnp.ones(x.shape[axis], call.target.dtype),
            jnp.zeros(x.shape[axis], call.target.dtype),
        )
        epilogue = replace(call.epilogue, bias=shift)
        real = call.real(x) if call.lengths else call.padding
        y, mean, variance = standardize(x, axis, real, self.eps, scale, epilogue, call.target)
        for name, value in self._updated(call.blobs, mean, variance, count).items():
            call.updates[name] = jnp.where(count > 0, value, call.blobs[name])
        return y

    def _updated(self, blobs: Mapping[str, Array], mean: Array, variance: Array, count: Any) -> dict[str, Array]:
        """Returns the stored statistics after a batch with `count` values in each channel."""
        batch = {"mean_sum": mean, "variance_sum": variance * (count / jnp.maximum(count - 1, 1)), "factor": 1.0}
        return {name: self.fraction * blobs[name] + value for name, value in batch.items()}

    def _stored(self, blobs: Mapping[str, Array]) -> tuple[Array, Array]:
        """Returns the stored mean, and `1 / sqrt(variance + eps)`."""
        factor = jnp.where(blobs["factor"] == 0, jnp.inf, blobs["factor"])
        return blobs["mean_sum"] / factor, lax.rsqrt(blobs["variance_sum"] / factor + self.eps)


@layer("LRN")
@dataclass(frozen=True)
class LRN(Planar):
    """Divides each value by a measure of its neighbours' size, which is local response normalisation.
    It computes y = x / (k + alpha * m) ^ beta, where m is the mean of the squares over `local_size` channels.
    With `norm_region: WITHIN_CHANNEL`, m is taken over a square of that side, and k is 1.
    """

    size: int
    alpha: float
    beta: float
    k: float
    across_channels: bool

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.lrn_param
        if param.local_size % 2 == 0:
            raise DefinitionError(f"its local_size is {param.local_size}, but must be odd.")
        across = param.norm_region == LRNParameter.ACROSS_CHANNELS
        # Within a channel Caffe ignores k (lrn_layer.cpp).
        return cls(param.local_size, param.alpha, param.beta, param.k if across else 1.0, across)

    def forward(self, call: Call, x: Array) -> Array:
        size, half = self.size, self.size // 2
        if self.across_channels:
            return AcrossChannels(call.target, size, self.alpha, self.beta, self.k)(x)
        wide, window = at_least_float32(x), Window((size, size), (1, 1), ((half, half),) * 2, (1, 1))
        mean = window_sum(wide * wide, window, call.target) / size**2
        return (wide * inverse_power(self.k + self.alpha * mean, self.beta)).astype(x.dtype)


@layer("MVN")
@dataclass(frozen=True)
class MVN(Layer):
    """Normalises each channel of each sample by its own statistics: y = (x - mean) / (standard deviation + eps).
    With `across_channels` it takes each sample as a whole. The top has four axes.
    """

    normalize_variance: bool
    across_channels: bool
    eps: float

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.mvn_param.normalize_variance, spec.mvn_param.across_channels, spec.mvn_param.eps)

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER if len(shapes[0]) >= 4 else Layout.CAFFE

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis == 0

    def forward(self, call: Call, x: Array) -> Array:
        x = x.reshape(x.shape + (1,) * (4 - x.ndim))
        axes = [call.axis(axis, x) for axis in range(1 if self.across_channels else 2, x.ndim)]
        centred = x - x.mean(axes, keepdims=True)
        if not self.normalize_variance:
            return centred
        return centred / (safe_sqrt(jnp.square(centred).mean(axes, keepdims=True)) + self.eps)


@layer("Softmax")
@dataclass(frozen=True)
class Softmax(Layer):
    """Turns scores into probabilities along `axis`: y = exp(x) / sum(exp(x))."""

    axis: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return cls(spec.softmax_param.axis)

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def keeps(self, axis: int, shape: Shape) -> bool:
        return axis != axis_index(self.axis, shape)

    def forward(self, call: Call, x: Array) -> Array:
        axis = call.axis(self.axis, x)
        if not 1 < x.shape[axis] <= _FEW_CLASSES:
            return jax.nn.softmax(x, axis)
        # XLA fuses this into one loop, and would make two passes to reduce so short an axis.
        largest = functools.reduce(jnp.maximum, jnp.split(lax.stop_gradient(x), x.shape[axis], axis))
        powers = jnp.exp(x - largest)
        return powers / functools.reduce(jnp.add, jnp.split(powers, x.shape[axis], axis))
