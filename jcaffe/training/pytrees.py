"""Finds a net's weights in a larger pytree, such as a Flax module's, so that an optimizer can apply their settings."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import DictKey, GetAttrKey

from jcaffe.errors import WeightsError, quoted
from jcaffe.graph import Graph, Role
from jcaffe.training.update import WeightSettings, weight_settings

KeyPath = tuple[Any, ...]


def leaves_by_path(tree: Any) -> dict[KeyPath, Any]:
    """Returns a pytree's leaves under their paths."""
    return {_plain(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def map_by_path(function: Callable[[KeyPath, Any], Any], tree: Any) -> Any:
    """Returns a pytree with `function(path, leaf)` in place of each leaf. The paths are those of `leaves_by_path`."""
    return jax.tree.map_with_path(lambda path, leaf: function(_plain(path), leaf), tree)


def settings_by_path(graph: Graph, tree: Any) -> dict[KeyPath, WeightSettings]:
    """Returns the settings of each leaf of a pytree that holds a net's params, at any depth.

    A dict is taken for the net's `params` if all that it holds is at a `[layer][blob]` of the net. A dict that is taken
    for its `state` in the same way, as in a `Model`, is frozen. Other leaves have multipliers of 1. Raises
    `WeightsError` if the tree has none of the net's params, as its frozen layers would then train unnoticed.
    """
    known = weight_settings(graph)
    slots = (slot for node in graph for slot in node.slots.values() if slot.role is not Role.LEARNED)
    frozen = {(slot.owner, slot.name): WeightSettings(0.0, 0.0) for slot in slots}
    own = {(DictKey(layer), DictKey(blob)): each for (layer, blob), each in (known | frozen).items()}
    paths = list(leaves_by_path(tree))
    below: dict[KeyPath, set[KeyPath]] = defaultdict(set)
    for path in paths:
        for depth in range(len(path)):
            below[path[:depth]].add(path[depth:])
    holders = {path for path, ends in below.items() if ends <= own.keys()}
    if not holders and any(each.lr_mult for each in known.values()):
        raise WeightsError(
            f"The optimizer is for a net with the layers {quoted(graph.multipliers)}, but the tree that it was given "
            f"has no dict of just that net's params. Its leaves are at {quoted(map(jax.tree_util.keystr, paths))}. "
            "Make the optimizer for the net that is trained, and keep other weights outside the net's dict."
        )
    return {path: own[path[-2:]] if path[:-2] in holders else WeightSettings() for path in paths}


def _plain(path: KeyPath) -> KeyPath:
    """Drops the end of the path to a Flax variable's array. Flax gives Optax now variables, now bare arrays."""
    return path[:-1] if path[-1:] == (GetAttrKey("value"),) else path
