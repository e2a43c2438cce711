"""Merges octrees into a batch, and takes a batch apart."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.octree import files
from jcaffe.octree.batches import Batch, Level
from jcaffe.octree.capacity import default_capacity, rows_for
from jcaffe.octree.keys import DEEPEST
from jcaffe.octree.tree import Octree, blank, ranks, ranks_of, selected, total_counts

_TRAITS = ["depth", "full_depth", "adaptive", "key2xyz", "node_dis", "adp_depth"]
_TRAITS += [f"at level {level} the channels" for level in range(DEEPEST + 1)]


def batch(octrees: Any, room: Sequence[int] | None = None) -> Batch:
    """Merges octrees, or the files that hold them, into a `Batch`.

    `room` gives the minimum capacity of each level, in rows. Batches with the same capacity share compiled programs.
    Raises `DataError` unless there is at least one octree, and all were built with the same options.
    """
    listed = _listed(octrees)
    for number, octree in enumerate(listed[1:], 1):
        if mismatch := difference(octree, listed[0]):
            raise DataError(f"Octree {number} of the batch {mismatch}")
    counts, header = total_counts(listed), listed[0].header
    if room is not None and (np.shape(room) != counts.shape or np.asarray(room).dtype.kind not in "iu"):
        raise DataError(f"room needs a size for each of the {len(counts)} levels, not {room!r}.")
    rows = (
        default_capacity(counts, header.full_depth) if room is None else rows_for(np.maximum(np.add(room, -8), counts))
    )

    levels, occupied = [], np.empty(0, np.int64)
    for depth, count in enumerate(counts.tolist()):
        is_full, parents, children = depth <= header.full_depth, None, None
        size = count if is_full else rows[depth]
        if not is_full:
            parents = np.full(size // 8, -1, np.int32)
            parents[: len(occupied)] = occupied
        if depth >= header.full_depth:
            occupied = np.flatnonzero(np.concatenate([octree.children[depth] for octree in listed]) >= 0)
            children = ranks_of(occupied, size)
        values = {name: blank(name, len(array), size) for name, array in listed[0].values[depth].items()}
        for name, array in values.items():
            np.concatenate([octree.values[depth][name] for octree in listed], axis=1, out=array[:, :count])
        levels.append(Level(size, None if is_full else np.array(max(count, 1), np.int32), children, parents, values))
    boxes = np.concatenate([octree.boxes for octree in listed])
    return Batch(tuple(levels), boxes, header, is_planned=room is not None)


def _listed(octrees: Any) -> list[Octree]:
    is_many = isinstance(octrees, Iterable) and not isinstance(octrees, str)
    listed = []
    for given in octrees if is_many else [octrees]:
        octree = files.read(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(octree, Octree | Batch):
            raise DataError(f"A batch is made of octrees, not of this {type(octree).__name__}. See octree.build.")
        listed.append(octree.merged() if isinstance(octree, Batch) else octree)
    if not listed:
        raise DataError("A batch needs at least one octree.")
    return listed


def difference(octree: Octree, first: Octree) -> str:
    """Returns the end of a sentence that says why two octrees cannot share a batch, or "" if they can."""
    for name, own, other in zip(_TRAITS, _traits(octree), _traits(first), strict=False):
        if own != other:
            return f"has {name} {own}, but the first has {other}. Build all of them with the same options."
    return ""


def _traits(octree: Octree) -> list[Any]:
    header = octree.header
    channels = [{name: len(array) for name, array in values.items()} for values in octree.values]
    adp_depth = header.adp_depth if header.adaptive else None
    return [octree.depth, header.full_depth, header.adaptive, header.key2xyz, header.node_dis, adp_depth, *channels]


def unbatch(octrees: Batch | Octree | Sequence[Batch]) -> list[Octree]:
    """Splits a batch, a merged `Octree` or a list of batches into a list with one `Octree` for each object."""
    singles = []
    for whole in _listed(octrees):
        bounds = [np.arange(whole.size + 1)]
        for children in whole.children[:-1]:
            bounds.append(8 * np.cumsum(np.append(0, children >= 0))[bounds[-1]])
        for index in range(whole.size):
            spans = [slice(*each[index : index + 2]) for each in bounds]
            own = tuple(ranks(children[span] >= 0) for children, span in zip(whole.children, spans, strict=True))
            values = tuple(map(selected, whole.values, spans))
            singles.append(Octree(whole.header, own, values, whole.boxes[index : index + 1]))
    return singles
