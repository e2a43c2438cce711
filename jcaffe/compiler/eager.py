"""A model's call on arrays that hold values. Only here can it round their sizes."""

import contextlib
import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jcaffe import limits
from jcaffe.compiler.buckets import Buckets, Cutting, Piece
from jcaffe.compiler.net import Net
from jcaffe.compiler.prepared import Weights
from jcaffe.compiler.program import Program, Request, Result, program
from jcaffe.compiler.values import Form
from jcaffe.errors import DataError
from jcaffe.graph import Shape

_MOST_KINDS, _MOST_RUNNING = 64, 4


class Eager(NamedTuple):
    net: Net
    weights: Weights
    buckets: dict[tuple[Any, ...], Buckets]  # by net, and the blobs fed and wanted. It lasts from call to call

    def run(self, asked: Request, arrays: list[Any], key: Array | None) -> tuple[Program, Result, bool]:
        """Also whether the program ran just once on these very arrays, as it then will on any that are like them."""
        is_plain = key is None and not asked.keeps_state and all(isinstance(x, np.ndarray | Array) for x in arrays)
        is_on_host = all(isinstance(x, np.ndarray) for x in arrays)
        may_cut = is_plain and all(x.size for x in arrays)
        cutting = self._buckets(asked).cut(asked.forms, is_on_host) if may_cut else None
        if cutting and not _is_tracing():
            with contextlib.suppress(DataError):  # at its own size it may fit, or else it gets its own error
                return *self._in_pieces(asked, arrays, cutting), False
        compiled = program(self.net, asked)
        return compiled, self._whole(compiled, arrays, key), not (is_plain and cutting)

    def _buckets(self, asked: Request) -> Buckets:
        if (buckets := self.buckets.get(kind := (self.net, asked.names, asked.outputs))) is None:
            if len(self.buckets) >= _MOST_KINDS:
                self.buckets.clear()
            buckets = self.buckets.setdefault(kind, Buckets(program(self.net, asked)))
        return buckets

    def _whole(self, compiled: Program, arrays: list[Any], key: Array | None = None) -> Result:
        self._check_memory(compiled)
        return compiled.run(self.weights.for_program(compiled), arrays, key)

    def _check_memory(self, compiled: Program, joined: Iterable[Shape] = ()) -> None:
        """`joined` are the shapes of what the host puts together from several calls."""
        size = compiled.blob_bytes * (compiled.target.platform == "cpu") + 4 * sum(map(math.prod, joined))
        limits.check_memory(size, f"{self.net.definition.origin}: the blobs", DataError)

    def _in_pieces(self, asked: Request, arrays: list[Any], cutting: Cutting) -> tuple[Program, Result]:
        """They are cut and joined on the host, as JAX would compile a slice for each size."""
        arrays, is_picture = [np.asarray(x) for x in arrays], np.ndim(cutting.pieces[0].extent) > 0
        sized = asked._replace(
            forms=tuple(map(Form, cutting.shapes)), is_extended=is_picture, microbatch=cutting.microbatch
        )
        compiled = program(self.net, sized)
        shapes = [cutting.whole(index, shape) for index, shape in enumerate(compiled.output_shapes)]
        self._check_memory(compiled, shapes)
        prepared = self.weights.for_program(compiled)
        outputs: list[Any] = [np.empty(shape, np.float32) for shape in shapes]
        running: deque[tuple[Piece, Result]] = deque()  # XLA computes these while the next ones are cut
        for piece in cutting.pieces:
            inputs = [
                _extended(x[piece.taken], shape, cutting.microbatch > 0)
                for x, shape in zip(arrays, cutting.shapes, strict=True)
            ]
            running.append((piece, compiled.run(prepared, inputs, None, piece.extent)))
            while len(running) > (0 if piece is cutting.pieces[-1] else _MOST_RUNNING):
                done, result = running.popleft()
                result.raise_faults()
                for whole, blob, (part, place) in zip(outputs, result.outputs, done.kept, strict=True):
                    whole[place] = np.asarray(blob)[part]
        return compiled, Result(outputs, None, {}, {})


def _is_tracing() -> bool:
    """Inside `jit`, even a function of constants gives a tracer."""
    from jax.extend.core import find_top_trace  # which takes a twentieth of a second, and most calls do without

    current = find_top_trace(())
    with jax.core.eval_context():
        return find_top_trace(()) is not current


def _extended(x: np.ndarray, shape: Shape, is_counted: bool) -> np.ndarray:
    """With zeros beside a picture. If samples are not counted, copies of the last, being valid, fill a batch."""
    if x.shape == shape:
        return np.ascontiguousarray(x, np.float32)
    grown = np.zeros(shape, np.float32)
    grown[tuple(map(slice, x.shape))] = x
    if not is_counted:
        grown[len(x) :] = grown[len(x) - 1]
    return grown
