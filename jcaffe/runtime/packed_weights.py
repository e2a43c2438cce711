"""Packs a model's weights once, and keeps the result for as long as the very arrays that it came from are in use.

A NumPy array can change in place, and a tracer must not outlive its transformation, so neither is ever kept.
"""

import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from jcaffe.compiler import Prepared, Step, Tree
from jcaffe.jax_internals import is_concrete, is_traced
from jcaffe.runtime import disk_cache
from jcaffe.runtime.compiled import CompiledProgram, Packed


class PackedWeightsCache:
    """Holds the packed weights of one model, and of the models that are made from it by replacing arrays."""

    def __init__(self) -> None:
        self._steps = _StepCache()
        self._latest: Weights | None = None

    def of(self, params: Tree, state: Tree) -> "Weights":
        """Returns the `Weights` of these arrays, which are the last ones if no array has been replaced."""
        leaves, structure = jax.tree_util.tree_flatten((params, state))
        latest = self._latest
        if latest and latest.structure == structure and all(map(operator.is_, leaves, latest.leaves)):
            return latest
        weights = Weights(leaves, structure, self._steps)
        if all(map(is_concrete, leaves)):
            self._latest = weights
        return weights


class Weights:
    """One set of `params` and `state`, with its packed form for each program that has run on it."""

    def __init__(self, leaves: list[Any], structure: Any, steps: "_StepCache") -> None:
        self.leaves, self.structure, self._steps = leaves, structure, steps
        self.params, self.state = jax.tree.unflatten(structure, leaves)
        self.is_traced = is_traced(leaves)
        self.aliased = [leaf for leaf in leaves if not isinstance(leaf, Array)]  # JAX may read these in place
        self._by_program: weakref.WeakKeyDictionary[CompiledProgram, Packed] = weakref.WeakKeyDictionary()

    def packed_for(self, compiled: CompiledProgram) -> Packed:
        """Returns the weights as a program takes them. They are freed when that program is evicted."""
        if (packed := self._by_program.get(compiled)) is None:
            with compiled.packing:
                packed = Packed.of(self._steps.prepare(compiled, self.params, self.state))
            if all(map(is_concrete, packed.leaves)):
                self._by_program[compiled] = packed
        return packed


@dataclass
class _Entry:
    """Holds one step's source arrays and prepared blobs as one pair, so that no thread sees half of a change."""

    pair: tuple[list[Array], Prepared] | None = None

    def prepared_from(self, sources: list[Array]) -> Prepared | None:
        pair = self.pair
        return pair[1] if pair and all(map(operator.is_, pair[0], sources)) else None


class _StepCache:
    """Shares each step's prepared blobs among programs and sets of weights. They go with the step's last program."""

    def __init__(self) -> None:
        self._by_step: weakref.WeakValueDictionary[Step, _Entry] = weakref.WeakValueDictionary()
        self._owners: weakref.WeakKeyDictionary[CompiledProgram, list[_Entry]] = weakref.WeakKeyDictionary()

    def prepare(self, compiled: CompiledProgram, params: Tree, state: Tree) -> list[Any]:
        """Returns the prepared blobs of each step. Only steps whose arrays have changed are prepared again."""
        steps = compiled.program.plan.steps
        gathered = [step.gather(params, state) for step in steps]
        sources = [jax.tree.leaves(blobs) for blobs in gathered]
        entries = self._owners[compiled] = [self._by_step.setdefault(step, _Entry()) for step in steps]
        prepared = list(map(_Entry.prepared_from, entries, sources))
        stale = [i for i, blobs in enumerate(prepared) if blobs is None]
        # Steps with nothing to compute stay out of the compiled function, which would copy their arrays.
        fresh = {i: steps[i].prepare(gathered[i]) for i in stale if not steps[i].prepares}
        if working := tuple(i for i in stale if steps[i].prepares):
            pack = compiled.derived(("pack", working), lambda: _packer(compiled, working))
            fresh |= zip(working, pack([gathered[i] for i in working]), strict=True)
        for i, blobs in fresh.items():
            prepared[i] = blobs
            if all(map(is_concrete, jax.tree.leaves((sources[i], blobs)))):
                entries[i].pair = sources[i], blobs
        return prepared


def _packer(compiled: CompiledProgram, indices: tuple[int, ...]) -> Callable[[list[Any]], list[Prepared]]:
    """Returns a jitted function that prepares what the steps with these indices have gathered."""
    steps = [compiled.program.plan.steps[index] for index in indices]

    def pack(gathered: list[Any]) -> list[Prepared]:
        return [step.prepare(blobs) for step, blobs in zip(steps, gathered, strict=True)]

    return disk_cache.jit(pack, lambda: (compiled.identity(), indices), {})
