"""Rounds the sizes of inputs, so that a caller whose batches or pictures keep changing needs few programs.

If no layer mixes samples, a batch is filled out to the next of a few sizes with copies of its last sample.
A light net's sizes lie far apart, as its program loops over the real samples alone.
If pictures can be extended as well, a light net takes them in tiles of one size, and a heavy one at the next of
a few sizes.
"""

import functools
import itertools
import math
import threading
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jcaffe.compiler.microbatches import per_sample_steps
from jcaffe.compiler.program import Program
from jcaffe.compiler.tiles import Axis, can_extend
from jcaffe.compiler.values import Form
from jcaffe.graph import Shape

# A size gets a program of its own if it is among the first few, or comes several times in a row, or often.
_FIRST, _IN_A_ROW, _OFTEN, _MOST_EXACT = 3, 3, 200, 32
_TILES, _SMALLEST_SIDE, _LARGEST_MICROBATCH = (128, 192, 256), 64, 256
# Work is counted in multiply-adds.
_LIGHT = 2e9  # up to this a call costs so much less than compiling that most of it may be wasted
_TURN, _WEIGHT = 5e6, 8  # to start a net's kernels, and to read a weight
_GROWTH, _MOST_PADDED = 16, 2**21  # from one capacity to the next, and the most values in its inputs and outputs

Forms = tuple[Form, ...]
Window = tuple[slice, ...]


class Piece(NamedTuple):
    """What one call of a shared program takes and gives."""

    taken: Window  # of each input
    extent: Any  # the real samples or, for a picture, the height and width to the far corner of each blob that is read
    kept: list[tuple[Window, Window]]  # for each output: a part of the piece's, and its place in the whole


class Cutting(NamedTuple):
    shapes: list[Shape]  # of each piece's inputs
    pieces: list[Piece]
    microbatch: int = 0  # if given, the program goes through the real samples so many at a time

    def whole(self, index: int, shape: Shape) -> Shape:
        """The shape of an output, given that of each piece's."""
        _, place = self.pieces[-1].kept[index]
        return (*(end.stop or size for end, size in zip(place, shape, strict=False)), *shape[len(place) :])


