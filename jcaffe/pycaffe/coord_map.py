"""Maps spatial positions between the tops of a `NetSpec`, and makes the Crop layer that aligns two tops."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import LayerParameter
from jcaffe.netspec import Top
from jcaffe.netspec.layers import LayerSpec
from jcaffe.pycaffe.net_spec import layers as L

PASS_THROUGH_LAYERS = [
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Dropout", "Eltwise", "ELU", "Exp", "Log", "LRN", "MVN", "Power"),
    *("PReLU", "ReLU", "Scale", "Sigmoid", "Split", "TanH", "Threshold"),
]
"""The types that keep positions. A script may add its own."""


class Unconnected(DefinitionError, RuntimeError):
    """Raised when no path of layers that keep positions joins two tops."""


class Misaligned(DefinitionError, AssertionError):
    """Raised when no crop aligns two tops."""


class AxisMismatchException(Misaligned):
    """Raised when two layers have their channels on different axes."""


class UndefinedMapException(DefinitionError):
    """Raised when a layer's top has no positions that correspond to its bottom's."""


class Map(NamedTuple):
    """An affine map of positions: i, along each axis after `axis`, goes to `scale * i + shift`."""

    axis: int | None = None
    scale: Any = 1
    shift: Any = 0


def compose(base_map: Any, next_map: Any) -> Map:
    """Returns the map that applies `next_map`, and then `base_map`."""
    outer, inner = Map(*base_map), Map(*next_map)
    if None not in (outer.axis, inner.axis) and outer.axis != inner.axis:
        raise AxisMismatchException(f"One layer has its channels on axis {outer.axis}, and another on {inner.axis}.")
    axis = inner.axis if outer.axis is None else outer.axis
    return Map(axis, outer.scale * inner.scale, outer.scale * inner.shift + outer.shift)


def inverse(coord_map: Any) -> Map:
    """Returns the map that undoes `coord_map`."""
    axis, scale, shift = coord_map
    return Map(axis, 1 / scale, -shift / scale)


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """Returns the map from positions in `top_from` to those in `top_to`, through a top that both come from.

    Raises `Unconnected` if there is no such top.
    """
    sources, targets = _ancestors(top_from), _ancestors(top_to)
    for top, to_target in targets.items():
        if top in sources:
            return compose(to_target, inverse(sources[top]))
    raise Unconnected("The two tops are not joined by layers that keep positions, such as Convolution or Pooling.")


def crop(top_from: Top, top_to: Top) -> Top:
    """Returns a Crop layer that cuts `top_from` to the size of `top_to`, so that their positions agree.

    Raises `Misaligned` if the tops differ in scale, or the offsets are negative or fractional.
    """
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = np.round(-np.atleast_1d(shift))
    if np.any(scale != 1) or np.any(offsets < 0) or np.any(offsets != -shift):
        raise Misaligned(f"A crop needs the scale 1 and whole offsets of at least 0, not {scale} and {-shift}.")
    return L.Crop(top_from, top_to, axis=(1 if axis is None else axis) + 1, offset=offsets.astype(int))


def _ancestors(top: Top) -> dict[Top, Map]:
    """Returns the map to `top` from each top that it comes from, the nearest first."""
    maps, queue = {top: Map()}, [top]
    for each in queue:
        with suppress(UndefinedMapException):
            own = coord_map(each.layer)
            for bottom in each.layer.bottoms[: 1 if each.layer.settings.type == "Crop" else None]:
                if isinstance(bottom, Top) and bottom not in maps:
                    maps[bottom] = compose(maps[each], own)
                    queue.append(bottom)
    return maps


def coord_map(fn: LayerSpec) -> Map:
    """Returns the map from a layer's bottom to its top. An output lies at the centre of its window."""
    kind = fn.settings.type
    if kind in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        axis, stride, extent, pad = conv_params(fn)
        window = Map(axis, 1 / stride, (pad - (extent - 1) / 2) / stride)
        return inverse(window) if kind == "Deconvolution" else window
    if kind == "Crop":
        axis, offset = crop_params(fn)
        return Map(axis - 1, 1, -offset)
    if kind not in PASS_THROUGH_LAYERS:
        raise UndefinedMapException(f'A layer of type "{kind}" does not keep positions.')
    return Map()


def crop_params(fn: LayerSpec) -> tuple[int, np.ndarray]:
    """Returns a Crop layer's axis and offsets."""
    param = fn.settings.crop_param
    return param.axis, np.array(param.offset[:] or [0])


def conv_params(fn: LayerSpec) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the channel axis, the strides, the window's sizes with its dilation, and the padding."""
    layer: LayerParameter = fn.settings
    param = layer.pooling_param if layer.type == "Pooling" else layer.convolution_param

    def sizes(name: str, short: str, default: int) -> np.ndarray:
        pair = [getattr(param, f"{short}_{side}", 0) for side in "hw"]
        given = np.array(pair if any(pair) else getattr(param, name, default), ndmin=1)
        return given if given.size else np.array([default])

    extent = (sizes("kernel_size", "kernel", 1) - 1) * sizes("dilation", "", 1) + 1
    return getattr(param, "axis", 1), sizes("stride", "stride", 1), extent, sizes("pad", "pad", 0)
