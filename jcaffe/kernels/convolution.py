"""Computes a convolution or its transpose, over any number of spatial axes."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.cpu import tile, tuning
from jcaffe.kernels.cpu.convolution import Method, Packed
from jcaffe.kernels.cpu.rowwise import epilogue_gradients
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.operation import Operation
from jcaffe.kernels.product import linear
from jcaffe.kernels.target import Target
from jcaffe.kernels.window import Window
from jcaffe.limits import Shape

_FEW_TAPS = 9


class Scaled(NamedTuple):
    """Weights, and a factor for each output. The CPU's kernels multiply them as they pack them, which saves a pass."""

    weight: Array
    scale: Array

    def product(self) -> Array:
        return self.weight * lax.expand_dims(self.scale, range(1, self.weight.ndim))


class _ChannelsLast(NamedTuple):
    """Weights with their second axis last, which is the order in which cuDNN reads them."""

    weight: Array


def _whole(weight: Array | Scaled | _ChannelsLast) -> Array:
    if isinstance(weight, _ChannelsLast):
        return jnp.moveaxis(weight.weight, -1, 1)
    return weight.product() if isinstance(weight, Scaled) else weight


def _packed(method: Method, weight: Array | Scaled, target: Target, after: Array | None = None) -> Packed:
    if isinstance(weight, Scaled) and target.precision != "bfloat16":
        return method.pack(weight.weight, after, weight.scale)
    return method.pack(target.rounded(_whole(weight)), after)


@dataclass(frozen=True)
class Convolution(Operation):
    """Takes `x` of shape `(batch, *spatial, inputs)`, weights and an `Epilogue`.

    Weights are `(outputs, inputs / groups, *size)`, or `(inputs, outputs / groups, *size)` if it is `transposed`.
    They may be `Scaled`, unless it is transposed, or be what `prepare` makes of them.
    """

    window: Window
    groups: int
    transposed: bool
    method: Method | None  # on the CPU's kernels

    @classmethod
    def of(
        cls, target: Target, window: Window, groups: int, shape: Shape, outputs: int, transposed: bool = False
    ) -> Self:
        """Chooses the fastest method for an input of `shape`. It is right for any batch and spatial size."""
        if not target.processor:
            return cls(target, window, groups, transposed, None)
        method = Method(window, groups, shape[-1], outputs, transposed, target.processor)
        if target.winograd and target.precision != "bfloat16":
            method = method.with_winograd(shape, target.inference)
        return cls(target, window, groups, transposed, method)

    def prepare(self, weight: Array | Scaled) -> Any:
        """Does the work on the weights alone, for a program that keeps the result from call to call."""
        if self.target.optimizes_for_accelerator and self.target.inference:
            return _ChannelsLast(jnp.moveaxis(_whole(weight), 1, -1))
        if not self.method:
            return _whole(weight)
        return _Pack(self.target, self.method)(weight) if self.target.inference else weight

    def __call__(self, x: Array, weight: Any, epilogue: Epilogue) -> Any:
        if isinstance(weight, Packed) or not self._has_few_windows(x.shape):
            return super().__call__(x, weight, epilogue)
        weight = _whole(weight)
        return epilogue(linear(self.window.patches(x), weight.reshape(len(weight), -1), self.target))

    def _has_few_windows(self, shape: Shape) -> bool:
        """Tells whether copying the windows costs less than packing the weights, as in FCN's fc6."""
        method = self.method
        if not method or method.transform or self.transposed or self.groups > 1:
            return False
        windows = shape[0] * math.prod(self.window.positions(shape[1:-1]))
        is_large = method.outputs * method.inputs * self.window.tap_count >= tuning.LARGE_WEIGHTS
        return is_large and 0 < windows * tuning.OUTPUTS_FOR_A_WINDOW <= method.outputs

    def plain(self, x: Array, weight: Any, epilogue: Epilogue) -> Array:
        if isinstance(weight, Packed):
            assert self.method
            weight = _unpacked(weight.panels, self.method)
        weight = _whole(weight)
        if not self.transposed:
            return epilogue(_convolve(x, weight, self.window, self.groups, self.target))
        top = (x.shape[0], *self.window.reached(x.shape[1:-1]), weight.shape[1] * self.groups)
        convolve = functools.partial(
            _convolve, weight=weight, window=self.window, groups=self.groups, target=self.target
        )
        return epilogue(jax.vjp(convolve, jnp.zeros_like(x, shape=top))[1](x)[0])

    def fast(self, x: Array, weight: Any, epilogue: Epilogue) -> Array:
        assert self.method
        packed = weight if isinstance(weight, Packed) else _packed(self.method, weight, self.target, after=x)
        return self.method(self.target.rounded(x), packed, epilogue)

    def fast_gradients(self, operands: Any, results: Any, cotangents: Any, wanted: Any) -> Any:
        x, weight, epilogue = operands
        if isinstance(weight, Packed) or epilogue.is_for_inference:
            return self.plain_gradients(operands, results, cotangents, wanted)
        dy, d_epilogue = epilogue_gradients(epilogue, results, cotangents, self.processor)
        window = self.window if self.transposed else self.window.fitted(x.shape[1:-1], dy.shape[1:-1])
        target = replace(self.target, inference=False)
        back = self.of(target, window, self.groups, dy.shape, x.shape[-1], not self.transposed)
        assert self.method
        assert back.method
        dx = back.fast(dy, _whole(weight), Epilogue()) if wanted[0] else None
        x, dy = map(target.rounded, (x, dy))
        sliding, pair = (back.method, (dy, x)) if self.transposed else (self.method, (x, dy))
        # Only after the last use of the weights can XLA update them in place.
        d_weight = sliding.weight_gradient(*pair, after=dx)
        if isinstance(weight, Scaled):
            d_scale = (d_weight * weight.weight).sum(tuple(range(1, d_weight.ndim)))
            return dx, Scaled(Scaled(d_weight, weight.scale).product(), d_scale), d_epilogue
        return dx, d_weight, d_epilogue

    def per_sample(self, x: Any, weight: Any, epilogue: Epilogue) -> Any:
        return x, epilogue.residual, epilogue.into


