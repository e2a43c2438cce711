"""Defines the depthwise convolution of MobileNet's forks."""

from dataclasses import replace
from typing import Self

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers.convolution import Convolution
from jcaffe.layers.registry import layer


@layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """Convolves each channel with filters of its own, whatever `group` says."""

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        parsed = super().parse(spec)
        return parsed if parsed.group > 1 else replace(parsed, group=parsed.filters.count)

    def weight_channels(self, channels: int) -> Shape:
        if channels != self.group:
            raise DefinitionError(f"its num_output must be the {channels} channels of its bottom, not {self.group}.")
        return super().weight_channels(channels)
