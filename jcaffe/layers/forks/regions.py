"""Defines the layers of Faster R-CNN and R-FCN. A region is a row of image index, x1, y1, x2, y2, in image pixels."""

import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jcaffe.errors import DefinitionError
from jcaffe.formats import schema
from jcaffe.formats.schema import LayerParameter, ProposalParameter
from jcaffe.graph import Shape
from jcaffe.kernels.division import divide
from jcaffe.kernels.regions import Bins, bin_max, bin_mean
from jcaffe.kernels.suppression import Suppression, best_of
from jcaffe.kernels.target import Target
from jcaffe.layers.base import Axes, Flow, Layer, Layout
from jcaffe.layers.call import Call
from jcaffe.layers.checks import needs_axes, one_or_each, positive
from jcaffe.layers.forks.boxes import cells, for_each_image, shifted
from jcaffe.layers.functions import indices, refuse_nan
from jcaffe.layers.registry import layer
from jcaffe.padded import Padded

_MAP = ("batch", "channels", "height", "width")


@layer("Proposal")
@layer("ProposalLayer")
@dataclass(frozen=True)
class Proposal(Layer):
    """Picks the regions of each image that most likely hold an object, as Faster R-CNN does.
    A second top holds their scores. Both tops are `Padded`.

    Its bottoms are the anchors' scores, with the foreground's in the second half of the channels; their offsets; and
    `im_info`, the height, width and scale of the image, for all images or for each.
    """

    anchors: tuple[tuple[float, ...], ...]  # the boxes of the first cell
    stride: int
    min_size: int
    candidates: int  # -1 for all
    most: int
    suppression: Suppression

    bottom_count = 3
    top_count = range(1, 3)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = _from_python(spec) if spec.type == "Python" else spec.proposal_param
        ratios, scales = param.ratio or [0.5, 1, 2], param.scale or [8, 16, 32]
        if not all(0 < value < math.inf for value in (*ratios, *scales)):
            raise DefinitionError(f"its ratios, {ratios}, and its scales, {scales}, must be above 0.")
        base, anchors = positive(param.base_size, "base_size"), []
        for ratio in ratios:
            width = cls.rounded(base / math.sqrt(ratio))
            for scale in scales:
                sides = (width * scale, cls.rounded(width * ratio) * scale)
                anchors.append(tuple((base - 1 + sign * (side - 1)) / 2 for sign in (-1, 1) for side in sides))
        stride, most = positive(param.feat_stride, "feat_stride"), positive(param.post_nms_topn, "post_nms_topn")
        suppression = Suppression(param.nms_thresh, pixel=1.0)
        return cls(tuple(anchors), stride, param.min_size, param.pre_nms_topn or -1, most, suppression)

    @staticmethod
    def rounded(side: float) -> int:
        """Rounds an anchor's side. As in NumPy, a half goes to the even number."""
        return round(side)

    def layout(self, *shapes: Shape) -> Layout:
        scores, offsets, im_info = shapes
        needs_axes(scores, *_MAP)
        needed = [(scores[0], width * len(self.anchors), *scores[2:]) for width in (2, 4)]
        if [scores, offsets] != needed:
            raise DefinitionError(
                f"{len(self.anchors)} anchors need scores and offsets of the shapes {needed[0]} and {needed[1]}, but "
                f"its bottoms have {scores} and {offsets}."
            )
        if len(im_info) < 2 or im_info[0] not in (1, scores[0]) or math.prod(im_info[1:]) < 3:
            raise DefinitionError(f"its third bottom needs rows of height, width and scale, not the shape {im_info}.")
        return Layout.LAST

    def forward(self, call: Call, scores: Array, offsets: Array, im_info: Array) -> list[Padded]:
        batch = len(scores)
        origins = np.tile(cells(scores.shape[1:3], len(self.anchors)), 2) * self.stride
        anchors = np.float32(origins + self.anchors).reshape(-1, 4)
        objects = scores[..., len(self.anchors) :].reshape(batch, -1)
        im_info = jnp.broadcast_to(lax.collapse(im_info, 1)[:, :3], (batch, 3))
        propose = partial(self._propose, call.target, jnp.asarray(anchors))
        rows, count = for_each_image(call, propose, objects, offsets.reshape(batch, -1, 4), im_info)
        return [Padded(rows[:, :5], count), Padded(rows[:, 5:], count)]

    def _propose(
        self, target: Target, anchors: Array, scores: Array, offsets: Array, info: Array
    ) -> tuple[Array, Array]:
        def decoded(selected: Array | slice) -> Array:
            return shifted(anchors[selected], offsets[selected], pixel=1).clip(0, jnp.tile(info[1::-1], 2)[None] - 1)

        boxes = decoded(slice(None))
        is_large = (boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * info[2]).all(1)
        best, candidates = best_of(jnp.where(is_large, scores, -jnp.inf), self.candidates)
        _, members, count = self.suppression(boxes[candidates].T[None], best[None], self.most, target)
        return jnp.column_stack([decoded(candidates[members]), scores[candidates[members]]]), count


