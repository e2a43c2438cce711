"""Defines the layers that select nodes by a label or a key, and need no octree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jcaffe.formats.schema import LayerParameter
from jcaffe.layers.base import MANY, Tops
from jcaffe.layers.call import Call
from jcaffe.layers.checks import top_for_each_bottom
from jcaffe.layers.functions import refuse_nan
from jcaffe.layers.registry import layer
from jcaffe.ocnn.kernels.rows import chosen_rows, moved
from jcaffe.ocnn.layers.base import NodeLayer, Nodes, mask_label
from jcaffe.octree.neighbours import take


def at_least_one(is_chosen: Array) -> Array:
    """Returns the mask, with its first entry set if none is. O-CNN never leaves a blob or a level without a node."""
    return is_chosen | ((jnp.arange(len(is_chosen)) == 0) & ~is_chosen.any())


def has_label(call: Call, labels: Nodes, label: int) -> Array:
    """Returns a mask of the nodes that have the label, and records a check that no label is NaN."""
    refuse_nan(call, "its labels", labels.rows[None])
    return (jnp.trunc(labels.rows[:, 0]) == label) & labels.real


@dataclass(frozen=True)
class Masking(NodeLayer):
    """A layer whose last bottom holds a label for each node of the other bottoms."""

    label: int

    bottom_count = range(2, MANY)
    top_count = range(1, MANY)

    @classmethod
    def parse(cls, spec: LayerParameter) -> Self:
        top_for_each_bottom(spec, "the labels")
        return cls(mask_label(spec))

    def forward(self, call: Call, *bottoms: Any) -> Tops:
        labels = Nodes.of_values(bottoms[-1])
        sources = [
            Nodes.of(x).fitted(
                call, len(labels.rows), labels.count, f"the height of bottom {index} is not its labels'."
            )
            for index, x in enumerate(bottoms[:-1])
        ]
        matches = has_label(call, labels, self.label)
        return [top.blob() for top in self.masked(call, sources, matches, labels.count)]

    def masked(self, call: Call, sources: Sequence[Array], matches: Array, count: Array | None) -> list[Nodes]:
        """Returns a top for each of the (rows, channels) `sources`. `matches` marks the nodes that have the label."""
        raise NotImplementedError


@layer("OctreeMask")
class OctreeMask(Masking):
    """Keeps only the nodes whose label, in the last bottom, equals `mask`.
    If no node has that label, it keeps the first node.
    """

    def masked(self, call: Call, sources: Sequence[Array], matches: Array, count: Array | None) -> list[Nodes]:
        places, ranks, count = chosen_rows(at_least_one(matches), len(matches))
        return [Nodes(moved(x, places, ranks, call.target), count) for x in sources]


@layer("OctreeZeroize")
class OctreeZeroize(Masking):
    """Zeroes the values of the nodes whose label, in the last bottom, equals `mask`."""

    def masked(self, call: Call, sources: Sequence[Array], matches: Array, count: Array | None) -> list[Nodes]:
        return [Nodes(jnp.where(matches[:, None], 0, x), count) for x in sources]


@layer("OctreeIntersection")
class OctreeIntersection(NodeLayer):
    """Finds the nodes that two blobs, a and b, have in common, and gives the values of each at those nodes.
    Its bottoms are a's keys, a, b's keys and b. The nodes come in a's order.

    If there are none, each top is one node of zeros. Only a gets a gradient.
    """

    bottom_count = 4
    top_count = 2

    def forward(self, call: Call, *bottoms: Any) -> Tops:
        a_keys, b_keys = map(Nodes.of_values, bottoms[::2])
        a, b = (
            Nodes.of(x).fitted(call, len(keys.rows), keys.count, f"the height of bottom {index} is not its keys'.")
            for index, keys, x in ((1, a_keys, bottoms[1]), (3, b_keys, bottoms[3]))
        )
        wanted, known = (lax.bitcast_convert_type(keys.rows[:, 0], jnp.uint32) for keys in (a_keys, b_keys))
        known = jnp.where(b_keys.real, known, jnp.uint32(2**32 - 1))  # the padding sorts last
        order = jnp.argsort(known, stable=True)
        partners = order.at[jnp.searchsorted(known[order], wanted)].get(mode="clip")
        is_shared = a_keys.real & b_keys.real[partners] & (known[partners] == wanted)
        places, ranks, count = chosen_rows(is_shared, len(a))
        tops = moved(a, places, ranks, call.target), take(lax.stop_gradient(b), take(partners, places, -1))
        count = jnp.maximum(count, 1)
        return [Nodes(top, count).blob() for top in tops]
