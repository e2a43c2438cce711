"""Converts between `params` or `state` and flat dicts of their arrays."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from jcaffe.compiler import Tree

ParameterPath = tuple[str, str]
"""The layer that owns a blob, and the blob's name: `("conv1", "weight")`."""

Flat = dict[ParameterPath, Array]


def flatten(tree: Mapping[str, Mapping[str, Any]]) -> dict[ParameterPath, Any]:
    """Returns a tree's values by their paths."""
    return {(owner, name): value for owner, blobs in tree.items() for name, value in blobs.items()}


def merged(tree: Tree, flat: Mapping[ParameterPath, Any]) -> Tree:
    """Returns a copy of a tree, with these values put at their paths."""
    result = {owner: dict(blobs) for owner, blobs in tree.items()}
    for (owner, name), array in flat.items():
        result.setdefault(owner, {})[name] = array
    return result


def changed(before: Tree, after: Tree) -> Tree:
    """Returns the part of a state whose arrays a pass has replaced."""
    old = flatten(before)
    return merged({}, {path: array for path, array in flatten(after).items() if array is not old[path]})
