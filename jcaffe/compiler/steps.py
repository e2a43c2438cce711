"""Defines a step of a plan: one layer, with whatever has been folded or fused into it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jcaffe.compiler import tables
from jcaffe.compiler.slots import Tree, find, view
from jcaffe.errors import located
from jcaffe.graph import Edge, Node, Shape, Slot
from jcaffe.kernels.epilogue import UNBOUNDED
from jcaffe.layers import Layer

Prepared = Mapping[str, Any]
"""A step's blobs after its work on the weights alone. The layer finds them in `call.blobs`."""


@dataclass(frozen=True)
class Fusion:
    """The nodes after a step that its kernel computes too, as an `Epilogue`."""

    nodes: tuple[Node, ...] = ()
    residual: Edge | None = None
    slope: float | Slot | None = None
    bounds: tuple[float, float] = UNBOUNDED
    columns: tuple[int, int] | None = None  # its start and the total, if it writes its part of a concatenation
    into: Edge | None = None  # the top of the step that wrote the part before


@dataclass(frozen=True)
class Step:
    """A node with its kernel selected, the affine nodes that are folded into its weights, and those that it fuses."""

    node: Node
    layer: Layer
    draws: bool = False  # it draws random numbers
    checks: bool = False  # it checks its data
    updates: bool = False  # it changes its state
    dtype: Any = jnp.float32  # to which `prepare` first converts its blobs
    folded: tuple[Node, ...] = ()
    fusion: Fusion = Fusion()
    every: tuple[Shape, ...] = ()  # for each bottom, the strides down and across, if it reads only some pixels
    masks: bool = True  # false if its kernel leaves zeros in the padding, and ignores the gradient there
    rounds_weights: bool = False  # `prepare` gives its blobs in bfloat16

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Lists all the nodes that it computes, in order."""
        return (self.node, *self.folded, *self.fusion.nodes)

    @property
    def bottoms(self) -> list[Edge]:
        """Lists the bottoms of its node, and then any blob that its fusion reads."""
        return [*self.node.bottoms, *filter(None, (self.fusion.residual, self.fusion.into))]

    @property
    def tops(self) -> list[Edge]:
        return self.nodes[-1].tops

    @property
    def prepares(self) -> bool:
        """Tells whether `prepare` has anything to compute."""
        return (
            bool(self.folded or self.fusion.nodes or self.rounds_weights)
            or type(self.layer).prepare is not Layer.prepare
        )

    def gather(self, params: Tree, state: Tree) -> list[dict[str, Array]]:
        """Looks up the blobs of each of its nodes."""
        return [{name: find(slot, params, state) for name, slot in node.slots.items()} for node in self.nodes]

    def prepare(self, gathered: list[dict[str, Array]]) -> Prepared:
        """Folds and packs the blobs that `gather` returned."""
        with self.named_scope():
            return self._prepare(gathered)

    def named_scope(self) -> AbstractContextManager[Any]:
        """Returns a context in which operations get the name of its layer, for profiles."""
        return jax.named_scope(self.node.name or self.node.type)

    def _prepare(self, gathered: list[dict[str, Array]]) -> Prepared:
        own, *others = (self._as_declared(node, blobs) for node, blobs in zip(self.nodes, gathered, strict=True))
        for node, blobs in zip(self.folded, others, strict=False):
            affine = tables.AFFINE[type(node.layer)].apply(node.layer, blobs)
            own = tables.FOLDS[type(self.layer)].apply(self.layer, own, affine)
        own = self.layer.prepare(own)
        if self.rounds_weights:
            own = jax.tree.map(lambda x: x.astype(jnp.bfloat16), own)
        if (slope := self.fusion.slope) is None:
            return own
        slopes = next(filter(None, others[len(self.folded) :]))["weight"] if isinstance(slope, Slot) else slope
        return {**own, "slope": jnp.full(self.node.tops[0].shape[1], slopes, jnp.float32)}

    def _as_declared(self, node: Node, blobs: Mapping[str, Array]) -> Mapping[str, Array]:
        with located(node):
            return {name: view(slot, blobs[name], self.dtype) for name, slot in node.slots.items()}
