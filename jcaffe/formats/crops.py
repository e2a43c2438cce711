"""Crop as it was before Caffe 1.0, in HED and the first FCNs: it has no settings, and lines its bottoms up itself.

Caffe 1.0 takes the same text to mean offset 0. So the offsets are written out on entry, where the net is plainly of
that age: it has nothing that came later, or it pads its input by more than a kernel only to crop that away.
"""

import logging
from collections.abc import Iterator, Sequence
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

    def after(self, earlier: "_Grid") -> "_Grid":
        start = earlier.step * self.start + earlier.start
        return _Grid(earlier.step * self.step, start, self.overpadded or earlier.overpadded)


_SAME = _Grid(np.ones(2), np.zeros(2))


def write_offsets(layers: Sequence[LayerParameter], has_old_inputs: bool) -> None:
    """With `has_old_inputs`, the first layer stands for the net's own `input` fields."""
    is_old = not any(spec.type in _LATER_TYPES or spec.HasField("crop_param") for spec in layers[has_old_inputs:])
    for place, spec in enumerate(layers):
        if spec.type != "Crop" or spec.HasField("crop_param") or len(spec.bottom) != 2:
            continue
        first, second = (dict(_ancestors(layers[:place], name)) for name in spec.bottom)
        common = next((blob for blob in second if blob in first), None)
        if common is None or not np.allclose(first[common].step, second[common].step):
            continue
        exact = (second[common].start - first[common].start) / first[common].step
        offsets = exact.round().astype(int).tolist()
        if not np.allclose(exact, offsets) or min(offsets) < 0 or not any(offsets):
            continue
        if is_old or first[common].overpadded:
            spec.crop_param.offset.extend(offsets)
        else:
            log.warning(
                'Layer "%s" (Crop) has no crop_param, so it crops at 0, as in Caffe 1.0. If it was trained with the '
                "HED fork, which lines its bottoms up, give it crop_param { offset: %s }.",
                *(spec.name, offsets),
            )


def _ancestors(layers: Sequence[LayerParameter], name: str) -> Iterator[tuple[tuple[str, int], _Grid]]:
    """The blob `name` and those before it by first bottoms, as a name and a place, and where it lies in each."""
    grid = _SAME
    for place, spec in reversed(list(enumerate(layers))):
        if name in spec.top:
            yield (name, place), grid
            if not spec.bottom or (own := _grid(spec)) is None:
                return
            name, grid = spec.bottom[0], grid.after(own)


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
