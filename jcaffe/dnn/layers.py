"""Defines OpenCV's variants of the detection layers, where they differ from the forks that they come from."""

import math
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jcaffe.formats.schema import LayerParameter
from jcaffe.graph import Shape
from jcaffe.layers import Call, Layer, Layout
from jcaffe.layers.forks import regions, ssd

_SUBPIXELS = 2**16  # of a pixel


class PriorBox(ssd.PriorBox):
    """OpenCV's PriorBox, which clips by default, keeps fractional sizes, and takes the image size from its bottom."""

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        as_written, finer = super().parse(spec), LayerParameter.FromString(spec.SerializeToString())
        param = finer.prior_box_param
        for sizes in (param.min_size, param.max_size, param.width, param.height):
            sizes[:] = [size * _SUBPIXELS for size in sizes]
        exact = tuple((width / _SUBPIXELS, height / _SUBPIXELS) for width, height in super().parse(finer).sizes)
        image = as_written.image if len(spec.bottom) < 2 else None
        return replace(as_written, sizes=exact, clip=param.clip or not param.HasField("clip"), image=image)


class DetectionOutput(ssd.DetectionOutput):
    """OpenCV's DetectionOutput, which needs a score above 0 by default, has no `eta`, and pads with rows of zeros."""

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        as_written, param = super().parse(spec), spec.detection_output_param
        return replace(
            as_written,
            min_score=param.confidence_threshold,
            groups_by_class=param.HasField("group_by_classes") and param.group_by_classes,
            suppression=replace(as_written.suppression, eta=1.0),
        )

    def forward(self, call: Call, offsets: Array, scores: Array, priors: Array, *others: Array) -> Any:
        found = super().forward(call, offsets, scores, priors, *others)
        return jnp.where(found.mask & (found.data[..., 1:2] >= 0), found.data, 0)


class FilledProposal(regions.Proposal):
    """A Proposal that pads its tops with rows of zeros, which later layers take for regions like any other."""

    def forward(self, call: Call, scores: Array, offsets: Array, im_info: Array) -> list[Any]:
        return [jnp.where(top.mask, top.data, 0) for top in super().forward(call, scores, offsets, im_info)]


class Proposal(FilledProposal):
    """OpenCV's Proposal, which has no `min_size` and needs a score above 0.

    It reads two whole numbers from an im_info of any shape.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        return replace(super().parse(spec), min_size=0)

    @staticmethod
    def rounded(side: float) -> int:
        return math.floor(side + 0.5)

    def layout(self, *shapes: Shape) -> Layout:
        scores, offsets, im_info = shapes
        is_single = scores[:1] == (1,) and math.prod(im_info) >= 2
        return super().layout(scores, offsets, (1, 3) if is_single else im_info)

    def forward(self, call: Call, scores: Array, offsets: Array, im_info: Array) -> list[Any]:
        sizes = im_info.reshape(len(im_info) if len(scores) > 1 else 1, -1)[:, :2]
        im_info = jnp.pad(jnp.trunc(sizes), ((0, 0), (0, 1)))
        return super().forward(call, jnp.where(scores <= 0, -jnp.inf, scores), offsets, im_info)


AS_IN_OPENCV: dict[str, type[Layer]] = {
    "DetectionOutput": DetectionOutput,
    "PriorBox": PriorBox,
    "Proposal": Proposal,
    "ProposalLayer": FilledProposal,  # py-faster-rcnn's Python layer, which OpenCV lacks
}
