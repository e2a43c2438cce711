"""Chooses and runs the kernels of a convolution, of its transpose and of its weight gradient.

Values are `(batch, *spatial, channels)`, and weights `(outputs, inputs / groups, *size)`.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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

    def with_winograd(self, shape: Shape, is_prepared: bool) -> "Method":
        """Returns this method with Winograd's transform, if that pays for an input of `shape`."""
        if self.is_strided or len(self.window.size) != 2:
            return self
        counts = self.inputs // self.groups, self.outputs // self.groups
        return replace(
            self, transform=winograd.best_transform(self._sliding, shape, *counts, self.processor, is_prepared)
        )

    def pack(self, weight: Array, after: Array | None = None, scale: Array | None = None) -> Packed:
        """Packs the weights. With `after`, XLA does that no sooner than it has computed that array.

        A method that is not transposed can multiply each output's weights by a `scale`.
        """
        if self.is_depthwise:  # as one group with one input. A transpose has its taps reversed
            weight = weight.swapaxes(0, 1) if self.transposed else weight
        arrange = packing.pack_transposed if self.transposed else functools.partial(packing.pack, scale=scale)
        panels = arrange(weight, 1 if self.is_depthwise else self.groups, self.processor, after)
        return Packed(
            panels, winograd.transform_weights(panels, self.transform, self.processor) if self.transform else None
        )

    def __call__(self, x: Array, packed: Packed, epilogue: Epilogue) -> Array:
        spatial = (self.window.reached if self.transposed else self.window.positions)(x.shape[1:-1])
        results = Results.of((len(x), *spatial, self.outputs), epilogue)
        if self.transform:
            assert packed.transformed is not None
            return winograd.convolve(
                x,
                self._sliding,
                packed.panels,
                packed.transformed,
                self.transform,
                results,
                self.processor,
            )
        if self.transposed and self.is_strided:
            source, length = Windows.transposed(x, self.window), self.inputs // self.groups
        elif self.is_depthwise and can_slide(self._sliding, results):
            return slide(x, self._sliding, packed.panels, results, self.processor)
        else:
            source, length = self._source(x)
        step = Step.DEPTHWISE if self.is_depthwise else Step.PRODUCT
        return gather(source, step, packed.panels, results, self.processor, length)

    def weight_gradient(self, x: Array, dy: Array, after: Array | None = None) -> Array:
        """Returns the gradient of the weights, for a method that is not transposed."""

        def directly() -> Array:
            source, length = self._source(x)
            groups, step = (1, Step.OUTER_DEPTHWISE) if self.is_depthwise else (self.groups, Step.OUTER)
            return outer(source, dy, self.processor, length, groups, step)

        sums: Any
        if self.transform and min(self.inputs, self.outputs) >= self.groups * tuning.WINOGRAD_GRADIENT_CHANNELS:
            sums = winograd_gradient.weight_sums(
                x, dy, self.window, self.groups, self.transform, self.processor, directly
            )
        else:
            sums = directly()
        return packing.unpack_sums(
            sums, (self.outputs, self.inputs // self.groups, *self.window.size), self.processor, after
        )

    @property
    def _sliding(self) -> Window:
        """With no stride, the transpose of a convolution is another convolution."""
        return self.window.reversed() if self.transposed else self.window

    def _source(self, x: Array) -> tuple[Windows, int]:
        """Also returns the floats that a tap reads. Where it can, one tap takes a whole row of the window."""
        window, channels = self._sliding, x.shape[-1]
        if self.groups > 1 or not window.size or window.size[-1] == 1 or window.dilation[-1] > 1:
            return Windows.sliding(x, window), channels // self.groups
        (low, high), width = window.padding[-1], window.size[-1]
        if max(low, high) > 0:
            if channels >= tuning.FEW_CHANNELS:
                return Windows.sliding(x, window), channels
            x, low, high = pad(x, [*[(0, 0)] * (x.ndim - 3), (low, high)]), 0, 0
        rows = replace(window, size=(*window.size[:-1], 1), padding=(*window.padding[:-1], (low, high - width + 1)))
        return Windows.sliding(x, rows), width * channels
