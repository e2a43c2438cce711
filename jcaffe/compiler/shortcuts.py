"""Takes a call that is like an earlier one straight to its program. A small net's call is mostly the way there."""

import time
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax import Array

from jcaffe.compiler.program import Inputs, Program
from jcaffe.graph import Edge

_MOST_COPIED = 2**14  # values of an input. To copy these costs less than to wait for the result


def signature(inputs: Inputs, outputs: Any, others: Hashable) -> tuple[Hashable, list[Any], bool]:
    """What tells a call from one that needs another program, or None unless all is of the plainest.

    Also its arrays, and whether they are safe from changes by the caller.
    """
    names, arrays = (tuple(inputs), list(inputs.values())) if type(inputs) is dict else (None, [inputs])
    if type(outputs) in (list, tuple) and all(type(blob) in (str, Edge) for blob in outputs):
        outputs = tuple(outputs)
    elif outputs is not None and type(outputs) not in (str, Edge):
        return None, arrays, False
    are_safe = True
    for place, x in enumerate(arrays):
        if type(x) is np.ndarray and x.dtype.kind in "fiub":
            arrays[place] = x.astype(np.float32, copy=x.size <= _MOST_COPIED)
            are_safe &= x.size <= _MOST_COPIED
        elif isinstance(x, jax.core.Tracer) or not isinstance(x, Array):
            return None, arrays, False
    return (others, names, outputs, *[x.shape for x in arrays]), arrays, are_safe


class Shortcuts:
    """Programs by signature, for as long as they are kept elsewhere."""

    def __init__(self) -> None:
        self._programs = weakref.WeakValueDictionary[Hashable, Program]()

    def get(self, kind: Hashable) -> Program | None:
        if compiled := self._programs.get(kind):
            compiled.used = time.monotonic()
        return compiled

    def add(self, kind: Hashable, compiled: Program) -> None:
        if kind is not None and not any(step.layer.grows for step in compiled.unfolded.steps):  # its room may change
            self._programs[kind] = compiled