def _from_python(spec: LayerParameter) -> ProposalParameter:
    """Reads the settings of the Python proposal layer from its `param_str`, which is YAML.

    The limits on the number of boxes are not in the net, so they take py-faster-rcnn's defaults.
    """
    training = {"pre_nms_topn": 12000, "post_nms_topn": 2000} if spec.phase == schema.TRAIN else {}
    _, *parts = re.split(r"""['"]?(\w+)['"]?\s*:""", spec.python_param.param_str)
    numbers = ([float(n) for n in re.findall(r"\d*\.\d+|\d+", text)] for text in parts[1::2])
    given = dict(zip(parts[::2], numbers, strict=True))
    if given.keys() - {"feat_stride", "scales", "ratios"} or len(given.get("feat_stride", ())) != 1:
        raise DefinitionError(
            f"its param_str needs one feat_stride, and may have scales and ratios, but has {given}. For other "
            'settings, use type: "Proposal" and a proposal_param.'
        )
    stride = min(int(given["feat_stride"][0]), 2**31)
    return ProposalParameter(feat_stride=stride, scale=given.get("scales"), ratio=given.get("ratios"), **training)


@dataclass(frozen=True)
class RegionPooling(Layer):
    """The base of ROI pooling, which cuts regions of feature maps into bins. The top is (regions, channels, *bins)."""

    bins: Shape
    spatial_scale: float

    bottom_count = 2

    def layout(self, *shapes: Shape) -> Layout:
        needs_axes(shapes[0], *_MAP)
        if math.prod(shapes[1][1:]) != 5:
            raise DefinitionError(f"its regions need rows of image, x1, y1, x2, y2, not the shape {shapes[1]}.")
        return Layout.LAST

    def flow(self, axes: Axes, *shapes: Shape) -> Flow | None:
        return Flow(0) if axes == (None, 0) else None

    def span(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Returns a region's start and length in the feature map, from its two corners along one axis."""
        raise NotImplementedError

    def edges(self, start: Array, distances: Array) -> tuple[Array, Array]:
        """Returns the first cell of each bin and the cell after its last, from the edges' distances to `start`."""
        return jnp.floor(distances[:, :-1] + start), jnp.ceil(distances[:, 1:] + start)

    def cut(self, call: Call, x: Array, regions: Array) -> tuple[Array, Bins, Bins]:
        """Returns each region's image index, and its bins along the height and along the width."""
        regions, found = lax.stop_gradient(lax.collapse(regions, 1)).astype(jnp.float32), []
        refuse_nan(call, "its regions", regions)
        for column, count, size in zip((2, 1), self.bins, (call.length(x, 1), call.length(x, 2)), strict=True):
            start, length = self.span(regions[:, column, None], regions[:, column + 2, None])
            edges = self.edges(start, divide(length, count) * jnp.arange(count + 1, dtype=jnp.float32)[None])
            found.append(Bins(*(edge.clip(0, size).astype(jnp.int32) for edge in edges)))
        if 0 in call.lengths:
            call.fault(regions[:, 0] >= call.length(x, 0), "the image of a region is not in the batch.")
        return indices(call, regions[:, 0], len(x), "the image of a region"), found[0], found[1]


@layer("ROIPooling")
class ROIPooling(RegionPooling):
    """Cuts each region of a feature map into a grid of bins, and takes the maximum of each bin.
    A region's corners are rounded to cells of the feature map, and an empty bin gives 0.
    """

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.roi_pooling_param
        height, width = one_or_each(param.pooled_size or (param.pooled_h, param.pooled_w), 2, "pooled_size", "axes")
        return cls((positive(height, "pooled_h"), positive(width, "pooled_w")), param.spatial_scale)

    def span(self, low: Array, high: Array) -> tuple[Array, Array]:
        start, last = lax.round(low * self.spatial_scale), lax.round(high * self.spatial_scale)
        return start, jnp.maximum(last - start + 1, 1)

    def edges(self, start: Array, distances: Array) -> tuple[Array, Array]:
        return jnp.floor(distances[:, :-1]) + start, jnp.ceil(distances[:, 1:]) + start

    def forward(self, call: Call, x: Array, regions: Array) -> Array:
        return bin_max(x, *self.cut(call, x, regions), call.target)


@layer("PSROIPooling")
@dataclass(frozen=True)
class PSROIPooling(RegionPooling):
    """Averages each bin of each region from channels of its own, as R-FCN's position-sensitive pooling does.
    With a `group_size` of g, bin (i, j) of output channel o reads channel (o * g + i) * g + j.

    Corners are rounded to pixels of the image.
    """

    output_dim: int

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        param = spec.psroi_pooling_param
        if not param.spatial_scale > 0:
            raise DefinitionError("it needs a spatial_scale above 0.")
        bins = (positive(param.group_size, "group_size"),) * 2
        return cls(bins, param.spatial_scale, positive(param.output_dim, "output_dim"))

    def span(self, low: Array, high: Array) -> tuple[Array, Array]:
        start, end = lax.round(low) * self.spatial_scale, (lax.round(high) + 1) * self.spatial_scale
        return start, jnp.maximum(end - start, 0.1)

    def forward(self, call: Call, x: Array, regions: Array) -> Array:
        if x.shape[-1] != (needed := self.output_dim * math.prod(self.bins)):
            raise DefinitionError(f"it needs output_dim * group_size^2 = {needed} channels, not {x.shape[-1]}.")
        return bin_mean(x.reshape(*x.shape[:3], self.output_dim, *self.bins), *self.cut(call, x, regions))
