"""Runs a plan's steps in one loop, while JAX traces it."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jcaffe.compiler import extents, tables
from jcaffe.compiler.evaluate import evaluate
from jcaffe.compiler.microbatches import Stage, in_microbatches
from jcaffe.compiler.slots import Tree
from jcaffe.compiler.steps import Fusion, Prepared, Step
from jcaffe.compiler.values import Value
from jcaffe.errors import located
from jcaffe.graph import Edge
from jcaffe.kernels.epilogue import Epilogue
from jcaffe.kernels.target import Target
from jcaffe.layers import Call
from jcaffe.layers.call import Check, Lengths, Sizes, layer_key


@dataclass
class Interpreter:
    """Makes one forward pass through a net, and collects its blobs, state updates and checks."""

    target: Target
    key: Array | None
    keeps_state: bool
    perturbations: Mapping[Edge, Array]  # zeros added to blobs, whose gradients are then the blobs' own
    sizes: Sizes = field(default_factory=Sizes)
    values: dict[Edge, Value] = field(default_factory=dict)
    planes: Mapping[Edge, Array] = field(default_factory=dict)  # the real sizes of blobs that have been extended
    extended: Edge | None = None  # the input that has been
    lengths: Mapping[Edge, Lengths] = field(default_factory=dict)  # of the blobs that are padded to a bucket
    count: Array | None = None  # if given, microbatches go no further than so many samples
    named: frozenset[Edge] = frozenset()  # the blobs that get a `checkpoint_name`
    updates: Tree = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=OrderedDict)  # JAX would sort a plain dict, and hide the first

    def put(self, edge: Edge, value: Value) -> None:
        """Records a blob's value, with its perturbation and its checkpoint name if it has them."""
        if edge in self.perturbations:
            zeros = Value(self.perturbations[edge]).astype(value.array.dtype)
            value = replace(value, array=value.array + zeros.arranged(value.channels_last))
        value = extents.filled(value, self.lengths.get(edge, {}))
        if edge in self.named and not value.is_structured:
            value = replace(value, array=checkpoint_name(value.array, edge.name))
        self.values.setdefault(edge, value)  # a blob that is fed stands in for the computed one

    def run(self, steps: Sequence[Step], prepared: Sequence[Prepared], stages: Sequence[Stage] = ()) -> None:
        """Runs the steps. Those of each stage come first, a microbatch at a time."""
        left = dict(zip(steps, prepared, strict=True))
        for stage in stages:
            self._run_in_microbatches(stage, [left.pop(step) for step in stage.steps])
        self._run_steps(list(left), list(left.values()))

    def run_with_remat(self, segments: Sequence[Sequence[Step]], prepared: Sequence[Prepared]) -> None:
        """Runs consecutive segments of steps. The backward pass will compute each but the last again."""
        blobs = iter(prepared)
        for segment in segments:
            run: Any = partial(self._run_segment, segment, [next(blobs) for _ in segment])
            run = run if segment is segments[-1] else jax.checkpoint(run)
            bottoms = {edge: self.values[edge] for step in segment for edge in step.bottoms if edge in self.values}
            tops, self.updates, self.checks = run(bottoms)
            self.values = dict(zip((top for step in segment for top in step.tops), tops, strict=True)) | self.values

    def _run_segment(self, steps: Sequence[Step], prepared: Sequence[Prepared], bottoms: dict[Edge, Value]) -> Any:
        """Runs steps without changing this interpreter. Returns their tops, and all the updates and checks so far."""
        updates = {owner: dict(blobs) for owner, blobs in self.updates.items()}
        inner = replace(self, values=dict(bottoms), updates=updates, checks=OrderedDict(self.checks))
        inner._run_steps(steps, prepared)
        return [inner.values[top] for step in steps for top in step.tops], inner.updates, inner.checks

    def _run_in_microbatches(self, stage: Stage, prepared: Sequence[Prepared]) -> None:
        def of_microbatch(values: list[Value]) -> list[Value]:
            inner = replace(self, values=dict(zip(stage.feeds, values, strict=True)))
            inner._run_steps(stage.steps, prepared)
            return [inner.values[edge] for edge in stage.fetches]

        results = in_microbatches(of_microbatch, [self.values[edge] for edge in stage.feeds], stage.size, self.count)
        self.values |= zip(stage.fetches, results, strict=True)

    def _run_steps(self, steps: Sequence[Step], prepared: Sequence[Prepared]) -> None:
        for step, blobs in zip(steps, prepared, strict=True):
            node, values = step.node, [self.values[edge] for edge in step.bottoms]
            values[: len(step.every)] = map(Value.sampled, values, step.every)
            bottoms = [
                value if propagates else value.map(lax.stop_gradient)
                for value, propagates in zip(values, node.propagate_down, strict=False)
            ]
            if self.planes:
                bottoms = self._within_planes(step, bottoms)
            newer = {
                name: self.updates[slot.owner][slot.name]
                for name, slot in node.slots.items()
                if slot.name in self.updates.get(slot.owner, ())
            }
            key = partial(layer_key, self.key, node.place)
            call = Call({**blobs, **newer}, self.target, make_key=key, keeps_state=self.keeps_state, sizes=self.sizes)
            call.epilogue = _epilogue(step.fusion, values[-1:], blobs)
            with located(node), step.named_scope():
                if bottoms and node.bottoms[0] in self.lengths:
                    tops = self._evaluate_padded(step, call, bottoms)
                else:
                    tops = evaluate(step.layer, call, bottoms, len(step.tops), step.masks)
            for edge, value in zip(step.tops, tops, strict=True):
                self.put(edge, value)
            for name, array in call.updates.items():
                slot = node.slots[name]
                self.updates.setdefault(slot.owner, {})[slot.name] = lax.stop_gradient(array)
            self.checks |= {f"{node}: {message}": check for message, check in call.checks.items()}

    def _evaluate_padded(self, step: Step, call: Call, bottoms: list[Value]) -> list[Value]:
        """Runs a step whose first bottom is padded to a bucket."""
        call.lengths, shapes = self.lengths[step.node.bottoms[0]], [bottom.spec.shape for bottom in bottoms]
        if beyond := tables.beyond(step.layer, *shapes):
            pairs = zip(step.node.bottoms, bottoms, strict=True)
            bottoms = [extents.filled(x, self.lengths.get(edge, {}), beyond) for edge, x in pairs]
        tops = evaluate(step.layer, call, bottoms, len(step.tops))
        if type(step.layer) in tables.RESHAPES:
            return [extents.reshaped(tops[0], shapes[0], call.lengths, self.lengths.get(step.tops[0], {}))]
        return tops

    def _within_planes(self, step: Step, bottoms: list[Value]) -> list[Value]:
        """Fills the padding around each image with what the layer reads beyond an edge. The input's holds zeros."""
        reach = tables.reach(step.layer, *(bottom.spec.shape for bottom in bottoms))
        if reach is None:
            return bottoms
        return [
            x
            if edge is self.extended and reach.beyond == 0
            else x.within(self.planes[edge], reach.beyond, reach.margins)
            for edge, x in zip(step.node.bottoms, bottoms, strict=True)
        ]


def _epilogue(fusion: Fusion, last_bottom: Sequence[Value], prepared: Prepared) -> Epilogue:
    """Gives a fusion its arrays. It reads at most one blob, which is the step's last bottom."""
    residual, into = (edge and last_bottom[0].arranged(channels_last=True) for edge in (fusion.residual, fusion.into))
    slope = None if fusion.slope is None else prepared["slope"]
    return Epilogue(None, residual, slope, into, fusion.bounds, fusion.columns)
