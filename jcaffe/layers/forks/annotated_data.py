"""Defines SSD's data layer. It holds settings only: `jcaffe.data.annotated_feed` does the reading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import AnnotatedDataParameter, LayerParameter, TransformationParameter
from jcaffe.graph import Shape
from jcaffe.layers.data import SSD_TRANSFORMS, Data
from jcaffe.layers.registry import layer

BOXES_PER_IMAGE = 16
"""The rows that a batch's labels have for each image, unless they need more."""


@layer("AnnotatedData")
@dataclass(frozen=True)
class AnnotatedData(Data):
    """Reads images with their boxes from a database, and distorts, expands, crops and resizes them at random.

    The labels are (1, 1, rows, 8): image, label, instance, x1, y1, x2, y2 and difficult. Rows of -1 pad them.
    """

    augmentation: bytes = b""  # a TransformationParameter with only SSD's blocks
    sampling: bytes = b""  # an AnnotatedDataParameter

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        plain, own = LayerParameter.FromString(spec.SerializeToString()), spec.transform_param
        for name in SSD_TRANSFORMS:
            plain.transform_param.ClearField(name)
        blocks = TransformationParameter(**{name: getattr(own, name) for name in SSD_TRANSFORMS if own.HasField(name)})
        if own.HasField("resize_param"):
            blocks.resize_param.ClearField("prob")  # which the fork never reads
        sampling = AnnotatedDataParameter(batch_sampler=spec.annotated_data_param.batch_sampler)
        _check(own, sampling, spec.data_param.batch_size)
        return replace(
            super().parse(plain), augmentation=blocks.SerializeToString(), sampling=sampling.SerializeToString()
        )

    def sized(self, given: Sequence[Shape | None]) -> Self:
        data, *labels = given
        rows = data and (1, 1, BOXES_PER_IMAGE * data[0], 8)
        return super().sized([data, *(label if label and len(label) > 2 else rows for label in labels)])


def _check(param: TransformationParameter, sampling: AnnotatedDataParameter, batch_size: int) -> None:
    """Raises `DefinitionError` for settings of the augmentation that make no sense."""
    resize, expansion = param.resize_param, param.expand_param
    if param.HasField("resize_param") and not (resize.height and resize.width):
        raise DefinitionError("its resize_param needs a height and a width.")
    if resize.height_scale or resize.width_scale:
        raise DefinitionError("Not supported: height_scale and width_scale in its resize_param. Remove them.")
    if resize.resize_mode == resize.FIT_SMALL_SIZE and batch_size != 1:
        raise DefinitionError("FIT_SMALL_SIZE gives each image a size of its own, so it needs a batch_size of 1.")
    if not 1 <= expansion.max_expand_ratio <= 16:
        raise DefinitionError(f"its max_expand_ratio is {expansion.max_expand_ratio:g}, but must be from 1 to 16.")
    if param.mean_file and expansion.max_expand_ratio > 1:
        raise DefinitionError("an expanded image is filled with the mean, so it needs mean_value and not mean_file.")
    for each in sampling.batch_sampler:
        _check_range(each.sampler, "min_scale", "max_scale", most=1)
        _check_range(each.sampler, "min_aspect_ratio", "max_aspect_ratio")
        if each.max_trials > 10_000:
            raise DefinitionError(f"a batch_sampler's max_trials is {each.max_trials}, but can be at most 10000.")
    for name in ("contrast", "saturation"):
        if getattr(param.distort_param, f"{name}_prob"):
            _check_range(param.distort_param, f"{name}_lower", f"{name}_upper", may_be_zero=True)


def _check_range(block: Any, low: str, high: str, most: float = 1e6, may_be_zero: bool = False) -> None:
    lower, upper = getattr(block, low), getattr(block, high)
    if not (0 <= lower <= upper <= most and (lower or may_be_zero)):
        raise DefinitionError(
            f"its {low} and {high} are {lower:g} and {upper:g}, but must rise from above 0 to at most {most:g}."
        )