def _convolve(x: Array, weight: Array, window: Window, groups: int, target: Target) -> Array:
    """Convolves with XLA, which has kernels for one to three spatial axes. Any other number takes im2col."""
    if not 1 <= (rank := len(window.size)) <= 3:
        taps = jnp.stack(window.taps(x), -1)
        taps = taps.reshape(*taps.shape[:-2], groups, math.prod(weight.shape[1:]))
        product = functools.partial(jnp.einsum, "...gi,goi->...go")
        return lax.collapse(target.multiply(product, taps, weight.reshape(groups, -1, taps.shape[-1])), rank + 1)
    dense = replace(window, stride=(1,) * rank)
    if target.optimizes_for_accelerator and dense != window and dense.is_identity:
        (x,), window = window.taps(x), dense  # or the backward pass would copy all the pixels that the stride skips
    is_depthwise = weight.shape[:2] == (groups, 1) and 1 < window.tap_count <= _FEW_TAPS
    if is_depthwise and target.optimizes_for_accelerator and target.inference:
        return _by_taps(x, weight, window, target)
    values = (0, rank + 1, *range(1, rank + 1))
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=window.stride,
        padding=window.padding,
        rhs_dilation=window.dilation,
        dimension_numbers=lax.ConvDimensionNumbers(values, (rank + 1, rank, *range(rank)), values),
        feature_group_count=groups,
    )
    return target.multiply(convolve, x, jnp.moveaxis(weight, (0, 1), (-1, -2)))


def _by_taps(x: Array, weight: Array, window: Window, target: Target) -> Array:
    """Convolves each channel alone as a sum of shifted copies, with which XLA can fuse a bias and a ReLU."""
    factors = lax.expand_dims(target.rounded(weight).reshape(len(weight), -1).T.astype(jnp.float32), range(1, x.ndim))
    terms = (tap * factor for tap, factor in zip(window.taps(target.rounded(x)), factors, strict=True))
    return functools.reduce(jnp.add, terms).astype(x.dtype)


@dataclass(frozen=True)
class _Pack(Operation):
    """Packs weights for a method."""

    method: Any

    def plain(self, weight: Any) -> Packed:
        method, taps = self.method, self.method.window.tap_count
        groups = 1 if method.is_depthwise else method.groups
        weight = self.target.rounded(whole := _whole(weight)).reshape(method.groups, -1, whole.shape[1], taps)
        by_output = (weight.swapaxes(1, 2)[..., ::-1] if method.transposed else weight).reshape(
            groups, method.outputs // groups, -1, taps
        )
        panels, pitch = tile.panels(by_output.shape[1], method.processor)
        whole = jnp.pad(by_output, [(0, 0), (0, panels * pitch - by_output.shape[1]), (0, 0), (0, 0)])
        packed = whole.reshape(groups, panels, pitch, -1, taps).transpose(0, 1, 4, 3, 2)
        transformed = None
        if method.transform:
            matrix = jnp.kron(*[method.transform.matrices[1].astype("float32")] * 2)
            transformed = lax.collapse(jnp.einsum("pt,gntic->gnpic", matrix, packed, precision="highest"), 2, 4)
        return Packed(lax.collapse(packed, 2, 4), transformed)

    def fast(self, weight: Any) -> Packed:
        return _packed(self.method, weight, self.target)


def _unpacked(panels: Array, method: Method) -> Array:
    """Undoes `_Pack`."""
    (groups, count, _, pitch), taps = panels.shape, method.window.tap_count
    whole = (
        panels.reshape(groups, count, taps, -1, pitch).transpose(0, 1, 4, 3, 2).reshape(groups, count * pitch, -1, taps)
    )
    weight = whole[:, : method.outputs // groups].reshape(method.groups, method.outputs // method.groups, -1, taps)
    weight = weight.swapaxes(1, 2)[..., ::-1] if method.transposed else weight
    return weight.reshape(-1, weight.shape[2], *method.window.size)
