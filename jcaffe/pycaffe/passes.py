"""Runs one forward or backward pass over a segment, and keeps what is needed to compute any of its blobs later."""

import functools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import Extents, Tree
from jcaffe.graph import Edge, Shape
from jcaffe.layers.call import Capacity
from jcaffe.padded import Padded
from jcaffe.pycaffe.runtime import on_device
from jcaffe.pycaffe.segment import Segment
from jcaffe.pycaffe.storage import Deferred, constant, shape_of
from jcaffe.runtime import Bucketed, Flat, Model, Net, ParameterPath, Result, bucket_for, changed, flatten

Values = dict[Edge, Any]
Seeds = Sequence[tuple[Edge, Any]]
"""The gradients that enter a backward pass. A scalar stands for a blob full of it."""

_SINGLE_READS = 2  # each compiles a program, so a script that reads more blobs than this is given all at once


class Results:
    """A pass's arrays by edge. Those that are missing are computed on demand."""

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
    """A lazy forward pass.

    Nothing runs until a value is read or `finish` is called; then all `fetches` run together.
    """

    def __init__(
        self, segment: Segment, model: Model, feeds: Values, key: Any, device: Any, fetches: Sequence[Edge] = ()
    ) -> None:
        super().__init__(model.capacity.pad(feeds), segment.last.values(), device)
        self.segment, self.model, self.key = segment, model, key
        self.feeds = {edge: value for edge, value in self._known.items() if edge in segment.read}
        self.stamps: dict[str, object] = {}  # the version of each blob that it reads or writes, after the pass
        self.fetches = segment.with_stateful(fetches)
        self.state: Tree | None = None  # the state that it leaves, once it has run

    def finish(self) -> Tree:
        """Runs the pass if it has not run yet, and returns the state that it leaves."""
        if self.state is None:
            with on_device(self.device):
                self.take(*self._run(self.fetches))
        return self.state or {}

    def take(self, values: Values, state: Tree) -> None:
        """Records the values and the state that a run has computed."""
        self._known, self.state = values | self._known, state

    def value(self, edge: Edge) -> Any:
        if edge not in self._known:
            self.finish()
        return super().value(edge)

    def shape(self, edge: Edge) -> Shape:
        shape = None if edge in self._known else self.planned_shape(edge)
        return shape_of(self.value(edge)) if shape is None else shape

    @cached_property
    def planned_shape(self) -> Callable[[Edge], Shape | None]:
        """Gives a function for a blob's shape, which is None if that depends on the data.

        Raises `DataError` if the layers cannot take the inputs.
        """
        if bucket := bucket_for(self.model.net, self.feeds, self.segment.made):
            return bucket.real.get
        return self.model.net.plan(self.feeds, outputs=self.segment.made).shape

    def _compute(self, edges: Sequence[Edge]) -> Values:
        return self._run(edges)[0]

    def _run(self, edges: Sequence[Edge]) -> tuple[Any, Tree]:
        """Returns the values of these edges, and the state that computing them leaves."""
        if not edges:
            return {}, {}
        if not self.segment.stateful:
            return self.model.blobs(self.feeds, edges, self.key), {}
        values, model = self.model.step(self.feeds, edges, self.key)
        return values, model.state


