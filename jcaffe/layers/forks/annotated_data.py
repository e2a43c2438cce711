"""Defines the data layer of SSD and MobileNet-YOLO. `jcaffe.data.annotated_feed` does the reading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from jcaffe.errors import DefinitionError
from jcaffe.formats.schema import AnnotatedDataParameter, LayerParameter, ResizeParameter, TransformationParameter
from jcaffe.graph import Shape
from jcaffe.layers.data import SSD_TRANSFORMS, Data
from jcaffe.layers.registry import layer

BOXES_PER_IMAGE = 16
"""The rows that a batch's labels have for each image, unless they need more."""

YOLO_ROWS = 300
"""The rows that each image has in MobileNet-YOLO's labels, unless it needs more."""


@layer("AnnotatedData")
@dataclass(frozen=True)
class AnnotatedData(Data):
    """Reads images with their boxes from a database, and distorts, expands, crops and resizes them at random.

    The labels are (1, 1, rows, 8): image, label, instance, x1, y1, x2, y2 and difficult. Rows of -1 pad them.
    With `yolo_data_type: 1` they are (N, 1, rows, 5): label - 1, and the box's centre and size. Rows of 0 pad those.
    """

    augmentation: bytes = b""  # a TransformationParameter with only SSD's blocks
    sampling: bytes = b""  # an AnnotatedDataParameter
    is_yolo: bool = False
    keeps_difficult: bool = True

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        plain, own = LayerParameter.FromString(spec.SerializeToString()), spec.transform_param
        for name in SSD_TRANSFORMS:
            plain.transform_param.ClearField(name)
        blocks = TransformationParameter(**{f.name: value for f, value in own.ListFields() if f.name in SSD_TRANSFORMS})
        if len(own.resize_param) == 1:
            blocks.resize_param[0].ClearField("prob")  # which SSD never reads
        param = spec.annotated_data_param
        if param.yolo_data_type not in (0, 1):
            raise DefinitionError(f"its yolo_data_type is {param.yolo_data_type}, but must be 0 or 1.")
        if param.difficult_label_warmup:
            raise DefinitionError("Not supported: difficult_label_warmup. Remove it, and set train_diffcult.")
        # MobileNet-YOLO jitters by default and SSD never does, so only a layer that is known for the former's does.
        jitters = not param.batch_sampler and (param.yolo_data_type or param.HasField("yolo_data_jitter"))
        jitter = param.yolo_data_jitter if jitters else 0
        sampling = AnnotatedDataParameter(batch_sampler=param.batch_sampler, yolo_data_jitter=jitter)
        _check(own, sampling, spec.data_param.batch_size)
        return replace(
            super().parse(plain),
            augmentation=blocks.SerializeToString(),
            sampling=sampling.SerializeToString(),
            is_yolo=bool(param.yolo_data_type),
            keeps_difficult=param.train_diffcult or not param.yolo_data_type,
        )

    def sized(self, given: Sequence[Shape | None]) -> Self:
        data, *labels = given
        rows = data and ((data[0], 1, YOLO_ROWS, 5) if self.is_yolo else (1, 1, BOXES_PER_IMAGE * data[0], 8))
        return super().sized([data, *(label if label and len(label) > 2 else rows for label in labels)])


def _check(param: TransformationParameter, sampling: AnnotatedDataParameter, batch_size: int) -> None:
    """Raises `DefinitionError` for settings of the augmentation that make no sense."""
    for resize in param.resize_param:
        _check_resize(resize, batch_size)
    chances, expansion = [resize.prob for resize in param.resize_param], param.expand_param
    if len(chances) > 1 and not (min(chances) >= 0 and abs(sum(chances) - 1) <= 0.01):
        listed = ", ".join(f"{chance:g}" for chance in chances)
        raise DefinitionError(f"the prob of its resize_param blocks are {listed}, but must be shares that sum to 1.")
    if not 0 <= sampling.yolo_data_jitter <= 1:
        raise DefinitionError(f"its yolo_data_jitter is {sampling.yolo_data_jitter:g}, but must be from 0 to 1.")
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


def _check_resize(resize: ResizeParameter, batch_size: int) -> None:
    if not (resize.height and resize.width):
        raise DefinitionError("its resize_param needs a height and a width.")
    if resize.height_scale or resize.width_scale:
        raise DefinitionError("Not supported: height_scale and width_scale in its resize_param. Remove them.")
    if resize.resize_mode == resize.FIT_SMALL_SIZE and batch_size != 1:
        raise DefinitionError("FIT_SMALL_SIZE gives each image a size of its own, so it needs a batch_size of 1.")


def _check_range(block: Any, low: str, high: str, most: float = 1e6, may_be_zero: bool = False) -> None:
    lower, upper = getattr(block, low), getattr(block, high)
    if not (0 <= lower <= upper <= most and (lower or may_be_zero)):
        raise DefinitionError(
            f"its {low} and {high} are {lower:g} and {upper:g}, but must rise from above 0 to at most {most:g}."
        )
