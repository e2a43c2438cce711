"""Loads the weights that training starts from, which may be in files or in memory."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jcaffe.compiler import Tree, listed, weights
from jcaffe.errors import WeightsError, quoted
from jcaffe.formats.blobs import StoredBlob
from jcaffe.formats.files import StrPath
from jcaffe.formats.weights import Weights, read_weights
from jcaffe.graph import Graph, Role
from jcaffe.runtime import Model, flatten

InitialWeights = StrPath | Model | Tree | tuple[Tree, Tree] | Sequence[Any] | None
"""A file's path, a `Model`, `params`, `(params, state)`, or a list of those."""


@dataclass(frozen=True, eq=False)
class InMemory:
    """Weights from memory, in the form that a file's have once they are read. They can stand in for its path."""

    label: str
    blobs: Weights

    def __str__(self) -> str:
        return self.label


WeightsSource = StrPath | InMemory


def sources(given: InitialWeights, graph: Graph) -> list[WeightsSource]:
    """Returns the weights as a list of paths and `InMemory`. Raises `WeightsError` for anything else."""
    is_one = isinstance(given, Mapping | np.ndarray | Array) or _is_pair(given)
    return [_source(each, graph) for each in ([given] if is_one else listed(given))]


def load(
    graph: Graph, given: Sequence[WeightsSource], key: Array | None, fresh: Iterable[str] = ()
) -> tuple[Tree, Tree]:
    """Returns `(params, state)` as `Net.load_weights` does with a key."""
    stand_ins: Any = given

    def read(source: WeightsSource) -> Weights:
        return source.blobs if isinstance(source, InMemory) else read_weights(source)

    return weights.load(graph, stand_ins, key, listed(fresh), read)


def paths(given: Iterable[WeightsSource]) -> list[StrPath]:
    """Returns those of the sources that are files."""
    return [source for source in given if not isinstance(source, InMemory)]


def digest(source: WeightsSource) -> bytes:
    """Returns a hash of a source's contents."""
    if not isinstance(source, InMemory):
        with open(source, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    found = hashlib.sha256()
    for name in sorted(source.blobs):
        found.update(name.encode())
        for blob in source.blobs[name].values():
            found.update(blob.values.data)
    return found.digest()


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and all(isinstance(each, Mapping) for each in given)


def _source(given: Any, graph: Graph) -> WeightsSource:
    if isinstance(given, str | os.PathLike | InMemory):
        return given
    if isinstance(given, Model):
        return InMemory("the model", _by_layer(given.net.graph, given.params, given.state))
    trees: Any = given if _is_pair(given) else (given, {})
    if not all(isinstance(tree, Mapping) and all(isinstance(x, Mapping) for x in tree.values()) for tree in trees):
        raise WeightsError(
            "weights must be a file's path, a Model, or (params, state), which are dicts of arrays by layer and blob, "
            f"not {given!r:.60}."
        )
    normalizing = [node.name for node in graph if any(slot.role is Role.STATISTIC for slot in node.stored)]
    if normalizing and not _is_pair(given):
        raise WeightsError(
            f"params alone lacks the statistics of {quoted(normalizing)}. Give (params, state), or (params, {{}}) to "
            "start them from zero."
        )
    return InMemory("the params tree", _by_layer(graph, *trees))


def _by_layer(graph: Graph, params: Tree, state: Tree) -> Weights:
    """Returns each layer's arrays by their index in Caffe's order. A layer that `graph` lacks has none."""
    arrays = flatten(state) | flatten(params)
    found: Weights = {name: {} for name in params if name not in graph}
    for node in graph:
        places = {index: (slot.owner, slot.name) for index, slot in enumerate(node.stored)}
        if blobs := {index: np.asarray(arrays[path], np.float32) for index, path in places.items() if path in arrays}:
            found[node.weights_name] = {
                index: StoredBlob(blob.shape if node.stored[index].owned else node.stored[index].shape, blob.ravel())
                for index, blob in blobs.items()
            }
    return found
