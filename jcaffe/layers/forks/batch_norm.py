"""Defines the forks' batch normalisations, which have a learned scale and bias of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.errors import DefinitionError, quoted
from jcaffe.formats import dialects, schema
from jcaffe.formats.blobs import StoredBlob
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Role, Shape
from jcaffe.layers.base import Affine, Axes, Blob, Flow, Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import axis_index
from jcaffe.layers.fillers import Filler
from jcaffe.layers.normalization import BatchNorm
from jcaffe.layers.registry import layer
from jcaffe.layers.weighted import ForkLayer, scale_filler


@dataclass(frozen=True)
class RunningNorm(BatchNorm):
    """BatchNorm whose stored statistics are plain moving averages. The first batch replaces ones that are all zero."""

    def _updated(self, blobs: Mapping[str, Array], mean: Array, variance: Array, count: Any) -> dict[str, Array]:
        if "mean" not in blobs:
            return {}
        kept = jnp.where(blobs["variance"].any(), self.fraction, 0)
        batch = {"mean": mean, "variance": variance}
        return {name: kept * blobs[name] + (1 - kept) * new.reshape(blobs[name].shape) for name, new in batch.items()}

    def _stored(self, blobs: Mapping[str, Array]) -> tuple[Array, Array]:
        return blobs["mean"].ravel(), lax.rsqrt(blobs["variance"].ravel() + self.eps)


@dataclass(frozen=True)
class ScaledNorm(ForkLayer):
    """y = norm(x) * weight + bias, for each channel."""

    norm: BatchNorm | None
    named: tuple[tuple[str, Blob], ...]  # in the fork's order. A size of -1 stands for the channels

    def blobs(self, *shapes: Shape) -> dict[str, Blob]:
        channels = shapes[0][axis_index(1, shapes[0], "channel axis")]
        return {name: replace(b, shape=tuple(channels if n < 0 else n for n in b.shape)) for name, b in self.named}

    def convert_blobs(self, stored: Mapping[int, StoredBlob], shapes: Sequence[Shape]) -> dict[int, StoredBlob]:
        if dialects.is_in_old_order(stored):
            stored = {index: stored[(index + 2) % 5] for index in range(5)}
        return super().convert_blobs(stored, shapes)

    def layout(self, *shapes: Shape) -> Layout:
        return Layout.EITHER

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return self.norm.flow(axes, *shapes) if self.norm else None if axes[0] == 1 else Flow(axes[0])

    def is_affine(self, *shapes: Shape) -> bool:
        return self.norm is None or self.norm.is_affine(*shapes)

    def affine(self, blobs: Mapping[str, Array]) -> Affine:
        weight, bias = self._learned(blobs)
        scale, shift = self.norm.affine(blobs) if self.norm else (1, 0)
        return Affine(scale * weight, shift * weight + bias)

    def forward(self, call: Call, x: Array) -> Array:
        weight, bias = self._learned(call.blobs)
        normalised = self.norm.forward(call, x) if self.norm else x
        return (normalised * call.align(weight, x) + call.align(bias, x)).astype(x.dtype)

    def _learned(self, blobs: Mapping[str, Array]) -> Affine:
        weight = blobs["weight"].ravel()
        return Affine(weight, blobs["bias"].ravel() if "bias" in blobs else jnp.zeros_like(weight))


@layer("BN")
class BN(Layer):
    """Normalises each channel over the batch, and then applies a learned scale and bias.
    SegNet's version has two blobs, and that of PSPNet and TSN has four. The settings in `bn_param` tell them apart.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Any:
        param, shape = spec.bn_param, (1, -1, 1, 1)
        two, four = (dialects.given(param) & fields for fields in (dialects.SEGNET_BN, dialects.PSPNET_BN))
        if two and four:
            raise DefinitionError(f"it mixes SegNet's {quoted(sorted(two))} with PSPNet's {quoted(sorted(four))}.")
        if two:
            norm = RunningNorm(False, 0.0, 1e-9) if param.bn_mode == param.LEARN else None
            weight, bias = scale_filler(param, "scale_filler"), Filler.parse(param.shift_filler)
            return ScaledNorm(norm, (("weight", Blob(shape, weight)), ("bias", Blob(shape, bias))))
        if not four and len(spec.param) <= 2:
            raise DefinitionError(
                "it may be SegNet's BN, with two blobs, or PSPNet's and TSN's, with four. Give it bn_param { bn_mode: "
                "... } for the one or bn_param { frozen: ... } for the other, or give jcaffe.load its weights."
            )
        role = Role.STATISTIC if param.frozen else Role.LEARNED
        blobs = {
            "weight": Blob(shape, scale_filler(param, "slope_filler"), role),
            "bias": Blob(shape, Filler.parse(param.bias_filler), role),
            "mean": Blob(shape, role=Role.STATISTIC),
            "variance": Blob(shape, Filler(value=float(param.frozen)), Role.STATISTIC),
        }
        norm = RunningNorm(param.frozen or spec.phase == schema.TEST, param.momentum, param.eps)
        return ScaledNorm(norm, tuple(blobs.items()))


@layer("BatchNorm")
class AnyBatchNorm(Layer):
    """Normalises each channel by a mean and a variance: y = (x - mean) / sqrt(variance + eps).
    It uses the batch's statistics in TRAIN and the stored ones in TEST, unless `use_global_stats` says otherwise.
    Caffe's version learns no scale or bias, so a Scale layer usually follows it.
    With NVCaffe's or Intel's settings it has both itself.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Any:
        param, norm = spec.batch_norm_param, BatchNorm.parse(spec)
        if not dialects.has_scale(param):
            return norm
        if dialects.given(param) & dialects.INTEL_BATCH_NORM:
            blobs = norm.blobs((1, -1)) | {"weight": Blob((-1,), scale_filler(param, "filler"))}
        else:
            # NVCaffe never divides by the third blob, and uses the stored statistics in TEST whatever it is told.
            norm = RunningNorm(norm.use_global_stats or spec.phase == schema.TEST, norm.fraction, max(norm.eps, 1e-5))
            average, factor = Blob((-1,), role=Role.STATISTIC), Blob((1,), Filler(value=1.0), Role.STATISTIC)
            blobs = {"mean": average, "variance": average, "factor": factor}
            blobs["weight"] = Blob((-1,), scale_filler(param, "scale_filler"))
        if param.bias_term:
            blobs["bias"] = Blob((-1,), Filler.parse(param.bias_filler))
        return ScaledNorm(norm, tuple(blobs.items()))
