"""Plugs O-CNN into the core. This module is a `jcaffe.plugins.Plugin`."""

import os
from collections.abc import Sequence
from typing import Any

from jcaffe.compiler import Plan, tables
from jcaffe.data.feeds import OPENERS
from jcaffe.kernels.target import Target
from jcaffe.ocnn.definitions import with_octree_bottoms as rewrite_definition
from jcaffe.ocnn.feeds import OctreeDatabaseFeed
from jcaffe.ocnn.feeds import OctreeListFeed as list_feed
from jcaffe.ocnn.layers import levels
from jcaffe.ocnn.layers.convolution import OctreeConv, OctreeDeconv
from jcaffe.ocnn.layers.data import OctreeDataBase
from jcaffe.ocnn.passes import skip_empty_nodes, skip_masks
from jcaffe.ocnn.sharding import align, join, shard, with_capacity
from jcaffe.octree import Batch, Mesh, Octree, Points, batching, unbatch
from jcaffe.octree.capacity import CapacityBuckets as capacity_buckets
from jcaffe.octree.files import GEOMETRY_TYPES, kind_of

__all__ = [
    "align",
    "batch",
    "capacity_buckets",
    "holds",
    "join",
    "list_feed",
    "rewrite_definition",
    "rewrite_plan",
    "shard",
    "unbatch",
    "with_capacity",
]

OPENERS[OctreeDataBase] = lambda layer, tops, batch_size, **_: OctreeDatabaseFeed(layer, tops, batch_size)
tables.FOLDS[OctreeConv] = tables.Rule(OctreeConv.keeps_level, OctreeConv.fold)
tables.EPILOGUES[OctreeConv] = tables.EpilogueSupport(OctreeConv.keeps_level, residual=False)
tables.BFLOAT16.update(dict.fromkeys((OctreeConv, OctreeDeconv), tables.Rounding.BOTTOMS))
for _moving in (
    levels.OctreePooling,
    levels.OctreeUnpooling,
    levels.OctreePadding,
    levels.OctreeDepadding,
    levels.OctreeTile,
    levels.Octree2FullVoxel,
):
    tables.BFLOAT16[_moving] = tables.Rounding.NONE


def rewrite_plan(plan: Plan, target: Target) -> Plan:
    """Returns the plan without the work that an octree's empty nodes and padding make needless."""
    plan = skip_empty_nodes(plan)
    return skip_masks(plan) if target.processor else plan


def holds(value: object) -> bool:
    """Tells whether this is an octree, a mesh, a point cloud, the path of one, or a list of such."""
    first = value[0] if isinstance(value, Sequence) and not isinstance(value, str | bytes) and value else value
    if isinstance(first, str | os.PathLike):
        return kind_of(first) in GEOMETRY_TYPES
    return isinstance(first, Octree | Batch | Points | Mesh)


def batch(samples: Any) -> Batch:
    """Merges octrees into a batch. It refuses meshes and point clouds, which must be built first."""
    return samples if isinstance(samples, Batch) else batching.batch(samples)
