"""Times each layer on its own, and the whole net as it is compiled."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import Step, Tree, Value
from jcaffe.graph import Edge, Role
from jcaffe.runtime import Flat, Inputs, Net, Result, flatten, merged
from jcaffe.training.devices import Device, Replicas
from jcaffe.training.feeds import layer_data
from jcaffe.training.transfer import Transfer

_ROUNDS = 4  # the fewest in which reading is timed


class Times(NamedTuple):
    """The time of a layer's forward and backward pass, in milliseconds."""

    forward: float
    backward: float


def milliseconds(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> float:
    """Returns the mean time of `repeats` calls of a function, waiting for each result."""
    began = time.perf_counter()
    for _ in range(repeats):
        jax.block_until_ready(function(*arguments))
    return (time.perf_counter() - began) * 1000 / repeats


def reading_milliseconds(net: Net, device: Device, repeats: int) -> float:
    """Returns the mean time in which the data layers deliver a batch to the device, when nothing else runs.

    Threads read ahead and finish in bursts. So it first takes as many batches as they can hold, and then times at least
    `repeats` in whole rounds of that many.
    """
    transfer = Transfer(Replicas([device]))
    with closing(layer_data(net)(seed=0, start=0, replicas=1, share=[0], as_bytes=transfer.takes_bytes)) as batches:

        def deliver() -> Inputs:
            return transfer(batches.shards())

        milliseconds(deliver, repeats=batches.lookahead)
        return milliseconds(deliver, repeats=math.ceil(max(repeats / batches.lookahead, _ROUNDS)) * batches.lookahead)


class Timer:
    """Runs a net's passes on one batch, for timing.

    It computes the gradients that training needs: of the blobs that learn, and of the values that lead to them.
    """

    def __init__(self, net: Net, params: Tree, state: Tree, inputs: Inputs, key: Array) -> None:
        self._net, self._params, self._state, self._key = net, params, state, key
        self._inputs, self._program = inputs, net.plan(inputs, with_loss=True).program
        multipliers = flatten(net.graph.multipliers)
        self._learning = {path: x for path, x in flatten(params).items() if multipliers[path].lr_mult}
        self._gradients = jax.jit(jax.grad(self._objective))

    def forward(self) -> Result:
        """Runs the whole net forward."""
        return self._net.run(self._params, self._state, self._inputs, key=self._key, with_loss=True)

    def forward_backward(self) -> Flat:
        """Runs the whole net forward and backward, and returns the gradients of the blobs that learn."""
        return self._gradients(self._learning, self._params, self._state, self._inputs, self._key)

    def layers(self, repeats: int) -> Iterator[tuple[tuple[Edge, ...], Times]]:
        """Yields each layer's tops and its mean times over `repeats` calls.

        Each layer runs as a program of its own, in the layout that it has in the net. Equal layers share a program.
        """
        values = {edge: Value.of(blob) for edge, blob in zip(self._program.feeds, self._inputs.values(), strict=True)}
        active: set[Edge] = set(values) if self._net.graph.force_backward else set()
        compiled: dict[Any, Callable[..., Any]] = {}
        backward = jax.jit(lambda pullback, diffs: pullback(diffs))
        for step in self._program.unoptimized.steps:
            node, (blobs,) = step.node, step.gather(self._params, self._state)
            learning = {
                name: blobs[name]
                for name, slot in node.slots.items()
                if slot.role is Role.LEARNED and (slot.owner, slot.name) in self._learning
            }
            bottoms = [values[edge] for edge in node.bottoms]
            indices = (
                index for index, edge in enumerate(node.bottoms) if edge in active and not values[edge].is_structured
            )
            active_bottoms = {index: bottoms[index].array for index in indices}
            sizes = tuple(slot.shape for slot in node.slots.values())
            kind = step.layer, len(step.tops), node.propagate_down, len(set(node.bottoms)), sizes
            forward = compiled.setdefault(kind, jax.jit(self._layer_vjp(step)))
            arguments = learning, active_bottoms, blobs, bottoms, self._key
            diffs, pullback, tops = forward(*arguments)
            values |= dict(zip(step.tops, tops, strict=True))
            times = Times(milliseconds(forward, *arguments, repeats=repeats), 0.0)
            if learning or active_bottoms:
                active.update(step.tops)
                jax.block_until_ready(backward(pullback, diffs))
                times = times._replace(backward=milliseconds(backward, pullback, diffs, repeats=repeats))
            yield tuple(node.tops), times

    def _layer_vjp(self, step: Step) -> Callable[..., Any]:
        def forward(
            learning: Any, active_bottoms: Any, blobs: Mapping[str, Array], bottoms: list[Value], key: Array
        ) -> Any:
            def tops_of(
                learning: Mapping[str, Array], active_bottoms: Mapping[int, Array]
            ) -> tuple[list[Array], list[Value]]:
                values = [replace(x, array=active_bottoms.get(index, x.array)) for index, x in enumerate(bottoms)]
                tops = self._program.run_step(step, {**blobs, **learning}, values, key)
                return [top.array for top in tops if not top.is_structured], tops

            return jax.vjp(tops_of, learning, active_bottoms, has_aux=True)

        return forward

    def _objective(self, learning: Flat, params: Tree, state: Tree, inputs: Inputs, key: Array) -> Array:
        """Returns the loss. For a net with no loss it adds the outputs' squares, so that each output has a gradient."""
        result = self._net.run(merged(params, learning), state, inputs, key=key, with_loss=True)
        if self._net.graph.losses:
            return result.loss
        outputs = result.arrays.values()
        return sum((jnp.square(Value.of(blob).array).sum() for blob in outputs), result.loss)
