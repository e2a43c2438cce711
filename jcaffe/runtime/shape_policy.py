"""Decides at which shape a model's call runs, so that inputs of ever new sizes need few programs.

The decision depends on the net, its options and the input's shape alone:

- The declared shape runs as it is, and so does any shape that padding would change the result of.
- Another batch size is padded to the next bucket. A light net's buckets lie far apart, as its program loops over the
  real samples alone.
- Another image size is padded to the next bucket too. On the CPU, a light net takes it in tiles of one size, and so
  does any net for which the whole image would need too much memory.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jcaffe import resources
from jcaffe.compiler import BlobSpec, Program, Request, per_sample_steps, resolve
from jcaffe.errors import DataError
from jcaffe.graph import Edge, Shape
from jcaffe.layers.base import multiply_adds
from jcaffe.lazy import lazy_property
from jcaffe.runtime.net import Net
from jcaffe.runtime.program_cache import programs
from jcaffe.runtime.tiles import Axis, can_extend

# Work is counted in multiply-adds.
_LIGHT = 2e9  # up to this a call costs so much less than compiling that most of it may be wasted
_ITERATION, _WEIGHT = 5e6, 8  # to start a net's kernels, and to read a weight
_LIGHT_BUCKETS = ((16, 4), (1024, 16))  # a light net's buckets, each with its largest microbatch
_MOST_INPUTS, _MOST_OUTPUTS = 2**22, 2**16  # values in such a bucket
_SMALLEST_SIDE = 64  # of the bucket for a lone image
_LIGHT_TILES, _LARGE_TILES = (128, 192, 256), (2048, 1536, 1024, 768, 512, 384, 256)
_MOST_BYTES = 2**30  # of one image's blobs. An eighth of the process's memory is the limit if that is less

Window = tuple[slice, ...]


class Tile(NamedTuple):
    """What one call of a shared program takes and gives. It may be all of the input."""

    taken: Window  # of each input
    extent: Any  # how much of the padded input is real: see `Program.run`
    kept: list[tuple[Window, Window]]  # for each output: a part of the tile's, and its place in the whole


class SplitPlan(NamedTuple):
    """Says how a call runs through a program for another shape."""

    shapes: list[Shape]  # that each tile's inputs are padded to
    tiles: list[Tile]
    microbatch: int = 0  # if given, the program loops over the real samples, so many at a time
    is_extended: bool = False  # the height and width are padded

    def whole(self, index: int, shape: Shape) -> Shape:
        """Returns the shape of an output, given that of each tile's."""
        _, place = self.tiles[-1].kept[index]
        return (*(end.stop or size for end, size in zip(place, shape, strict=False)), *shape[len(place) :])


def choose_split(net: Net, request: Request) -> SplitPlan | None:
    """Returns how to pad or tile a request, or None if it runs as it is. It then gets any error of its own."""
    shapes = tuple(spec.shape for spec in request.specs if spec.is_dense and spec.shape and all(spec.shape))
    if net.options.exact_shapes or request.with_loss or len(shapes) < len(request.specs):
        return None
    if len({shape[0] for shape in shapes}) != 1:  # the inputs are not one batch
        return None
    policy = _policy(net, request, None)
    if not policy.covers(shapes):  # then only the batch size may be rounded
        if shapes[0][:1] in ((1,), policy.shapes[0][:1]):
            return None
        policy = _policy(net, request, tuple(shape[1:] for shape in shapes))
    return policy.split(shapes)


def _policy(net: Net, request: Request, sample_shapes: Sequence[Shape] | None) -> "ShapePolicy":
    key = ShapePolicy, net, request.feeds, request.fetches, request.keeps_state, sample_shapes
    return programs.get(key, lambda: ShapePolicy(net, request, sample_shapes))


