"""A model's call on arrays that hold values. Only here can it round their sizes, and run them in chunks."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jcaffe.compiler import chunks
from jcaffe.compiler.buckets import Buckets, Rounded
from jcaffe.compiler.net import Net, Outputs
from jcaffe.compiler.prepared import Weights, is_concrete
from jcaffe.compiler.program import Inputs, Program, Request, Result, program, request
from jcaffe.compiler.values import Form
from jcaffe.errors import DataError


class Eager(NamedTuple):
    net: Net
    weights: Weights
    buckets: dict[tuple[Any, ...], Buckets]  # by net, and the blobs fed and wanted. It lasts from call to call

    def run(self, asked: Request, arrays: list[Any], key: Array | None) -> tuple[Program, Result]:
        if key is not None or asked.keeps_state or not all(isinstance(x, np.ndarray | Array) for x in arrays):
            compiled = program(self.net, asked)
            return compiled, compiled.run(self.weights.for_program(compiled), arrays, key)
        buckets = self.buckets.get(kind := (self.net, asked.names, asked.outputs))
        if buckets and (rounded := buckets.round(asked.forms, arrays)) and not _is_tracing():
            with contextlib.suppress(DataError):  # at its own size it may fit, or else it gets its own error
                return self._rounded(asked, rounded)
        compiled = program(self.net, asked)
        if buckets is None:
            self.buckets[kind] = Buckets(compiled.plan, compiled.fed)
        return self._in_chunks(compiled, arrays)

    def _rounded(self, asked: Request, rounded: Rounded) -> tuple[Program, Result]:
        forms = (Form((rounded.chunk or len(x), *x.shape[1:])) for x in rounded.arrays)
        compiled = program(self.net, asked._replace(forms=tuple(forms)))
        wanted = tuple(compiled.outputs.values())
        if rounded.planes is None:
            stage = chunks.Stage(tuple(compiled.fed), tuple(dict.fromkeys(wanted)), rounded.chunk or 1)
            values = chunks.run(stage, dict(zip(stage.fed, rounded.arrays, strict=True)), self._bind)
            outputs = [values[edge] for edge in wanted]
        else:
            planes = np.array([rounded.planes[edge] for edge in compiled.plan.read], np.int32)
            result = compiled.run(self.weights.for_program(compiled), rounded.arrays, None, planes=planes)
            result.raise_faults()
            outputs = result.outputs
        return compiled, Result(list(map(rounded.trim, wanted, outputs)), None, {}, {})

    def _in_chunks(self, compiled: Program, arrays: list[Any]) -> tuple[Program, Result]:
        if compiled.stages and not _is_tracing():
            values = dict(zip(compiled.fed, arrays, strict=True))
            for stage in compiled.stages:
                values |= chunks.run(stage, values, self._bind)
            compiled, arrays = self._program(values, tuple(compiled.outputs))
        return compiled, compiled.run(self.weights.for_program(compiled), arrays, None)

    def _bind(self, inputs: Inputs, outputs: Outputs) -> Callable[..., Result]:
        compiled, arrays = self._program(inputs, outputs)
        return compiled.bound(self.weights.for_program(compiled), arrays)

    def _program(self, inputs: Inputs, outputs: Outputs) -> tuple[Program, list[Any]]:
        asked, arrays = request(inputs, outputs, keeps_state=False, inference=True)
        return program(self.net, asked), arrays


def _is_tracing() -> bool:
    """Inside `jit`, even a function of constants gives a tracer."""
    return not is_concrete(jax.lax.neg(0))
