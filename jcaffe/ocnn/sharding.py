"""Batches for several devices, joined in one room."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jcaffe.errors import DataError
from jcaffe.jax_internals import is_traced
from jcaffe.octree.batches import Batch, Level
from jcaffe.octree.batching import batch, unbatch
from jcaffe.octree.capacity import CapacityBuckets, LevelSizes


def join(batches: Sequence[Batch], rooms: CapacityBuckets | None = None) -> Batch:
    """Batches as one whose every array joins theirs along axis 0, so that cutting there gives each device its own.

    They get one room. Unless theirs were planned, `rooms` chooses it.
    """
    if len({(each.size, each.depth) for each in batches}) > 1:
        raise DataError(f"The devices' batches must have one depth and as many shapes, but are {list(batches)}.")
    if rooms is None or all(each.is_planned for each in batches):
        room = tuple(np.max([each.room for each in batches], axis=0).tolist())
    else:
        room = rooms(np.max([each.counts for each in batches], axis=0).tolist())
    first, *others = (with_capacity(each, room) for each in batches)
    if not others:
        return first
    leaves = [np.atleast_1d(*jax.tree.leaves(each)) for each in (first, *others)]
    if len({tuple(x.shape for x in each) for each in leaves}) > 1:
        raise DataError("The devices' octrees hold different properties. Build all of them with the same options.")
    return jax.tree.unflatten(jax.tree.structure(first), map(np.concatenate, zip(*leaves, strict=True)))


def with_capacity(whole: Batch, room: LevelSizes) -> Batch:
    """With other padding, on the host. The room must hold its nodes."""
    if whole.parts > 1:
        return join([with_capacity(part, room) for part in _parts(whole)])

    def padded(array: Any, size: int, fill: int) -> np.ndarray:
        kept = np.asarray(array)[..., :size]
        return np.concatenate([kept, np.full((*kept.shape[:-1], size - kept.shape[-1]), fill, kept.dtype)], axis=-1)

    levels = list(whole.levels)
    for depth, (level, rows) in enumerate(zip(levels, room, strict=True)):
        if level.count is not None and level.rows != rows:
            values = {name: padded(array, rows, -(name == "label")) for name, array in level.values.items()}
            links = padded(level.children, rows, -1), padded(level.parents, rows // 8, -1)
            levels[depth] = Level(rows, level.count, *links, values)
    return replace(whole, levels=tuple(levels), is_planned=True)


def shard(whole: Batch, parts: int, rooms: CapacityBuckets) -> Batch:
    """The same shapes as so many `join` batches. One that has left the host stays as it is, if it can."""
    if whole.parts == parts:
        return join([whole], rooms) if parts == 1 and isinstance(whole.boxes, np.ndarray) else whole
    if is_traced(whole.boxes):
        raise DataError(f"Under jit, octrees cannot be cut into {parts} parts. Use net.batches(replicas={parts}).")
    shapes = unbatch(_parts(whole))
    if len(shapes) % parts:
        raise DataError(f"The batch has {len(shapes)} octrees, which do not divide into {parts} equal parts.")
    size = len(shapes) // parts
    return join([batch(shapes[start : start + size]) for start in range(0, len(shapes), size)], rooms)


def _parts(whole: Batch) -> list[Batch]:
    """The batches that were `join`."""
    leaves, structure = jax.tree.flatten(jax.device_get(whole))
    pieces = (np.split(np.atleast_1d(leaf), whole.parts) for leaf in leaves)
    return [jax.tree.unflatten(structure, each) for each in zip(*pieces, strict=True)]