class Backward(Results):
    """A backward pass over `segment`, which is all or part of what `forward` ran, at that pass's values.

    `learned` holds the weights' gradients, unless `learns` is false.
    """

    def __init__(
        self, segment: Segment, forward: Forward, seeds: Seeds, fetches: Sequence[Edge], learns: bool = True
    ) -> None:
        super().__init__({}, segment.diffs.values(), forward.device)
        self._segment, self._forward, self._seeds = segment, forward, seeds
        self._feeds = {own: forward.value(edge) for own, edge in segment.backward_inputs.items()}
        self.learned: Flat = {}
        if seeds and learns:
            # A forward pass that has not run yet comes free with this one.
            shares = forward.state is None and segment is forward.segment
            self.learned, self._known, result = self._run(fetches, segment.learning, forward.fetches if shares else ())
            if shares:
                forward.take(dict(result.blobs), result.state)

    def shape(self, edge: Edge) -> Shape:
        return self._forward.shape(self._segment.backward_inputs.get(edge, edge))

    def _compute(self, edges: Sequence[Edge]) -> Values:
        found = self._run(edges, (), ())[1] if self._seeds else {}
        return found | {edge: constant(self.shape(edge)) for edge in edges if edge not in found}

    def _run(self, edges: Sequence[Edge], paths: tuple[ParameterPath, ...], kept: Sequence[Edge]) -> Any:
        """Returns the gradients of `paths` and of `edges`, and the pass's result with the `kept` blobs."""
        model, net, seeds = self._forward.model, self._segment.backward_net, [seed for _, seed in self._seeds]
        signature = _Signature(
            tuple(self._feeds), tuple(edges), paths, tuple(edge for edge, _ in self._seeds), tuple(kept)
        )
        feeds, extents = list(self._feeds.values()), None
        if bucket := bucket_for(net, self._feeds, signature.outputs):
            feeds, extents = bucket.padded_feeds(feeds), bucket.extents
            seeds = [bucket.pad(edge, seed) if seed.ndim else seed for edge, seed in self._seeds]

        def run(capacity: Capacity) -> tuple[Flat, Values, Result]:
            plan = net.plan(signature.inputs(feeds, extents), outputs=signature.outputs, capacity=capacity)
            function = plan.derived(signature, lambda: jax.jit(functools.partial(_gradients, net, capacity, signature)))
            return function(model.params, model.state, feeds, extents, self._forward.key, seeds)

        learned, diffs, result = model.capacity.retry(run, lambda ran: ran[2].checks)
        result.raise_failed_checks()
        if bucket:
            diffs, blobs = (
                {e: bucket.crop(e, x) for e, x in each.items()} for each in (diffs, dict[Any, Any](result.blobs))
            )
            result = result._replace(blobs=blobs)
        return learned, diffs, result


class _Signature(NamedTuple):
    """The inputs and outputs of a backward program, and the key under which it is cached."""

    feeds: tuple[Edge, ...]
    edges: tuple[Edge, ...]  # whose gradients it gives
    paths: tuple[ParameterPath, ...]  # the weights whose gradients it gives
    seeded: tuple[Edge, ...]  # at which gradients enter
    kept: tuple[Edge, ...]  # whose values it gives

    @property
    def outputs(self) -> list[Edge]:
        return list(dict.fromkeys([*self.kept, *self.seeded, *self.edges]))

    def inputs(self, feeds: Sequence[Any], extents: Extents | None) -> Any:
        """Returns a call's inputs from the values of `feeds`. With `extents`, they have been padded to a bucket."""
        inputs = dict(zip(self.feeds, feeds, strict=True))
        return Bucketed(inputs, extents) if extents else inputs


def _gradients(
    net: Net,
    capacity: Capacity,
    signature: _Signature,
    params: Tree,
    state: Tree,
    feeds: Any,
    extents: Extents | None,
    key: Array,
    seeds: Any,
) -> Any:
    """Runs the net forward and backward. The result's state holds only the arrays that have changed."""
    inputs = signature.inputs(feeds, extents)
    specs = net.plan(inputs, outputs=signature.outputs, capacity=capacity).program.plan.specs
    entering = [(edge, seed) for edge, seed in zip(signature.seeded, seeds, strict=True) if not specs[edge].structure]
    result, backward = net.vjp(
        params,
        state,
        inputs,
        key=key,
        outputs=signature.outputs,
        capacity=capacity,
        tops=[edge for edge, _ in entering],
        blobs=[edge for edge in signature.edges if not specs[edge].structure],
        parameters=signature.paths,
    )
    learned, diffs = backward(*(_broadcast(seed, specs[edge].shape) for edge, seed in entering))
    blobs: Any = {edge: result.blobs[edge] for edge in signature.kept}
    return flatten(learned), diffs, result._replace(blobs=blobs, state=changed(state, result.state))


def _broadcast(seed: Any, shape: Shape) -> Any:
    """Gives a seed that is a scalar the shape of its blob."""
    return seed if isinstance(seed, Padded) or seed.ndim else jnp.broadcast_to(seed, shape)
