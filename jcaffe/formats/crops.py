"""Crop as it was before Caffe 1.0, in HED and the first FCNs: it has no settings, and lines its bottoms up itself.

Caffe 1.0 takes the same text to mean offset 0. So the offsets are written out on entry, where the net is plainly of
that age: it has nothing that came later, or it pads its input by more than a kernel only to crop that away.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jcaffe.formats.schema import LayerParameter

log = logging.getLogger(__name__)

_LATER_TYPES = {"BatchNorm", "Bias", "ELU", "Input", "Scale"}
_POINTWISE = {"AbsVal", "BNLL", "Concat", "Dropout", "Eltwise", "Exp", "Log", "LRN", "Power", "PReLU", "ReLU"}
_POINTWISE |= {"Sigmoid", "Slice", "Softmax", "Split", "TanH", "Threshold", "BatchNorm", "Scale"}


class _Grid(NamedTuple):
    """Cell i of a blob lies at `step * i + start` in an earlier one. Each has a value for height and for width."""

    step: np.ndarray
    start: np.ndarray
    overpadded: bool = False


class _Place(NamedTuple):
    """Where a blob lies in the earliest one that it can be traced to, by first bottoms."""

    root: tuple[str, int]
    step: np.ndarray = np.ones(2)
    start: np.ndarray = np.zeros(2)
    overpadded: int = 0  # a bit for each such layer on the way


_SAME = _Grid(np.ones(2), np.zeros(2))


@np.errstate(all="ignore")  # absurd strides overflow, and then line nothing up
def write_offsets(layers: Sequence[LayerParameter], has_old_inputs: bool) -> None:
    """With `has_old_inputs`, the first layer stands for the net's own `input` fields."""
    if not any(map(_is_bare_crop, layers)):
        return
    is_old = not any(spec.type in _LATER_TYPES or spec.HasField("crop_param") for spec in layers[has_old_inputs:])
    places: dict[str, _Place] = {}
    for index, spec in enumerate(layers):
        bottoms = [places.get(name) for name in spec.bottom]
        if _is_bare_crop(spec) and bottoms[0] and bottoms[1]:
            _line_up(spec, bottoms[0], bottoms[1], is_old)
        if bottoms and (below := bottoms[0]) and (grid := _grid(spec)):
            step, start = below.step * grid.step, below.step * grid.start + below.start
            place = _Place(below.root, step, start, below.overpadded | grid.overpadded << index)
            places |= dict.fromkeys(spec.top, place)
        else:
            places |= {name: _Place((name, index)) for name in spec.top}


def _is_bare_crop(spec: LayerParameter) -> bool:
    return spec.type == "Crop" and not spec.HasField("crop_param") and len(spec.bottom) == 2


def _line_up(spec: LayerParameter, first: _Place, second: _Place, is_old: bool) -> None:
    exact = (second.start - first.start) / first.step
    if first.root != second.root or not np.allclose(first.step / second.step, 1):
        return
    if not (np.allclose(exact, exact.round()) and exact.round().min() >= 0 and 0 < exact.round().max() < 2**31):
        return
    offsets = exact.round().astype(int).tolist()
    if is_old or first.overpadded & ~second.overpadded:
        spec.crop_param.offset.extend(offsets)
    else:
        log.warning(
            'Layer "%s" (Crop) has no crop_param, so it crops at 0, as in Caffe 1.0. If it was trained with the '
            "HED fork, which lines its bottoms up, give it crop_param { offset: %s }.",
            *(spec.name, offsets),
        )


def _grid(spec: LayerParameter) -> _Grid | None:
    """Where its top lies in its bottom, if that is known."""
    if spec.type in _POINTWISE:
        return _SAME
    if spec.type == "Crop" and spec.crop_param.axis == 2 and len(spec.crop_param.offset) <= 2:
        return _Grid(np.ones(2), np.zeros(2) + (list(spec.crop_param.offset) or 0))
    if spec.type not in ("Convolution", "Deconvolution", "Pooling"):
        return None
    param = spec.pooling_param if spec.type == "Pooling" else spec.convolution_param
    defaults = {"kernel_size": 0, "stride": 1, "pad": 0, "dilation": 1}
    kernel, stride, pad, dilation = (_pair(param, name, default) for name, default in defaults.items())
    if not (kernel.all() and stride.all()):
        return None
    reach = dilation * (kernel - 1)
    if spec.type == "Deconvolution":
        return _Grid(1 / stride, (pad - reach / 2) / stride)
    return _Grid(stride, reach / 2 - pad, bool((pad > reach).any() and reach.all()))


def _pair(param: Any, name: str, default: int) -> np.ndarray:
    given = {field.name: value for field, value in param.ListFields()}
    both = np.resize(given.get(name, default), 2)
    return np.array([given.get(f"{name.removesuffix('_size')}_{axis}", both[i]) for i, axis in enumerate("hw")], float)
