"""Rounds the sizes of inputs up, so that a caller whose batches or pictures keep changing needs few programs.

If no layer mixes samples, a batch is filled out with copies of its last sample and run in chunks of one size. If every
layer also either works on each position alone or slides a window, a picture is extended. Before each window, the
extension is overwritten with what that layer reads beyond an edge. So the real part of the result is the same, and the
rest is cut off.
"""

import functools
import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jcaffe.compiler.chunks import per_sample_steps
from jcaffe.compiler.plan import Plan, Step
from jcaffe.compiler.values import Form
from jcaffe.errors import Error
from jcaffe.graph import Edge, Shape
from jcaffe.layers import Flow, Layout

# A size gets a program of its own if it is among the first few, or comes several times in a row, or often.
_FIRST, _IN_A_ROW, _OFTEN, _MOST_EXACT = 3, 3, 200, 32
_LIGHT = 2e9  # multiply-adds up to which a call costs so much less than compiling that its sizes may double
_SMALLEST_SIDE = 64
_CHUNK_WORK, _LARGEST_CHUNK = 3e7, 256  # multiply-adds, and samples

Planes = dict[Edge, Shape]
"""The real height and width of blobs."""


class Rounded(NamedTuple):
    arrays: list[np.ndarray]
    batch: int
    chunk: int | None  # either the samples to take at a time
    planes: Planes | None  # or, if the picture has been extended, these

    def trim(self, edge: Edge, blob: Any) -> jax.Array:
        """On the host, as JAX would compile a slice for each size."""
        real = () if self.planes is None else (slice(None), *map(slice, self.planes[edge]))
        return jax.device_put(np.asarray(blob)[: self.batch, *real])


class Buckets:
    """For the calls that feed and want the blobs of `plan`, at any size."""

    def __init__(self, plan: Plan, fed: Sequence[Edge]) -> None:
        self._plan, self._fed = plan, fed
        self._forms = tuple(plan.forms[edge] for edge in fed)
        self._exact, self._calls = {self._forms}, Counter[tuple[Form, ...]]()
        self._last: deque[tuple[Form, ...]] = deque(maxlen=_IN_A_ROW)

    def round(self, forms: tuple[Form, ...], arrays: Sequence[Any]) -> Rounded | None:
        """None if the call is to run as it is, which is also how one that cannot fit gets its error."""
        if self._deserves_its_own(forms) or not self._differs_in_size_only(forms):
            return None
        batch, plane = forms[0].shape[0], forms[0].shape[2:]
        if self._slides and plane != self._forms[0].shape[2:]:
            is_light = self._multiply_adds * math.prod(forms[0].shape) / math.prod(self._forms[0].shape) < _LIGHT
            sides = (max(_round_up(side, 1 if is_light else 4), _SMALLEST_SIDE) for side in plane)
            shapes, chunk = [(_round_up(batch, 1), forms[0].shape[1], *sides)], None
            if (planes := self._planes(plane)) is None:
                return None
        else:
            chunk, planes = self._chunk, None
            shapes = [(batch + -batch % chunk, *form.shape[1:]) for form in forms]
        extended = [_extended(np.asarray(x), shape) for x, shape in zip(arrays, shapes, strict=True)]
        return Rounded(extended, batch, chunk, planes)

    @functools.cached_property
    def _chunk(self) -> int:
        """How many samples are worth a call."""
        each = max(self._multiply_adds / self._forms[0].shape[0], math.prod(self._forms[0].shape[1:]))
        return min(_round_up(math.ceil(_CHUNK_WORK / each), 1), _LARGEST_CHUNK)

    def _deserves_its_own(self, forms: tuple[Form, ...]) -> bool:
        self._last.append(forms)
        if forms not in self._exact and len(self._exact) < _MOST_EXACT:
            if len(self._calls) > 10_000:
                self._calls.clear()
            self._calls[forms] += 1
            if len(self._exact) < _FIRST or self._last.count(forms) == _IN_A_ROW or self._calls[forms] >= _OFTEN:
                self._exact.add(forms)
        return forms in self._exact

    def _differs_in_size_only(self, forms: tuple[Form, ...]) -> bool:
        if not self._keeps_samples_apart or any(min(form.shape, default=0) < 1 for form in forms):
            return False
        batch, free = forms[0].shape[0], forms[0].shape[2:] if self._slides and len(forms[0].shape) == 4 else ()
        return forms == tuple(Form((batch, *shape[1 : len(shape) - len(free)], *free)) for shape, *_ in self._forms)

    @functools.cached_property
    def _keeps_samples_apart(self) -> bool:
        plan, batch = self._plan, self._forms[0].shape[:1] if self._forms else ()
        return bool(batch) and batch[0] > 0 and len(list(per_sample_steps(plan, batch[0]))) == len(plan.steps)

    @functools.cached_property
    def _slides(self) -> bool:
        """Whether the one input is a picture that can be extended."""
        return [len(form.shape) for form in self._forms] == [4] and all(map(self._is_planar, self._plan.steps))

    @functools.cached_property
    def _multiply_adds(self) -> int:
        plan = self._plan
        return sum(
            s.layer.multiply_adds(plan.shapes(s.node), [plan.forms[t].shape for t in s.tops]) for s in plan.steps
        )

    def _is_planar(self, step: Step) -> bool:
        shapes = self._plan.shapes(step.node)
        if {len(self._plan.forms[edge].shape) for edge in (*step.node.bottoms, *step.tops)} != {4}:
            return False
        keeps_planes = all(step.layer.flow((axis,) * len(shapes), *shapes) == Flow(axis) for axis in (2, 3))
        return step.layer.reach(*shapes) is not None or (
            keeps_planes and step.layer.layout(*shapes) is not Layout.CAFFE
        )

    def _planes(self, plane: Shape) -> Planes | None:
        """By arithmetic alone, as tracing the layers for each size would cost more than running them."""
        planes = {self._fed[0]: plane}
        for step in self._plan.steps:
            shapes = [(*self._plan.forms[edge].shape[:2], *planes[edge]) for edge in step.node.bottoms]
            if len({shape[2:] for shape in shapes}) > 1:
                return None
            try:
                reach = step.layer.reach(*shapes)
            except Error:
                return None
            planes |= dict.fromkeys(step.tops, shapes[0][2:] if reach is None else reach.plane)
        return planes


def _round_up(size: int, steps: int) -> int:
    """To one of `steps` sizes in each doubling."""
    unit = max(2 ** (size - 1).bit_length() // (2 * steps if steps > 1 else 1), 1)
    return -(-size // unit) * unit


def _extended(x: np.ndarray, shape: Shape) -> np.ndarray:
    grown = np.zeros(shape, np.float32)
    grown[tuple(map(slice, x.shape))] = x
    grown[len(x) :] = grown[len(x) - 1]
    return grown
