"""Chooses and runs the kernels of a convolution, of its transpose and of its weight gradient.

Values are `(batch, *spatial, channels)`, and weights `(outputs, inputs / groups, *size)`.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from jax import Array

from jcaffe.kernels.cpu import packing, tuning, winograd, winograd_gradient
from jcaffe.kernels.cpu.gather import gather
from jcaffe.kernels.cpu.outer import outer
from jcaffe.kernels.cpu.processor import Processor
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.sliding import can_slide, slide
from jcaffe.kernels.cpu.sources import Windows
from jcaffe.kernels.cpu.tile import Step
from jcaffe.kernels.cpu.winograd_tiles import Transform
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.window import Window, pad
from jcaffe.limits import Shape


class Packed(NamedTuple):
    """Weights as the kernels read them."""

    panels: Array  # (groups, panels, taps * inputs, pitch)
    transformed: Array | None  # for Winograd's method


class Algorithm(Protocol):
    """One way to compute the convolution that a `Method` describes."""

    def transform_weights(self, method: "Method", panels: Array) -> Array | None:
        """Returns what it needs of the weights beside their panels."""

    def convolve(self, method: "Method", x: Array, packed: Packed, results: Results) -> Array:
        """Computes the results."""

    def weight_sums(self, method: "Method", x: Array, dy: Array) -> Array:
        """Returns the weight gradient, in the layout that `packing.unpack_sums` takes."""


@dataclass(frozen=True)
class Method:
    """A convolution or its transpose, from `inputs` channels to `outputs`, and how it is computed."""

    window: Window
    groups: int
    inputs: int
    outputs: int
    transposed: bool
    processor: Processor
    transform: Transform | None = None

    @property
    def is_depthwise(self) -> bool:
        return self.inputs == self.outputs == self.groups > 1

    @property
    def is_strided(self) -> bool:
        return max(self.window.stride, default=1) > 1

    @property
    def algorithm(self) -> Algorithm:
        return Winograd(self.transform) if self.transform else Direct()

    def with_winograd(self, shape: Shape, is_prepared: bool) -> "Method":
        """Returns this method with Winograd's transform, if that pays for an input of `shape`."""
        if self.is_strided or len(self.window.size) != 2:
            return self
        counts = self.inputs // self.groups, self.outputs // self.groups
        return replace(
            self, transform=winograd.best_transform(self.sliding, shape, *counts, self.processor, is_prepared)
        )

    def pack(self, weight: Array, after: Array | None = None, scale: Array | None = None) -> Packed:
        """Packs the weights. With `after`, XLA does that no sooner than it has computed that array.

        A method that is not transposed can multiply each output's weights by a `scale`.
        """
        if self.is_depthwise:  # as one group with one input. A transpose has its taps reversed
            weight = weight.swapaxes(0, 1) if self.transposed else weight
        arrange = packing.pack_transposed if self.transposed else functools.partial(packing.pack, scale=scale)
        panels = arrange(weight, 1 if self.is_depthwise else self.groups, self.processor, after)
        return Packed(panels, self.algorithm.transform_weights(self, panels))

    def __call__(self, x: Array, packed: Packed, epilogue: Epilogue) -> Array:
        spatial = (self.window.reached if self.transposed else self.window.positions)(x.shape[1:-1])
        results = Results.of((len(x), *spatial, self.outputs), epilogue)
        return self.algorithm.convolve(self, x, packed, results)

    def weight_gradient(self, x: Array, dy: Array, after: Array | None = None) -> Array:
        """Returns the gradient of the weights, for a method that is not transposed."""
        sums = self.algorithm.weight_sums(self, x, dy)
        return packing.unpack_sums(
            sums, (self.outputs, self.inputs // self.groups, *self.window.size), self.processor, after
        )

    @property
    def sliding(self) -> Window:
        """Gives the window that slides over the input. With no stride, a transpose is another convolution."""
        return self.window.reversed() if self.transposed else self.window

    def source(self, x: Array) -> tuple[Windows, int]:
        """Returns the windows of `x`, and the floats that a tap reads. Where it can, a tap takes a whole row of one."""
        window, channels = self.sliding, x.shape[-1]
        if self.groups > 1 or not window.size or window.size[-1] == 1 or window.dilation[-1] > 1:
            return Windows.sliding(x, window), channels // self.groups
        (low, high), width = window.padding[-1], window.size[-1]
        if max(low, high) > 0:
            if channels >= tuning.FEW_CHANNELS:
                return Windows.sliding(x, window), channels
            x, low, high = pad(x, [*[(0, 0)] * (x.ndim - 3), (low, high)]), 0, 0
        rows = replace(window, size=(*window.size[:-1], 1), padding=(*window.padding[:-1], (low, high - width + 1)))
        return Windows.sliding(x, rows), width * channels


class Direct:
    """Sums the products of each window's values and the weights."""

    def transform_weights(self, method: Method, panels: Array) -> None:
        return None

    def convolve(self, method: Method, x: Array, packed: Packed, results: Results) -> Array:
        if method.transposed and method.is_strided:
            source, length = Windows.transposed(x, method.window), method.inputs // method.groups
        elif method.is_depthwise and can_slide(method.sliding, results):
            return slide(x, method.sliding, packed.panels, results, method.processor)
        else:
            source, length = method.source(x)
        step = Step.DEPTHWISE if method.is_depthwise else Step.PRODUCT
        return gather(source, step, packed.panels, results, method.processor, length)

    def weight_sums(self, method: Method, x: Array, dy: Array) -> Array:
        source, length = method.source(x)
        groups, step = (1, Step.OUTER_DEPTHWISE) if method.is_depthwise else (method.groups, Step.OUTER)
        return outer(source, dy, method.processor, length, groups, step)


@dataclass(frozen=True)
class Winograd:
    """Transforms tiles of the input and the weights, so that fewer products are needed."""

    transform: Transform

    def transform_weights(self, method: Method, panels: Array) -> Array:
        return winograd.transform_weights(panels, self.transform, method.processor)

    def convolve(self, method: Method, x: Array, packed: Packed, results: Results) -> Array:
        assert packed.transformed is not None
        weights = packed.panels, packed.transformed
        return winograd.convolve(x, method.sliding, *weights, self.transform, results, method.processor)

    def weight_sums(self, method: Method, x: Array, dy: Array) -> Array:
        directly = functools.partial(Direct().weight_sums, method, x, dy)
        if min(method.inputs, method.outputs) < method.groups * tuning.WINOGRAD_GRADIENT_CHANNELS:
            return directly()
        settings = method.window, method.groups, self.transform, method.processor
        return winograd_gradient.weight_sums(x, dy, *settings, directly)
