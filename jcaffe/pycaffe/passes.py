"""One pass through some layers, forward or backward, which keeps what it needs to compute any blob later."""

import functools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import Tree
from jcaffe.graph import Edge, Shape
from jcaffe.layers.call import Capacity
from jcaffe.padded import Padded
from jcaffe.pycaffe.runtime import on_device
from jcaffe.pycaffe.storage import Deferred, constant, shape_of
from jcaffe.pycaffe.stretch import Stretch
from jcaffe.runtime import Flat, Model, Net, ParameterPath, Result, changed, flatten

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
        super().__init__(model.capacity.pad(fed), stretch.last.values(), device)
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
        shape = None if edge in self._known else self.plan.shape(edge)
        return shape_of(self.value(edge)) if shape is None else shape

    @cached_property
    def plan(self) -> Any:
        """Gives the plan for all that the pass makes. Raises `DataError` if the layers cannot take the inputs."""
        return self.model.net.plan(self.fed, outputs=self.stretch.made)

    def _compute(self, edges: Sequence[Edge]) -> Values:
        return self._run(edges)[0]

    def _run(self, edges: Sequence[Edge]) -> tuple[Any, Tree]:
        """Returns the values of these edges, and the state that computing them leaves."""
        if not edges:
            return {}, {}
        if not self.stretch.stateful:
            return self.model.blobs(self.fed, edges, self.key), {}
        values, model = self.model.step(self.fed, edges, self.key)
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
                forward.take(dict(result.blobs), result.state)

    def shape(self, edge: Edge) -> Shape:
        return self._forward.shape(self._stretch.backward_inputs.get(edge, edge))

    def _compute(self, edges: Sequence[Edge]) -> Values:
        found = self._run(edges, (), ())[1] if self._seeds else {}
        return found | {edge: constant(self.shape(edge)) for edge in edges if edge not in found}

    def _run(self, edges: Sequence[Edge], paths: tuple[ParameterPath, ...], kept: Sequence[Edge]) -> Any:
        """Returns the gradients of `paths` and of `edges`, and the pass's result with the `kept` blobs."""
        model, net, seeds = self._forward.model, self._stretch.backward_net, [seed for _, seed in self._seeds]
        wanted = _Wanted(tuple(self._fed), tuple(edges), paths, tuple(edge for edge, _ in self._seeds), tuple(kept))

        def run(capacity: Capacity) -> tuple[Flat, Values, Result]:
            plan = net.plan(self._fed, outputs=wanted.outputs, capacity=capacity)
            function = plan.derived(wanted, lambda: jax.jit(functools.partial(_gradients, net, capacity, wanted)))
            return function(model.params, model.state, list(self._fed.values()), self._forward.key, seeds)

        learned, diffs, result = model.capacity.run(run, lambda ran: ran[2].checks)
        result.raise_failed_checks()
        return learned, diffs, result


class _Wanted(NamedTuple):
    """Says what a backward pass takes and gives."""

    fed: tuple[Edge, ...]
    edges: tuple[Edge, ...]  # whose gradients it gives
    paths: tuple[ParameterPath, ...]  # likewise
    seeded: tuple[Edge, ...]  # at which gradients enter
    kept: tuple[Edge, ...]  # whose values it gives

    @property
    def outputs(self) -> list[Edge]:
        return list(dict.fromkeys([*self.kept, *self.seeded, *self.edges]))


def _gradients(
    net: Net, capacity: Capacity, wanted: _Wanted, params: Tree, state: Tree, fed: Any, key: Array, seeds: Any
) -> Any:
    """Runs the net forward and backward. The result's state holds only the arrays that have changed."""
    inputs = dict(zip(wanted.fed, fed, strict=True))
    specs = net.plan(inputs, outputs=wanted.outputs, capacity=capacity).program.plan.specs
    entering = [(edge, seed) for edge, seed in zip(wanted.seeded, seeds, strict=True) if not specs[edge].structure]
    result, backward = net.vjp(
        params,
        state,
        inputs,
        key=key,
        outputs=wanted.outputs,
        capacity=capacity,
        tops=[edge for edge, _ in entering],
        blobs=[edge for edge in wanted.edges if not specs[edge].structure],
        parameters=wanted.paths,
    )
    learned, diffs = backward(*(_broadcast(seed, specs[edge].shape) for edge, seed in entering))
    blobs: Any = {edge: result.blobs[edge] for edge in wanted.kept}
    return flatten(learned), diffs, result._replace(blobs=blobs, state=changed(state, result.state))


def _broadcast(seed: Any, shape: Shape) -> Any:
    """Gives a seed that is a scalar the shape of its blob."""
    return seed if isinstance(seed, Padded) or seed.ndim else jnp.broadcast_to(seed, shape)
