"""Concatenates arrays along their channels."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.kernels.cpu.gather import gather
from jcaffe.kernels.cpu.results import Results
from jcaffe.kernels.cpu.sources import Windows
from jcaffe.kernels.cpu.tile import Step
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.operation import Operation


class Concatenation(Operation):
    """Joins a list of arrays along their last axis. XLA's own does that on one thread."""

    def plain(self, parts: Sequence[Array]) -> Array:
        return jnp.concatenate(parts, -1)

    def fast(self, parts: Sequence[Array]) -> Array:
        *starts, total = itertools.accumulate((x.shape[-1] for x in parts), initial=0)
        joined: Any = None
        for x, start in zip(parts, starts, strict=True):
            results = Results.of(x.shape, Epilogue(into=joined, columns=(start, total)))
            joined = gather(Windows.rows(lax.collapse(x, 0, -1)), Step.COPY, None, results, self.processor)
        return joined

    def per_sample(self, parts: Any) -> Any:
        return parts
