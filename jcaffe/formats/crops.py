"""Computes offsets for the Crop layer of HED and the first FCNs, which has no settings and aligns its bottoms itself.

Caffe 1.0 takes the same text to mean offset 0. That is the meaning here too, unless the caller names the older dialect
or the net implies it: the net pads by more than a kernel's extent only to crop that away, and no Crop has settings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jcaffe.errors import DefinitionError
from jcaffe.formats.definition import LayerDefinition
from jcaffe.formats.schema import CropParameter, LayerParameter

_POINTWISE = {"AbsVal", "BatchNorm", "Bias", "BN", "BNLL", "Clip", "Concat", "Dropout", "Eltwise", "ELU", "Exp", "Log"}
_POINTWISE |= {"LRN", "MVN", "Normalize", "Power", "PReLU", "ReLU", "ReLU6", "Scale", "Sigmoid", "Slice", "Softmax"}
_POINTWISE |= {"Split", "Swish", "TanH", "Threshold"}
_FCN_PAD = 100


class _CoordMap(NamedTuple):
    """A map from a layer's top to its bottom: cell i lies at `step * i + start`. Both arrays are (height, width)."""

    step: np.ndarray
    start: np.ndarray
    overpadded: bool = False


class _Coordinates(NamedTuple):
    """A blob's coordinates in the earliest blob that it can be traced to by following first bottoms."""

    root: int  # the index of the layer that produces the earliest blob
    step: np.ndarray = np.ones(2)
    start: np.ndarray = np.zeros(2)
    overpadded: int = 0  # a bit for each layer on the way that pads by more than its kernel's extent


_IDENTITY = _CoordMap(np.ones(2), np.zeros(2))


class _Alignment(NamedTuple):
    """The offsets that align the two bottoms of one Crop."""

    offsets: list[int] | None  # None if they cannot be aligned
    undoes_padding: bool = False


def implied_dialect(layers: Sequence[LayerDefinition]) -> str:
    """Returns "hed" or "fcn" if the net's Crops must be theirs, and otherwise "caffe". FCN's nets pad by 100."""
    has_settings = any(layer.spec.HasField("crop_param") for layer in layers)
    if has_settings or not any(each.undoes_padding for each in _all_alignments(layers).values()):
        return "caffe"
    return "fcn" if any(_FCN_PAD in layer.spec.convolution_param.pad for layer in layers) else "hed"


def _all_alignments(layers: Sequence[LayerDefinition]) -> dict[int, _Alignment]:
    if not any(_is_implicit_crop(layer.spec) for layer in layers):
        return {}
    with np.errstate(all="ignore"):  # absurd strides overflow, and then align nothing
        return dict(_alignments([layer.spec for layer in layers]))


def with_offsets(layers: Sequence[LayerDefinition], dialect: str) -> list[LayerDefinition]:
    """Returns the layers with offsets written into each Crop that has no settings, so that it has only one meaning."""
    written = list(layers)
    for index, alignment in _all_alignments(layers).items():
        if (offsets := [0] if dialect == "caffe" else alignment.offsets) is None:
            raise DefinitionError(
                f"{layers[index]}: in a net of HED or FCN a Crop with no crop_param lines its bottoms up, but no whole "
                "offset is known to do that for these. Give it crop_param { offset: ... }."
            )
        spec = LayerParameter(crop_param=CropParameter(offset=offsets))
        spec.MergeFrom(layers[index].spec)
        written[index] = replace(layers[index], spec=spec)
    return written


def _alignments(layers: Sequence[LayerParameter]) -> Iterator[tuple[int, _Alignment]]:
    """Yields the index and the alignment of each Crop that has no settings."""
    coordinates: dict[str, _Coordinates] = {}
    for index, spec in enumerate(layers):
        bottoms, coord_map = [coordinates.get(name) for name in spec.bottom], _coord_map(spec)
        if _is_implicit_crop(spec) and bottoms[0] and bottoms[1]:
            yield index, (alignment := _aligned(bottoms[0], bottoms[1]))
            coord_map = _CoordMap(np.ones(2), np.array(alignment.offsets)) if alignment.offsets else None
        if bottoms and (below := bottoms[0]) and coord_map:
            step, start = below.step * coord_map.step, below.step * coord_map.start + below.start
            top = _Coordinates(below.root, step, start, below.overpadded | coord_map.overpadded << index)
            coordinates |= dict.fromkeys(spec.top, top)
        else:  # the tops of one data layer, such as an image and its map of labels, lie on one grid
            coordinates |= dict.fromkeys(spec.top, _Coordinates(index))


def _is_implicit_crop(spec: LayerParameter) -> bool:
    return spec.type == "Crop" and not spec.HasField("crop_param") and len(spec.bottom) == 2


def _aligned(first: _Coordinates, second: _Coordinates) -> _Alignment:
    exact = (second.start - first.start) / first.step
    if first.root != second.root or not np.allclose(first.step / second.step, 1):
        return _Alignment(None)
    if not (np.allclose(exact, exact.round()) and 0 <= exact.round().min() <= exact.round().max() < 2**31):
        return _Alignment(None)
    return _Alignment(exact.round().astype(int).tolist(), bool(first.overpadded & ~second.overpadded))


def _coord_map(spec: LayerParameter) -> _CoordMap | None:
    """Returns the map from a layer's top to its bottom, or None if it is not known."""
    if spec.type in _POINTWISE:
        return _IDENTITY
    if spec.type == "Crop" and spec.crop_param.axis == 2 and len(spec.crop_param.offset) <= 2:
        return _CoordMap(np.ones(2), np.zeros(2) + (list(spec.crop_param.offset) or 0))
    if spec.type not in ("Convolution", "Deconvolution", "Pooling"):
        return None
    param = spec.pooling_param if spec.type == "Pooling" else spec.convolution_param
    defaults = {"kernel_size": 0, "stride": 1, "pad": 0, "dilation": 1}
    kernel, stride, pad, dilation = (_pair(param, name, default) for name, default in defaults.items())
    if not (kernel.all() and stride.all()):
        return None
    reach = dilation * (kernel - 1)
    if spec.type == "Deconvolution":
        return _CoordMap(1 / stride, (pad - reach / 2) / stride)
    return _CoordMap(stride, reach / 2 - pad, bool((pad > reach).any() and reach.all()))


def _pair(param: Any, name: str, default: int) -> np.ndarray:
    given = {field.name: value for field, value in param.ListFields()}
    both = np.resize(given.get(name, default), 2)
    return np.array([given.get(f"{name.removesuffix('_size')}_{axis}", both[i]) for i, axis in enumerate("hw")], float)
