"""The one loop that runs a plan's steps."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from jcaffe.compiler.evaluate import evaluate
from jcaffe.compiler.plan import Step, Tree
from jcaffe.compiler.values import Value
from jcaffe.errors import located
from jcaffe.graph import Edge
from jcaffe.kernels.target import Target
from jcaffe.layers import Call
from jcaffe.layers.call import Fault, Sizes, layer_key

Prepared = Mapping[str, Any]


@dataclass
class Pass:
    """One pass through a net, and all that it leaves behind."""

    target: Target
    key: Array | None
    keeps_state: bool
    nudges: Mapping[Edge, Array]  # zeros added to blobs, whose gradients are then the blobs' own
    sizes: Sizes = field(default_factory=Sizes)
    values: dict[Edge, Value] = field(default_factory=dict)
    planes: Mapping[Edge, Array] = field(default_factory=dict)  # the real sizes of blobs that have been extended
    updates: Tree = field(default_factory=dict)
    faults: dict[str, Fault] = field(default_factory=OrderedDict)  # JAX would sort a plain dict, and hide the first

    def put(self, edge: Edge, value: Value) -> None:
        if edge in self.nudges:
            value = replace(value, array=value.array + Value(self.nudges[edge]).arranged(value.channels_last))
        self.values.setdefault(edge, value)  # a blob that is fed stands in for the computed one

    def run(self, steps: Sequence[Step], prepared: Sequence[Prepared]) -> None:
        for step, blobs in zip(steps, prepared, strict=True):
            node = step.node
            bottoms = [
                self.values[edge] if propagates else self.values[edge].map(lax.stop_gradient)
                for edge, propagates in zip(node.bottoms, node.propagate_down, strict=True)
            ]
            if step.every:
                bottoms = list(map(Value.sampled, bottoms, step.every))
            if self.planes:
                bottoms = self._within_planes(step, bottoms)
            newer = {
                name: self.updates[slot.owner][slot.name]
                for name, slot in node.slots.items()
                if slot.name in self.updates.get(slot.owner, ())
            }
            key = partial(layer_key, self.key, node.place)
            call = Call({**blobs, **newer}, self.target, make_key=key, keeps_state=self.keeps_state, sizes=self.sizes)
            with located(node), jax.named_scope(node.name or node.type):
                tops = evaluate(step.layer, call, bottoms, len(step.tops))
            for edge, value in zip(step.tops, tops, strict=True):
                self.put(edge, value)
            for name, array in call.updates.items():
                slot = node.slots[name]
                self.updates.setdefault(slot.owner, {})[slot.name] = lax.stop_gradient(array)
            self.faults |= {f"{node}: {message}": fault for message, fault in call.faults.items()}

    def _within_planes(self, step: Step, bottoms: list[Value]) -> list[Value]:
        """With what the layer reads beyond an edge in their extensions. That of the input holds zeros already."""
        reach = step.layer.reach(*(bottom.form.shape for bottom in bottoms))
        if reach is None or (reach.window and reach.window.is_identity):
            return bottoms
        return [
            x if edge is next(iter(self.values)) and reach.beyond == 0 else x.within(self.planes[edge], reach.beyond)
            for edge, x in zip(step.node.bottoms, bottoms, strict=True)
        ]
