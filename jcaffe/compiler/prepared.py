"""Work on weights alone, done once and kept for as long as the very arrays that it came from are in use."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from jcaffe.compiler.plan import Step, Tree
from jcaffe.compiler.program import Program
from jcaffe.compiler.run import Prepared

Gathered = list[dict[str, Array]]
Kept = dict[Step, tuple[Gathered, Prepared]]


class PreparedWeights:
    """A NumPy array can change in place, and a tracer must not outlive its transformation, so neither is ever kept."""

    def __init__(self) -> None:
        self._by_step: Kept = {}
        self._latest: Weights | None = None

    def of(self, params: Tree, state: Tree) -> "Weights":
        leaves, structure = jax.tree.flatten((params, state))
        latest = self._latest
        if latest and latest.structure == structure and all(map(operator.is_, leaves, latest.leaves)):
            return latest
        weights = Weights(leaves, structure, self._by_step)
        if all(map(is_concrete, leaves)):
            self._latest = weights
        return weights


class Weights:
    """One set of arrays. Steps whose own arrays are those of an earlier set are not prepared again."""

    def __init__(self, leaves: list[Any], structure: Any, by_step: Kept) -> None:
        self.leaves, self.structure, self._by_step = leaves, structure, by_step
        self.is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        self.borrowed = [leaf for leaf in leaves if not isinstance(leaf, Array)]
        self._by_program: weakref.WeakKeyDictionary[Program, list[Prepared]] = weakref.WeakKeyDictionary()

    def for_program(self, compiled: Program) -> list[Prepared]:
        if (prepared := self._by_program.get(compiled)) is None:
            prepared = self._for_steps(compiled.plan.steps)
            if all(map(is_concrete, jax.tree.leaves(prepared))):
                self._by_program[compiled] = prepared
        return prepared

    def _for_steps(self, steps: Sequence[Step]) -> list[Prepared]:
        params, state = jax.tree.unflatten(self.structure, self.leaves)
        gathered = {step: step.gather(params, state) for step in steps}
        stale = {step: blobs for step, blobs in gathered.items() if not self._holds(step, blobs)}
        # Steps with nothing to compute stay out of the compiled function, which would copy their arrays.
        fresh = {step: step.prepare(blobs) for step, blobs in stale.items() if not step.prepares}
        if working := tuple(step for step in stale if step.prepares):
            fresh |= zip(working, _preparer(working)([stale[step] for step in working]), strict=True)
        for step, prepared in fresh.items():
            if all(map(is_concrete, jax.tree.leaves((stale[step], prepared)))):
                self._by_step[step] = stale[step], prepared
        return [fresh[step] if step in fresh else self._by_step[step][1] for step in steps]

    def _holds(self, step: Step, gathered: Gathered) -> bool:
        kept = self._by_step.get(step)
        return kept is not None and all(map(operator.is_, jax.tree.leaves(kept[0]), jax.tree.leaves(gathered)))


@functools.lru_cache(maxsize=16)
def _preparer(steps: tuple[Step, ...]) -> Callable[[list[Gathered]], list[Prepared]]:
    return jax.jit(lambda gathered: [step.prepare(blobs) for step, blobs in zip(steps, gathered, strict=True)])


def is_concrete(leaf: object) -> bool:
    return isinstance(leaf, Array) and not isinstance(leaf, jax.core.Tracer)
