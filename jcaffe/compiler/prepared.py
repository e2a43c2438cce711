"""Work on weights alone, done once and kept for as long as the very arrays that it came from are in use."""

import operator
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from jcaffe.compiler.plan import Step, Tree
from jcaffe.compiler.program import Packed, Program
from jcaffe.compiler.run import Prepared


@dataclass
class _Kept:
    sources: list[Array]
    prepared: Prepared


class PreparedWeights:
    """A NumPy array can change in place, and a tracer must not outlive its transformation, so neither is ever kept."""

    def __init__(self) -> None:
        self._shelf = _Shelf()
        self._latest: Weights | None = None

    def of(self, params: Tree, state: Tree) -> "Weights":
        leaves, structure = jax.tree_util.tree_flatten((params, state))
        latest = self._latest
        if latest and latest.structure == structure and all(map(operator.is_, leaves, latest.leaves)):
            return latest
        weights = Weights(leaves, structure, self._shelf)
        if all(map(is_concrete, leaves)):
            self._latest = weights
        return weights


class Weights:
    """One set of arrays."""

    def __init__(self, leaves: list[Any], structure: Any, shelf: "_Shelf") -> None:
        self.leaves, self.structure, self._shelf = leaves, structure, shelf
        self.is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        self.borrowed = [leaf for leaf in leaves if not isinstance(leaf, Array)]
        self._by_program: weakref.WeakKeyDictionary[Program, Packed] = weakref.WeakKeyDictionary()

    def for_program(self, compiled: Program) -> Packed:
        if (packed := self._by_program.get(compiled)) is None:
            packed = Packed.of(self._shelf.prepare(compiled, *jax.tree.unflatten(self.structure, self.leaves)))
            if all(map(is_concrete, packed.leaves)):
                self._by_program[compiled] = packed
        return packed


class _Shelf:
    """Steps whose arrays are those of an earlier set are not prepared again. They go with their last program."""

    def __init__(self) -> None:
        self._by_step: weakref.WeakValueDictionary[Step, _Kept] = weakref.WeakValueDictionary()
        self._owners: weakref.WeakKeyDictionary[Program, list[_Kept]] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def prepare(self, compiled: Program, params: Tree, state: Tree) -> list[Prepared]:
        steps = compiled.plan.steps
        gathered = [step.gather(params, state) for step in steps]
        sources = [jax.tree.leaves(blobs) for blobs in gathered]
        with self._lock:
            kept = [self._by_step.get(step) or _Kept([], {}) for step in steps]
            stale = [i for i, step in enumerate(steps) if step not in self._by_step or _differ(kept[i], sources[i])]
            # Steps with nothing to compute stay out of the compiled function, which would copy their arrays.
            fresh = {i: steps[i].prepare(gathered[i]) for i in stale if not steps[i].prepares}
            if working := tuple(i for i in stale if steps[i].prepares):
                fresh |= zip(working, compiled.preparer(working)([gathered[i] for i in working]), strict=True)
            for i, prepared in fresh.items():
                if all(map(is_concrete, jax.tree.leaves((sources[i], prepared)))):
                    kept[i].sources, kept[i].prepared = sources[i], prepared  # for every program that has this step
                    self._by_step[steps[i]] = kept[i]
            self._owners[compiled] = kept
            return [fresh.get(i, each.prepared) for i, each in enumerate(kept)]


def _differ(kept: _Kept, sources: list[Array]) -> bool:
    return not all(map(operator.is_, kept.sources, sources))


def is_concrete(leaf: object) -> bool:
    return isinstance(leaf, Array) and not isinstance(leaf, jax.core.Tracer)
