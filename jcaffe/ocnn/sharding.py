"""Shards batches of octrees across devices, and pads the shards to one capacity."""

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


def align(batches: Sequence[Batch], buckets: CapacityBuckets | None = None) -> list[Batch]:
    """Pads the batches of several devices to one capacity.

    That is the largest of theirs if those were planned, and otherwise the one that `buckets` chooses, if it is given.
    Raises `DataError` if they differ in size, depth or properties.
    """
    if len({(each.size, each.depth) for each in batches}) > 1:
        raise DataError(f"The devices' batches must have one depth and as many octrees, but are {list(batches)}.")
    if buckets is None or all(each.is_planned for each in batches):
        capacity = tuple(np.max([each.room for each in batches], axis=0).tolist())
    else:
        capacity = buckets(np.max([each.counts for each in batches], axis=0).tolist())
    aligned = [with_capacity(each, capacity) for each in batches]
    if len({tuple(x.shape or (1,) for x in jax.tree.leaves(each)) for each in aligned}) > 1:
        raise DataError("The devices' octrees hold different properties. Build all of them with the same options.")
    return aligned


def join(batches: Sequence[Batch], buckets: CapacityBuckets | None = None) -> Batch:
    """Aligns batches and concatenates their arrays along axis 0, so that splitting there gives each device its own."""
    first, *others = align(batches, buckets)
    if not others:
        return first
    leaves = [np.atleast_1d(*jax.tree.leaves(each)) for each in (first, *others)]
    return jax.tree.unflatten(jax.tree.structure(first), map(np.concatenate, zip(*leaves, strict=True)))


def with_capacity(whole: Batch, capacity: LevelSizes) -> Batch:
    """Returns the batch on the host, padded to another capacity, which must hold its nodes."""
    if whole.parts > 1:
        return join([with_capacity(part, capacity) for part in _shards(whole)])

    def padded(array: Any, size: int, fill: int) -> np.ndarray:
        kept = np.asarray(array)[..., :size]
        return np.concatenate([kept, np.full((*kept.shape[:-1], size - kept.shape[-1]), fill, kept.dtype)], axis=-1)

    levels = list(whole.levels)
    for depth, (level, rows) in enumerate(zip(levels, capacity, strict=True)):
        if level.count is not None and level.rows != rows:
            values = {name: padded(array, rows, -(name == "label")) for name, array in level.values.items()}
            links = padded(level.children, rows, -1), padded(level.parents, rows // 8, -1)
            levels[depth] = Level(rows, level.count, *links, values)
    return replace(whole, levels=tuple(levels), is_planned=True)


def shard(whole: Batch, parts: int, buckets: CapacityBuckets) -> Batch:
    """Splits a batch's octrees into `parts` equal shards, and returns those joined as by `join`.

    A batch that is on a device and has that many shards stays as it is. Raises `DataError` if the octrees do not divide
    evenly, or would have to be split under `jit`.
    """
    if whole.parts == parts:
        return join([whole], buckets) if parts == 1 and isinstance(whole.boxes, np.ndarray) else whole
    if is_traced(whole.boxes):
        raise DataError(f"Under jit, octrees cannot be cut into {parts} parts. Use net.batches(replicas={parts}).")
    octrees = unbatch(_shards(whole))
    if len(octrees) % parts:
        raise DataError(f"The batch has {len(octrees)} octrees, which do not divide into {parts} equal parts.")
    size = len(octrees) // parts
    return join([batch(octrees[start : start + size]) for start in range(0, len(octrees), size)], buckets)


def _shards(whole: Batch) -> list[Batch]:
    """Undoes `join`, and returns the shards on the host."""
    leaves, structure = jax.tree.flatten(jax.device_get(whole))
    pieces = (np.split(np.atleast_1d(leaf), whole.parts) for leaf in leaves)
    return [jax.tree.unflatten(structure, each) for each in zip(*pieces, strict=True)]
