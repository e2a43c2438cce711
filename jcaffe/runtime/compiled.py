"""Wraps a program's pure functions in `jax.jit`, and owns whatever else is compiled for that program."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import jax
from jax import Array

from jcaffe.compiler import BlobValue, Options, Outputs, Prepared, Program, Request, infer_layer
from jcaffe.errors import DataError, located
from jcaffe.formats.definition import Definition
from jcaffe.graph import BlobRef, Graph, Shape
from jcaffe.jax_internals import is_staged
from jcaffe.layers.call import layer_key
from jcaffe.limits import CORES
from jcaffe.runtime import disk_cache

T = TypeVar("T")

infer: Any = functools.lru_cache(maxsize=4096)(disk_cache.remembered(infer_layer))
"""Shape inference, memoised: a net repeats its layers, and tracing each takes milliseconds."""

_LEAST_COST, _MOST_COST = 64, 512  # in layers, so that the budget holds from 16 to 128 programs
_SHARED_VALUES = 2**21  # in a blob, from which it pays XLA to share a loop among the cores
_SERIAL_LOOPS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
if jax.__version_info__ < (0, 11):  # whose older code generator is as good, and takes a third less time
    _SERIAL_LOOPS["xla_cpu_use_fusion_emitters"] = False


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """The prepared weights of each step, already flat, as walking their tree would take much of a small net's call."""

    leaves: tuple[Any, ...]
    structure: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, prepared: Sequence[Prepared]) -> Self:
        leaves, structure = jax.tree.flatten(prepared)
        return cls(tuple(leaves), structure)


def net_identity(definition: Definition, options: Options, graph: Graph) -> tuple[Any, ...]:
    """Returns all that a net is made from, for the disk cache. A check's message names the file and line."""
    return definition.serialized, options, graph.inputs, [(str(node), node.layer, node.tops) for node in graph]


class CompiledProgram:
    """A `Program` with its jitted functions. XLA compiles each at its first call. `Net.plan` returns one."""

    def __init__(self, definition: Definition, options: Options, graph: Graph, request: Request) -> None:
        self._definition, self._options, self._graph = definition, options, graph
        self.program = program = Program(graph, options, request, infer)
        self.apply = jax.jit(program.apply)
        self._apply_with_names = jax.jit(functools.partial(program.apply, names_blobs=True))
        self.run_packed = disk_cache.jit(self._run_packed, self.identity, self.compiler_options)
        self.packing = threading.Lock()  # held while weights are packed for it
        self._drawing = next((step.node for step in program.plan.steps if step.draws), None)
        self._derived: dict[Hashable, Any] = {}

    def apply_with_names(self, *arguments: Any) -> Outputs:
        """Does what `apply` does, and gives the blobs their checkpoint names wherever a policy could see them.

        A backward pass may need a blob both before and after it is named. One jitted function holds it once, but a bare
        `jax.grad` would keep two copies. No `jax.checkpoint` is around such a call, so it gets no names.
        """
        return (self._apply_with_names if is_staged() else self.apply)(*arguments)

    @property
    def needs_key(self) -> bool:
        """Tells whether any of its layers draws random numbers."""
        return self._drawing is not None

    def shape(self, blob: BlobRef) -> Shape | None:
        """Returns the shape of a blob that it is fed or computes, or None if that depends on the data."""
        edge = self._graph.edge(blob)
        if (spec := self.program.unoptimized.specs.get(edge)) is None:
            raise DataError(f'This plan does not compute the blob "{edge.name}". Name it in outputs.')
        return spec.shape if spec.is_dense else None

    def key_for(self, key: Array | None) -> Array | None:
        """Returns the key if the program needs one, and otherwise None. Raises `DataError` if one is missing."""
        if self._drawing and key is None:
            with located(self._drawing):
                layer_key(None, 0)
        return key if self._drawing else None

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` gives, such as a jitted gradient. It is kept under `key` until the program is evicted."""
        return self._derived[key] if key in self._derived else self._derived.setdefault(key, make())

    @property
    def cost(self) -> int:
        """Gives its share of the program cache's budget, which grows with each derived function but the first."""
        return min(max(len(self.program.plan.steps), _LEAST_COST), _MOST_COST) * max(len(self._derived), 1)

    @property
    def compiler_options(self) -> dict[str, Any]:
        """Gives XLA's options for `run_packed`. Sharing the loops over small blobs among cores would cost time."""
        if not (self.program.target.inference and self.program.target.optimizes_for_cpu):
            return {}
        largest = max((math.prod(spec.shape) for spec in self.program.plan.specs.values()), default=0)
        return _SERIAL_LOOPS if largest * CORES <= _SHARED_VALUES else {}

    def identity(self) -> tuple[Any, ...]:
        """Returns all that the program is made from, for the disk cache."""
        return net_identity(self._definition, self._options, self._graph), self.program.request, self.program.target

    def _run_packed(
        self, packed: Packed, inputs: Sequence[BlobValue], key: Array | None, extent: Array | None = None
    ) -> Outputs:
        return self.program.run(jax.tree.unflatten(packed.structure, packed.leaves), inputs, key, extent)
