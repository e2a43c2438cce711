"""Where a position in one top of a `NetSpec` lies in another, and the Crop layer that lines the two up."""

from typing import Any, NamedTuple

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.netspec import Top
from jcaffe.pycaffe.net_spec import layers

_KEEP_POSITIONS = {
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Dropout", "Eltwise", "ELU", "Exp", "Log", "LRN", "MVN", "Power"),
    *("PReLU", "ReLU", "Scale", "Sigmoid", "Split", "TanH", "Threshold"),
}


class Unconnected(DefinitionError, RuntimeError):
    """No path of layers that keep positions joins two tops."""


class Misaligned(DefinitionError, AssertionError):
    """No crop lines two tops up."""


class Map(NamedTuple):
    """Position i, along each axis after `axis`, goes to `scale * i + shift`."""

    axis: int | None = None
    scale: Any = 1
    shift: Any = 0

    def after(self, inner: "Map") -> "Map":
        if None not in (self.axis, inner.axis) and self.axis != inner.axis:
            raise Misaligned(f"One layer has its channels on axis {self.axis}, and another on axis {inner.axis}.")
        axis = inner.axis if self.axis is None else self.axis
        return Map(axis, self.scale * inner.scale, self.scale * inner.shift + self.shift)

    def inverse(self) -> "Map":
        return Map(self.axis, 1 / self.scale, -self.shift / self.scale)


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map from positions in `top_from` to those in `top_to`, through a top that both come from."""
    sources, targets = _ancestors(top_from), _ancestors(top_to)
    for top, to_target in targets.items():
        if top in sources:
            return to_target.after(sources[top].inverse())
    raise Unconnected("The two tops are not joined by layers that keep positions, such as Convolution or Pooling.")


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts `top_from` to the size of `top_to`, so that their positions agree."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = np.round(-np.atleast_1d(shift))
    if np.any(scale != 1) or np.any(offsets < 0) or np.any(offsets != -shift):
        raise Misaligned(f"A crop needs the scale 1 and whole offsets of at least 0, not {scale} and {-shift}.")
    return layers.Crop(top_from, top_to, axis=(1 if axis is None else axis) + 1, offset=offsets.astype(int))


def _ancestors(top: Top) -> dict[Top, Map]:
    """The map to `top` from each top that it comes from, the nearest first."""
    maps, queue = {top: Map()}, [top]
    for each in queue:
        if (own := _layer_map(each.layer.settings)) is not None:
            for bottom in each.layer.bottoms[: 1 if each.layer.settings.type == "Crop" else None]:
                if isinstance(bottom, Top) and bottom not in maps:
                    maps[bottom] = maps[each].after(own)
                    queue.append(bottom)
    return maps


def _layer_map(layer: LayerParameter) -> Map | None:
    """From its bottom to its top."""
    match layer.type:
        case "Convolution" | "Im2col":
            return _window_map(layer.convolution_param)
        case "Deconvolution":
            return _window_map(layer.convolution_param).inverse()
        case "Pooling":
            return _window_map(layer.pooling_param)
        case "Crop":
            return Map(layer.crop_param.axis - 1, 1, -np.array(layer.crop_param.offset[:] or [0]))
    return Map() if layer.type in _KEEP_POSITIONS else None


def _window_map(param: Any) -> Map:
    """An output lies at the centre of its window."""

    def sizes(name: str, short: str, default: int) -> np.ndarray:
        pair = [getattr(param, f"{short}_{side}", 0) for side in "hw"]
        given = np.array(pair if any(pair) else getattr(param, name, default), ndmin=1)
        return given if given.size else np.array([default])

    stride, reach = sizes("stride", "stride", 1), (sizes("kernel_size", "kernel", 1) - 1) * sizes("dilation", "", 1)
    return Map(getattr(param, "axis", 1), 1 / stride, (sizes("pad", "pad", 0) - reach / 2) / stride)