class Buckets:
    """For the calls that feed and want the same blobs as `first`, at any size."""

    def __init__(self, first: Program) -> None:
        self._plan, self._wanted, self._on_cpu = first.unfolded, list(first.outputs.values()), first.target.tuned
        self._shapes = [first.unfolded.forms[edge].shape for edge in first.fed]
        self._declared = tuple(Form(edge.shape) for edge in first.fed)
        self._exact, self._calls = set[Forms](), Counter[Forms]()
        self._last: deque[Forms] = deque(maxlen=_IN_A_ROW)
        self._has_cut, self._lock = False, threading.Lock()

    def cut(self, forms: Forms, is_on_host: bool) -> Cutting | None:
        """None if the call is to run as it is, which is also how one that cannot fit gets its error."""
        with self._lock:
            self._last.append(forms)
            if forms in self._exact or not self._differs_in_size_only(forms):
                return None
            if self._deserves_its_own(forms, may_start_cut=is_on_host and self._on_cpu):
                self._exact.add(forms)
                return None
            if not self._keeps_samples_apart:
                return None
            self._has_cut = True
            shape = forms[0].shape
            return self._cut_pictures(shape) if self._is_new_picture(shape) else self._pad_batch(shape[0])

    def _deserves_its_own(self, forms: Forms, may_start_cut: bool) -> bool:
        if len(self._exact) >= _MOST_EXACT:
            return False
        if len(self._calls) > 10_000:
            self._calls.clear()
        self._calls[forms] += 1
        if (forms == self._declared and not self._has_cut) or self._calls[forms] >= _OFTEN:
            return True
        is_early, recurs = not self._has_cut and len(self._exact) < _FIRST, self._last.count(forms) == _IN_A_ROW
        if recurs or not (may_start_cut and is_early):
            return is_early or recurs
        return not (self._tile if self._is_new_picture(forms[0].shape) else self._capacity(forms[0].shape[0]))

    def _differs_in_size_only(self, forms: Forms) -> bool:
        if not forms or not all(shape and all(shape) for shape in (*self._shapes, *(form.shape for form in forms))):
            return False
        batch, free = forms[0].shape[0], forms[0].shape[2:] if len(forms[0].shape) == 4 and self._axes else ()
        return forms == tuple(Form((batch, *shape[1 : len(shape) - len(free)], *free)) for shape in self._shapes)

    def _is_new_picture(self, shape: Shape) -> bool:
        """As opposed to another batch of the pictures that came first."""
        return bool(self._axes) and (shape[2:] != self._shapes[0][2:] or (shape[0] == 1 and bool(self._tile)))

    def _pad_batch(self, batch: int) -> Cutting:
        capacity, real = self._capacity(batch), (slice(batch),)
        size = capacity or _round_up(batch, 1 if self._work * batch < _LIGHT else 4)
        piece = Piece(real, np.int32(batch) if capacity else None, [(real, real)] * len(self._wanted))
        return Cutting([(size, *shape[1:]) for shape in self._shapes], [piece], self._microbatch if capacity else 0)

    def _capacity(self, batch: int) -> int:
        """Returns the batch size of a program that computes only the real samples, or 0 if none would serve well."""
        if (
            not self._on_cpu
            or self._work * self._microbatch > _LIGHT / 8
            or any(step.checks for step in self._plan.steps)
        ):
            return 0
        capacity = self._microbatch * _GROWTH ** max(math.ceil(math.log(batch / self._microbatch, _GROWTH)), 1)
        copied = sum(math.prod(self._plan.forms[edge].shape[1:]) for edge in (*self._plan.fed, *self._wanted))
        return capacity if capacity * copied <= _MOST_PADDED else 0

    def _cut_pictures(self, shape: Shape) -> Cutting | None:
        batch, channels, *plane = shape
        if self._tile:
            count, sides = 1, self._tile
        else:
            steps = 1 if self._work * math.prod(shape) / math.prod(self._shapes[0][1:]) < _LIGHT else 4
            count, sides = _round_up(batch, 1), [max(_round_up(side, steps), _SMALLEST_SIDE) for side in plane]
        rows, columns = (axis.cuts(length, side) for axis, length, side in zip(self._axes, plane, sides, strict=True))
        if rows is None or columns is None:
            return None
        pieces, every = [], slice(None)
        for start, row, column in itertools.product(range(0, batch, count), rows, columns):
            samples, real = slice(start, min(start + count, batch)), slice(min(count, batch - start))
            taken = samples, every, slice(row.start, row.start + sides[0]), slice(column.start, column.start + sides[1])
            pairs = zip(row.kept, column.kept, strict=True)
            kept: list[tuple[Window, Window]] = [
                ((real, every, down[0], across[0]), (samples, every, down[1], across[1])) for down, across in pairs
            ]
            pieces.append(Piece(taken, np.array([row.lengths, column.lengths], np.int32), kept))
        return Cutting([(count, channels, *sides)], pieces)

    @functools.cached_property
    def _keeps_samples_apart(self) -> bool:
        return len(list(per_sample_steps(self._plan, self._shapes[0][0]))) == len(self._plan.steps)

    @functools.cached_property
    def _axes(self) -> Sequence[Axis]:
        """None at all, unless the input is a picture that can be extended."""
        return [Axis(self._plan, self._wanted, axis) for axis in (0, 1)] if can_extend(self._plan) else []

    @functools.cached_property
    def _tile(self) -> Sequence[int]:
        """The height and width of a tile that is light and mostly not overlap, if there is one."""
        most = _LIGHT * math.prod(self._shapes[0][2:]) / self._work * self._on_cpu
        sides = (side for side in _TILES if side**2 <= most)
        return next(([side] * 2 for side in sides if all(axis.step(side) >= 0.8 * side for axis in self._axes)), [])

    @functools.cached_property
    def _microbatch(self) -> int:
        """So many samples are worth a turn of a loop, in which all the weights are read."""
        overhead = _TURN + _WEIGHT * self._plan.weight_count
        return min(_round_up(math.ceil(5 * overhead / self._work), 1), _LARGEST_MICROBATCH)

    @functools.cached_property
    def _work(self) -> float:
        """For one sample, of the size that came first."""
        plan, (batch, *sample) = self._plan, self._shapes[0]
        tops = [[plan.forms[top].shape for top in step.tops] for step in plan.steps]
        products = sum(s.layer.multiply_adds(plan.shapes(s.node), t) for s, t in zip(plan.steps, tops, strict=True))
        return max(products / batch, math.prod(sample))


def _round_up(size: int, steps: int) -> int:
    """To one of `steps` sizes in each doubling."""
    unit = max(2 ** (size - 1).bit_length() // (2 * steps if steps > 1 else 1), 1)
    return -(-size // unit) * unit
