"""Cuts images of any size into tiles of one size, for a net whose layers slide windows or take each position alone.

Tiles overlap by what the windows reach over, and each gives only the part of a blob that no cut has touched. A tile
that sticks out of the image is extended. Before each window, the extension is overwritten with what that layer reads
beyond an edge. So the result is that of the whole image, whatever its padding and however its pooling rounds.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from jcaffe.compiler import Plan, Step, tables
from jcaffe.errors import Error
from jcaffe.graph import Edge, Shape
from jcaffe.layers import Layout
from jcaffe.layers.base import Reach


class Cut(NamedTuple):
    """One tile's place along one axis."""

    start: int
    lengths: list[int]  # from there to the end of each blob that the plan reads
    kept: list[tuple[slice, slice]]  # for each fetched blob: a part of the tile's, and its place in the whole


class _Span(NamedTuple):
    """One axis of a blob, in a tile that is cut at both ends."""

    scale: Fraction  # its positions for each of the image's
    first: int  # of the positions that are right
    end: int


def can_extend(plan: Plan) -> bool:
    """Tells whether the plan's one input is an image that can be padded, and the results be cropped."""
    return [len(plan.specs[edge].shape) for edge in plan.feeds] == [4] and all(_is_planar(s, plan) for s in plan.steps)


def _is_planar(step: Step, plan: Plan) -> bool:
    shapes = plan.shapes(step.node)
    if step.checks:  # it would find fault with the padding
        return False
    if not shapes or {len(plan.specs[edge].shape) for edge in (*step.node.bottoms, *step.tops)} != {4}:
        return False
    keeps_planes = plan.keeps_planes(step.node)
    return tables.reach(step.layer, *shapes) is not None or (
        keeps_planes and step.layer.layout(*shapes) is not Layout.CAFFE
    )


class Axis:
    """The height (0) or the width (1), in a plan that has not been optimised and that `can_extend`.

    It works by arithmetic alone, as tracing the layers for each size would cost more than running them.
    """

    def __init__(self, plan: Plan, fetches: Sequence[Edge], axis: int) -> None:
        self._plan, self._fetches, self._axis = plan, fetches, axis
        self.cuts = functools.lru_cache(1024)(self._cuts)
        self.lengths = functools.lru_cache(1024)(self._lengths)
        self.step = functools.cache(self._step)
        self._spans = functools.cache(self._follow_cuts)

    def _cuts(self, length: int, tile: int) -> list[Cut]:
        """Places tiles along an image, whose length must fit the net. A `tile` that is shorter must have a `step`."""
        lengths = self.lengths(length)
        if length <= tile:
            return [Cut(0, [lengths[e] for e in self._plan.readers], [(slice(lengths[e]),) * 2 for e in self._fetches])]
        spans, step = self._spans(tile), self.step(tile)
        cuts = []
        for start in range(0, length - tile + step, step):
            kept = []
            for edge in self._fetches:
                scale, first, _ = spans[edge]
                offset, left = _scaled(start, scale), lengths[edge] - _scaled(start, scale)
                high = left if start + tile >= length else min(first + _scaled(step, scale), left)
                low = min(first if start else 0, high)
                kept.append((slice(low, high), slice(offset + low, offset + high)))
            cuts.append(Cut(start, [lengths[e] - _scaled(start, spans[e].scale) for e in self._plan.readers], kept))
        return cuts

    def _step(self, tile: int) -> int:
        """Returns the distance from one tile to the next, which every stride divides, or 0 if tiles will not do."""
        if not (spans := self._spans(tile)):
            return 0
        unit = math.lcm(*(span.scale.denominator for span in spans.values()))
        right = min((spans[edge].end - spans[edge].first) / spans[edge].scale for edge in self._fetches)
        return max(min(math.floor(right), tile) // unit * unit, 0)

    def _follow_cuts(self, tile: int) -> dict[Edge, _Span]:
        if not (lengths := self.lengths(tile)):
            return {}
        spans = dict.fromkeys(self._plan.feeds, _Span(Fraction(1), 0, tile))
        for step in self._plan.steps:
            scales, firsts, ends = zip(*(spans[edge] for edge in step.node.bottoms), strict=True)
            span, reach = _Span(scales[0], max(firsts), min(ends)), self._reach(step, lengths)
            if len(set(scales)) > 1 or (reach and not reach.window):
                return {}
            spans |= dict.fromkeys(step.tops, self._through(reach, span) if reach else span)
        return spans

    def _through(self, reach: Reach, span: _Span) -> _Span:
        """Follows a span through a window. A position is right if all that it is made from is."""
        assert reach.window
        axis, (scale, first, end) = self._axis, span
        stride, extent, (pad, _) = reach.window.stride[axis], reach.window.extent[axis], reach.window.padding[axis]
        if reach.transposed:
            scale, first, end = scale * stride, (first - 1) * stride + extent - pad, end * stride - pad
        else:
            scale, first, end = scale / stride, -(-(first + pad) // stride), (end + pad - extent) // stride + 1
        return _Span(scale, max(first, 0), min(end, reach.plane[axis]))

    def _lengths(self, length: int) -> dict[Edge, int]:
        """Returns each blob's length for an image of this length, or nothing if the net cannot take that."""
        lengths = dict.fromkeys(self._plan.feeds, length)
        for step in self._plan.steps:
            found, *others = {lengths[edge] for edge in step.node.bottoms}
            try:
                reach = self._reach(step, lengths)
            except Error:
                return {}
            if others:
                return {}
            lengths |= dict.fromkeys(step.tops, reach.plane[self._axis] if reach else found)
        return lengths

    def _reach(self, step: Step, lengths: dict[Edge, int]) -> Reach | None:
        def shape(edge: Edge) -> Shape:
            planned = self._plan.specs[edge].shape
            return (*planned[: 2 + self._axis], lengths[edge], *planned[3 + self._axis :])

        return tables.reach(step.layer, *map(shape, step.node.bottoms))


def _scaled(position: int, scale: Fraction) -> int:
    return position * scale.numerator // scale.denominator
