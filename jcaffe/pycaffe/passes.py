"""One pass through some layers, forward or backward, which keeps what it needs to compute any blob later."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler.model import Model
from jcaffe.compiler.plan import Tree, trace_back
from jcaffe.compiler.program import Program, Result, program, request
from jcaffe.compiler.values import Form
from jcaffe.errors import DataError
from jcaffe.graph import Edge, Graph, Node, Role, Shape
from jcaffe.graph.ir import AUTOMATIC
from jcaffe.layers.data import HDF5Output
from jcaffe.octree.growth import Growth
from jcaffe.padded import Padded
from jcaffe.pycaffe.blob import constant, shape_of
from jcaffe.training.step import Flat, Place, flatten, merged

Values = dict[Edge, Any]
Seeds = Sequence[tuple[Edge, Any]]
"""The gradients that enter a backward pass. A scalar stands for a blob full of it."""

_SINGLE_READS = 2  # each compiles a program, so a script that reads more blobs than this is given all at once


@dataclass(eq=False)
class Stretch:
    """Layers that run as one program."""

    graph: Graph
    nodes: tuple[Node, ...]
    draws: bool = False  # whether it has been found to need a random key

    @cached_property
    def made(self) -> tuple[Edge, ...]:
        return tuple(top for node in self.nodes for top in node.tops)

    @cached_property
    def fed(self) -> tuple[Edge, ...]:
        made = set(self.made)
        return tuple(dict.fromkeys(edge for node in self.nodes for edge in node.bottoms if edge not in made))

    @cached_property
    def last(self) -> dict[str, Edge]:
        """What a forward pass leaves under each name."""
        return {edge.name: edge for edge in self.made if edge.name != AUTOMATIC}

    @cached_property
    def first(self) -> dict[str, Edge]:
        """The value whose gradient a backward pass leaves under each name."""
        return {edge.name: edge for edge in reversed((*self.fed, *self.made)) if edge.name != AUTOMATIC}

    @cached_property
    def read(self) -> frozenset[Edge]:
        return frozenset(edge for node in self.nodes for edge in node.bottoms)

    @cached_property
    def writes_files(self) -> bool:
        return any(isinstance(node.layer, HDF5Output) for node in self.nodes)

    @cached_property
    def stateful(self) -> list[Node]:
        """The layers that change their own blobs as they run."""
        keeping = (node for node in self.nodes if any(slot.role is not Role.LEARNED for slot in node.slots.values()))
        return [node for node in keeping if not node.layer.is_affine(*(edge.shape for edge in node.bottoms))]

    @cached_property
    def learning(self) -> tuple[Place, ...]:
        """The blobs that Caffe gives a diff: not those with `lr_mult: 0`, unless the net has `force_backward`."""
        graph, used = self.graph, {(slot.owner, slot.name) for node in self.nodes for slot in node.stored}
        rates = flatten(graph.multipliers)
        return tuple(place for place in rates if place in used and (graph.force_backward or rates[place].lr_mult))

    def with_stateful(self, wanted: Sequence[Edge]) -> list[Edge]:
        """Caffe runs every layer, so those with a state must run even if nothing that is wanted needs them."""
        running = set(trace_back(self.graph, wanted, self.fed)[0]) if self.stateful else set()
        return [*wanted, *(node.tops[0] for node in self.stateful if node not in running)]


class Results:
    """Arrays by edge, of which those that are missing are computed on demand."""

    def __init__(self, known: Values, every: Iterable[Edge]) -> None:
        self._known, self._every, self._misses = known, every, 0

    def value(self, edge: Edge) -> Any:
        if edge not in self._known:
            self._misses += 1
            edges = [edge] if self._misses <= _SINGLE_READS else list(dict.fromkeys([*self._every, edge]))
            self._known = self._compute(edges) | self._known
        return self._known[edge]

    def _compute(self, edges: Sequence[Edge]) -> Values:
        raise NotImplementedError


class Forward(Results):
    """Nothing runs until a value is read or `finish` is called. Then all of `wanted` is computed together."""

    def __init__(self, stretch: Stretch, model: Model, fed: Values, key: Any, wanted: Sequence[Edge] = ()) -> None:
        self.room = model.room  # the backward pass must pad as the model does, or dropout masks would differ
        self.stretch, self.model, self.fed, self.key = stretch, model, self.room.fitted(fed), key
        super().__init__(dict(self.fed), stretch.last.values())
        self.wanted = stretch.with_stateful(wanted)
        self.state: Tree | None = None  # that it leaves

    def finish(self) -> Tree:
        if self.state is None:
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

    def __init__(self, stretch: Stretch, forward: Forward, seeds: Seeds, wanted: Sequence[Edge]) -> None:
        super().__init__({}, stretch.first.values())
        self._forward, self._seeds = forward, seeds
        self._fed = {edge: forward.value(edge) for edge in stretch.fed}
        self.learned: Flat = {}
        if seeds:
            # A forward pass that has not run yet comes free with this one.
            shares = forward.state is None and stretch is forward.stretch
            self.learned, self._known, result = self._run(wanted, stretch.learning, forward.wanted if shares else ())
            if shares:
                forward.take(dict(zip(forward.wanted, result.outputs, strict=True)), result.updates)

    def shape(self, edge: Edge) -> Shape:
        return self._forward.shape(edge)

    def _compute(self, edges: Sequence[Edge]) -> Values:
        found = self._run(edges, (), ())[1] if self._seeds else {}
        return found | {edge: constant(self.shape(edge)) for edge in edges if edge not in found}

    def _run(self, edges: Sequence[Edge], places: tuple[Place, ...], kept: Sequence[Edge]) -> tuple[Any, Any, Result]:
        model, seeded = self._forward.model, tuple(edge for edge, _ in self._seeds)
        asked, arrays = request(self._fed, dict.fromkeys([*kept, *seeded, *edges]))

        def run(room: Growth) -> tuple[Flat, Values, Result]:
            function = _gradients(
                program(model.net, asked._replace(room=room)), tuple(edges), places, seeded, len(kept)
            )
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
