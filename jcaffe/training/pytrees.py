"""Finds a net's weights in a larger pytree, such as a Flax module's, so that an optimizer can apply their settings."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import DictKey, GetAttrKey, keystr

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

    The params are in the dict that has the most of them, which must include all that learn. The net's state, as a
    `Model` holds it, is frozen. Other leaves have multipliers of 1. Raises `WeightsError` unless there is just one such
    dict, because frozen layers could then train unnoticed.
    """
    known = {_keys(*path): each for path, each in weight_settings(graph).items()}
    slots = (slot for node in graph for slot in node.slots.values() if slot.role is not Role.LEARNED)
    state = {_keys(slot.owner, slot.name) for slot in slots}
    found = {path: WeightSettings(0, 0) if path[-2:] in state else WeightSettings() for path in leaves_by_path(tree)}
    held: dict[KeyPath, set[KeyPath]] = defaultdict(set)
    for path in found:
        if path[-2:] in known:
            held[path[:-2]].add(path[-2:])
    learning = {keys for keys, each in known.items() if each.lr_mult}
    if not (held or learning):  # as in a module, which keeps frozen weights from the optimizer itself
        return found
    needed = learning or set(known)
    whole = [path for path, keys in held.items() if keys >= needed]
    fullest = [path for path in whole if len(held[path]) == max(len(held[other]) for other in whole)]
    if not fullest:
        lacking = needed - max([set[KeyPath](), *held.values()], key=len)
        raise WeightsError(
            f"The optimizer is for a net whose params include {quoted(sorted(map(keystr, lacking)))}, but the tree "
            "that it was given has no dict with all of those. Make the optimizer for the net that is trained."
        )
    if len(fullest) > 1:
        raise WeightsError(
            f"The net's params could be those at {' or at '.join(keystr(path) or 'the root' for path in fullest)}. "
            "Give your own layers other names, or each net an optimizer of its own with optax.partition."
        )
    return found | {(*fullest[0], *keys): known[keys] for keys in held[fullest[0]]}


def _keys(layer: str, blob: str) -> KeyPath:
    return DictKey(layer), DictKey(blob)


def _plain(path: KeyPath) -> KeyPath:
    """Drops the end of the path to a Flax variable's array. Flax gives Optax now variables, now bare arrays."""
    return path[:-1] if path[-1:] == (GetAttrKey("value"),) else path
