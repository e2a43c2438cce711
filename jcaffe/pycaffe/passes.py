"""One pass through some layers, forward or backward, which keeps what it needs to compute any blob later."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.model import Model
from jcaffe.compiler.plan import Tree
from jcaffe.compiler.program import Program, Result, program, request
from jcaffe.compiler.values import Form
from jcaffe.errors import DataError
from jcaffe.graph import Edge, Shape
from jcaffe.octree.growth import Growth
from jcaffe.padded import Padded
from jcaffe.pycaffe.runtime import on_device
from jcaffe.pycaffe.storage import Deferred, constant, shape_of
from jcaffe.pycaffe.stretch import Stretch
from jcaffe.training.step import Flat, Place, merged

Values = dict[Edge, Any]
Seeds = Sequence[tuple[Edge, Any]]
"""The gradients that enter a backward pass. A scalar stands for a blob full of it."""

_SINGLE_READS = 2  # each compiles a program, so a script that reads more blobs than this is given all at once


class Results:
    """Arrays by edge, of which those that are missing are computed on demand."""

    def __init__(self, known: Values, every: Iterable[Edge], device: Any) -> None:
        self._known, self._every, self._misses, self.device = known, every, 0, device

    def deferred(self, edge: Edge) -> Deferred:
        return Deferred(functools.partial(self.value, edge), functools.partial(self.shape, edge))

    def shape(self, edge: Edge) -> Shape:
        raise NotImplementedError

    def value(self, edge: Edge) -> Any:
        if edge not in self._known:
            self._misses += 1
            edges = [edge] if self._misses <= _SINGLE_READS else list(dict.fromkeys([*self._every, edge]))
            with on_device(self.device):
                self._known = self._compute(edges) | self._known
        return self._known[edge]

    def _compute(self, edges: Sequence[Edge]) -> Values:
        raise NotImplementedError


class Forward(Results):
    """Nothing runs until a value is read or `finish` is called. Then all of `wanted` is computed together."""

    def __init__(
        self, stretch: Stretch, model: Model, fed: Values, key: Any, device: Any, wanted: Sequence[Edge] = ()
    ) -> None:
        self.room = model.room  # the backward pass must pad as the model does, or dropout masks would differ
        super().__init__(dict(self.room.fitted(fed)), stretch.last.values(), device)
        self.stretch, self.model, self.key = stretch, model, key
        self.fed = {edge: value for edge, value in self._known.items() if edge in stretch.read}
        self.stamps: dict[str, object] = {}  # of the blobs that it reads and makes, as it leaves them
        self.wanted = stretch.with_stateful(wanted)
        self.state: Tree | None = None  # that it leaves

    def finish(self) -> Tree:
        if self.state is None:
            with on_device(self.device):
                self.take(*self._run(self.wanted))
        return self.state or {}

    def take(self, values: Values, state: Tree) -> None:
        self._known, self.state = values | self._known, state

    def value(self, edge: Edge) -> Any:
        if edge not in self._known:
            self.finish()
        return super().value(edge)

    def shape(self, edge: Edge) -> Shape:
        if edge not in self._known and (form := self.forms[edge]) == Form(form.shape):
            return form.shape
        return shape_of(self.value(edge))

    @cached_property
    def forms(self) -> Mapping[Edge, Form]:
        return program(self.model.net, request(self.fed, self.stretch.made)[0]).plan.forms

    def _compute(self, edges: Sequence[Edge]) -> Values:
        return self._run(edges)[0]

    def _run(self, edges: Sequence[Edge]) -> tuple[Any, Tree]:
        """A model that is given no key may run a large batch in chunks, so it gets one only if it must."""
        if not edges:
            return {}, {}
        if not self.stretch.draws:
            try:
                return self._call(edges, None)
            except DataError:  # any other fault is met again below
                pass
        result = self._call(edges, self.key)
        self.stretch.draws = True
        return result

    def _call(self, edges: Sequence[Edge], key: Any) -> tuple[Any, Tree]:
        if not self.stretch.stateful:
            return self.model.blobs(self.fed, edges, key), {}
        values, model = self.model.step(self.fed, edges, key)
        return values, model.state


class Backward(Results):
    """The gradients of `stretch`, which is all or part of what `forward` ran, at that pass's values."""

    def __init__(
        self, stretch: Stretch, forward: Forward, seeds: Seeds, wanted: Sequence[Edge], learns: bool = True
    ) -> None:
        super().__init__({}, stretch.diffs.values(), forward.device)
        self._stretch, self._forward, self._seeds = stretch, forward, seeds
        self._fed = {own: forward.value(edge) for own, edge in stretch.backward_inputs.items()}
        self.learned: Flat = {}
        if seeds and learns:
            # A forward pass that has not run yet comes free with this one.
            shares = forward.state is None and stretch is forward.stretch
            self.learned, self._known, result = self._run(wanted, stretch.learning, forward.wanted if shares else ())
            if shares:
                forward.take(dict(zip(forward.wanted, result.outputs, strict=True)), result.updates)

    def shape(self, edge: Edge) -> Shape:
        return self._forward.shape(self._stretch.backward_inputs.get(edge, edge))

    def _compute(self, edges: Sequence[Edge]) -> Values:
        found = self._run(edges, (), ())[1] if self._seeds else {}
        return found | {edge: constant(self.shape(edge)) for edge in edges if edge not in found}

    def _run(self, edges: Sequence[Edge], places: tuple[Place, ...], kept: Sequence[Edge]) -> tuple[Any, Any, Result]:
        model, seeded = self._forward.model, tuple(edge for edge, _ in self._seeds)
        asked, arrays = request(self._fed, dict.fromkeys([*kept, *seeded, *edges]))

        def run(room: Growth) -> tuple[Flat, Values, Result]:
            compiled = program(self._stretch.backward_net, asked._replace(room=room))
            function = _gradients(compiled, tuple(edges), places, seeded, len(kept))
            return function(model.params, model.state, arrays, self._forward.key, [seed for _, seed in self._seeds])

        learned, diffs, result = self._forward.room.enough(run, lambda ran: ran[2].faults)
        result.raise_faults()
        return learned, diffs, result


