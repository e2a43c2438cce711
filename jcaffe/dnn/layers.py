"""Layers whose settings OpenCV reads otherwise than the fork that they come from."""

from dataclasses import replace
from typing import Self

from jcaffe.formats.schema import LayerParameter
from jcaffe.layers import Layer, ssd

_PARTS = 2**16  # of a pixel


class PriorBox(ssd.PriorBox):
    """OpenCV clips unless it is told not to, and does not round sizes down to whole pixels."""

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        as_written, finer = super().parse(spec), LayerParameter.FromString(spec.SerializeToString())
        param = finer.prior_box_param
        for sizes in (param.min_size, param.max_size, param.width, param.height):
            sizes[:] = [size * _PARTS for size in sizes]
        exact = tuple((width / _PARTS, height / _PARTS) for width, height in super().parse(finer).sizes)
        return replace(as_written, sizes=exact, clip=param.clip or not param.HasField("clip"))


AS_IN_OPENCV: dict[str, type[Layer]] = {"PriorBox": PriorBox}