class ShapePolicy:
    """Rounds the sizes of the requests that feed and fetch the same blobs.

    It studies the plan for the declared shapes or, if `sample_shapes` are given, for a declared batch of those.
    """

    cost = 16  # in the program cache

    def __init__(self, net: Net, request: Request, sample_shapes: Sequence[Shape] | None) -> None:
        declared = [edge.shape for edge in resolve(net.graph, net.options, request).feeds]
        self.shapes = tuple(
            (*own[:1], *(sample_shapes[i] if sample_shapes else own[1:])) for i, own in enumerate(declared)
        )
        self._net, self._request = net, request._replace(specs=tuple(map(BlobSpec, self.shapes)))
        self.split = functools.lru_cache(256)(self._split)

    def covers(self, shapes: Sequence[Shape]) -> bool:
        """Tells whether these shapes differ from its own only in sizes that it knows how to round."""
        if [shape[1:] for shape in shapes] == [shape[1:] for shape in self.shapes]:
            return True
        return [(len(shape), shape[1:2]) for shape in shapes] == [(4, self.shapes[0][1:2])] and bool(self._axes)

    def _split(self, shapes: Sequence[Shape]) -> SplitPlan | None:
        batch, plane = shapes[0][0], shapes[0][2:]
        is_own_sample = shapes[0][1:] == self.shapes[0][1:]
        if not is_own_sample or self._is_too_large(plane):
            return self._split_images(shapes[0]) if self._keeps_samples_apart else None
        if batch == 1 or shapes == self.shapes:
            return None
        return self._pad_batch(batch) if self._keeps_samples_apart else None

    def _pad_batch(self, batch: int) -> SplitPlan | None:
        size, microbatch = next(((size, most) for size, most in self._light_buckets if batch <= size), (0, 0))
        size, real = size or round_up(batch, self._work * batch), (slice(batch),)
        if size == batch and not microbatch and self._on_cpu:
            return None
        tile = Tile(real, np.int32(batch) if microbatch else None, [(real, real)] * len(self._fetches))
        return SplitPlan([(size, *shape[1:]) for shape in self.shapes], [tile], microbatch)

    def _split_images(self, shape: Shape) -> SplitPlan | None:
        batch, channels, *plane = shape
        if not self._fits(plane):
            return None
        count, sides = self._tile_size(batch, plane)
        if not self._fits(sides):
            return None
        rows, columns = (axis.cuts(length, side) for axis, length, side in zip(self._axes, plane, sides, strict=True))
        tiles, every = [], slice(None)
        for start, row, column in itertools.product(range(0, batch, count), rows, columns):
            samples, real = slice(start, min(start + count, batch)), slice(min(count, batch - start))
            taken = samples, every, slice(row.start, row.start + sides[0]), slice(column.start, column.start + sides[1])
            pairs = zip(row.kept, column.kept, strict=True)
            kept: list[tuple[Window, Window]] = [
                ((real, every, down[0], across[0]), (samples, every, down[1], across[1])) for down, across in pairs
            ]
            tiles.append(Tile(taken, np.array([row.lengths, column.lengths], np.int32), kept))
        return SplitPlan([(count, channels, *sides)], tiles, is_extended=True)

    def _tile_size(self, batch: int, plane: Sequence[int]) -> tuple[int, Sequence[int]]:
        """Returns the batch size, and the height and width, of the program for such images."""
        if self._light_tile and batch == 1 and max(plane) <= _SMALLEST_SIDE:
            return 1, [_SMALLEST_SIDE] * 2
        if self._light_tile and (batch == 1 or max(plane) > self._light_tile):
            return 1, [self._light_tile] * 2
        work = batch * self._work_at(plane)
        sides = [max(round_up(length, work), _SMALLEST_SIDE // batch) for length in plane]
        if self._is_too_large(plane) and self._large_tile:
            return 1, [min(side, self._large_tile) for side in sides]
        return round_up(batch, work), sides

    def _fits(self, plane: Sequence[int]) -> bool:
        return all(axis.lengths(length) for axis, length in zip(self._axes, plane, strict=True))

    @lazy_property
    def _program(self) -> Program | None:
        """Gives the program for its own shapes, or None if the net cannot take them or padding would show.

        Random numbers depend on the sizes of their blobs, and a new state on every sample.
        """
        try:
            program = self._net.compiled(self._request).program
        except DataError:
            return None
        steps = program.plan.steps
        return program if steps and not any(step.draws or step.updates for step in steps) else None

    @lazy_property
    def _plan(self) -> Any:
        return self._program and self._program.unoptimized

    @lazy_property
    def _fetches(self) -> list[Edge]:
        return list(self._program.fetches.values()) if self._program else []

    @lazy_property
    def _on_cpu(self) -> bool:
        return self._net.options.target(inference=True).platform == "cpu"

    @lazy_property
    def _keeps_samples_apart(self) -> bool:
        if not self._plan or len({shape[:1] for shape in self.shapes}) > 1 or not self.shapes[0]:
            return False
        return len(list(per_sample_steps(self._plan, self.shapes[0][0]))) == len(self._plan.steps)

    @lazy_property
    def _axes(self) -> Sequence[Axis]:
        """Gives the height and the width, or nothing unless the input is an image that can be padded."""
        is_image = self._plan and can_extend(self._plan)
        return [Axis(self._plan, self._fetches, axis) for axis in (0, 1)] if is_image else []

    def _shapes_at(self, plane: Sequence[int]) -> dict[Edge, Shape]:
        """Returns each blob's shape for one image of this height and width, or nothing if the net cannot take it."""
        heights, widths = (axis.lengths(length) for axis, length in zip(self._axes, plane, strict=True))
        edges = heights if widths else ()
        return {edge: (1, self._plan.specs[edge].shape[1], heights[edge], widths[edge]) for edge in edges}

    def _work_at(self, plane: Sequence[int]) -> float:
        return max(self._multiply_adds(self._shapes_at(plane)), math.prod(plane))

    def _multiply_adds(self, shapes: dict[Edge, Shape]) -> int:
        return sum(
            multiply_adds(step.layer, [shapes[edge] for edge in step.node.bottoms], [shapes[top] for top in step.tops])
            for step in self._plan.steps
        )

    @lazy_property
    def _work(self) -> float:
        """Gives the work for one of its own samples."""
        batch, *sample = self.shapes[0]
        return max(
            self._multiply_adds({e: spec.shape for e, spec in self._plan.specs.items()}) / batch, math.prod(sample)
        )

    def _is_too_large(self, plane: Sequence[int]) -> bool:
        """Tells whether an image could be tiled, and its blobs would take too much of the host's memory."""
        shapes = self._on_cpu and self._axes and self._shapes_at(plane)
        return bool(shapes) and self._plan.peak_bytes(shapes) > self._most_bytes

    @lazy_property
    def _most_bytes(self) -> float:
        return min(_MOST_BYTES, resources.memory() / 8)

    @lazy_property
    def _light_tile(self) -> int:
        """Gives the side of a tile that is light and mostly not overlap, or 0 if there is none."""
        sides = (side for side in _LIGHT_TILES if self._on_cpu and all(a.step(side) >= 0.8 * side for a in self._axes))
        return next((side for side in sides if self._work_at((side, side)) <= _LIGHT), 0)

    @lazy_property
    def _large_tile(self) -> int:
        """Gives the side of the largest tile that fits in memory and is not nearly all overlap, or 0."""
        sides = [side for side in _LARGE_TILES if all(axis.step(side) >= side / 8 for axis in self._axes)]
        return next((side for side in sides if not self._is_too_large((side, side))), min(sides, default=0))

    @lazy_property
    def _light_buckets(self) -> list[tuple[int, int]]:
        """Lists the buckets, with their microbatch sizes, in which a light net computes only the real samples."""
        # An iteration starts every kernel and reads every weight, which must take little beside its samples' work.
        worthwhile = _power_of_two(5 * (_ITERATION + _WEIGHT * self._plan.weight_count) / self._work)
        if not self._on_cpu or self._work * worthwhile > _LIGHT / 8 or any(step.checks for step in self._plan.steps):
            return []
        inputs, outputs = (
            sum(math.prod(self._plan.specs[edge].shape[1:]) for edge in edges)
            for edges in (self._plan.feeds, self._fetches)
        )
        most = _power_of_two(min(_MOST_INPUTS / inputs, _MOST_OUTPUTS / max(outputs, 1)) / 2)
        sizes = {
            min(microbatch, worthwhile): min(size, most) for size, microbatch in _LIGHT_BUCKETS
        }  # the largest for each
        return [(size, microbatch) for microbatch, size in sizes.items() if size >= _LIGHT_BUCKETS[0][0]]


def _power_of_two(size: float) -> int:
    return 2 ** (math.ceil(size) - 1).bit_length()


def round_up(size: int, work: float) -> int:
    """Rounds a size up to a power of two if the call's work is light, or else to one of four sizes in each doubling."""
    unit = _power_of_two(size) if work < _LIGHT else max(_power_of_two(size) // 8, 1)
    return -(-size // unit) * unit