@functools.lru_cache(maxsize=64)
def _gradients(
    compiled: Program, edges: tuple[Edge, ...], places: tuple[Place, ...], seeded: tuple[Edge, ...], kept: int
) -> Callable[..., tuple[Flat, Values, Result]]:
    """The gradients of `places` and of `edges`, and the result of the pass with its first `kept` outputs."""
    forms = {edge: form for edge, form in compiled.plan.forms.items() if not form.octrees}

    def gradients(params: Tree, state: Tree, inputs: Any, key: Array, seeds: Any) -> tuple[Flat, Values, Result]:
        def objective(chosen: Flat, nudges: Values) -> tuple[Array, Result]:
            result = compiled.apply(merged(params, chosen), state, inputs, key, nudges)
            values = compiled.blobs(result)
            terms = (_weighted(values[edge], seed) for edge, seed in zip(seeded, seeds, strict=True) if edge in forms)
            return sum(terms, jnp.float32(0)), result

        chosen = {(owner, name): params[owner][name] for owner, name in places}
        zeros = {edge: jnp.zeros(forms[edge].shape, jnp.float32) for edge in edges if edge in forms}
        (learned, diffs), result = jax.grad(objective, (0, 1), has_aux=True)(chosen, zeros)
        for edge, value in compiled.blobs(result).items():
            if edge in diffs and isinstance(value, Padded):
                diffs[edge] = replace(value, data=diffs[edge])
        return learned, diffs, result._replace(outputs=result.outputs[:kept])

    return jax.jit(gradients)


def _weighted(value: Any, seed: Any) -> Array:
    """A seed need cover only the real entries of a padded value."""
    value, seed = (each.data if isinstance(each, Padded) else each for each in (value, seed))
    common = tuple(slice(min(sizes)) for sizes in zip(value.shape, seed.shape, strict=False))
    return (value[common] * seed[common]).sum()
