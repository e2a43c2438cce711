"""Converts an octree back to the surface that its nodes describe, as points or as a mesh."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jcaffe.errors import DataError
from jcaffe.octree.batches import Batch
from jcaffe.octree.batching import unbatch
from jcaffe.octree.building import DISPLACEMENT_SCALE
from jcaffe.octree.keys import cells_of
from jcaffe.octree.meshes import Mesh
from jcaffe.octree.planes import plane_cuts
from jcaffe.octree.points import Points
from jcaffe.octree.tree import Octree


class _Leaves(NamedTuple):
    """The nodes of one level that hold a piece of the surface, as (3, n) arrays."""

    corners: np.ndarray  # the lowest of each cell, in the object's own coordinates
    side: float
    positions: np.ndarray  # within the cell, from 0 to 1
    normals: np.ndarray
    labels: np.ndarray | None


def to_points(octree: Octree | Batch) -> Points:
    """Returns one oriented point for each non-empty finest node, and for each pruned node of an adaptive octree.

    Raises `DataError` if the octree holds several objects, or has no normals.
    """
    levels = list(_leaves(octree))
    points = np.concatenate([each.corners + each.positions * each.side for each in levels], axis=1)
    labels = [each.labels for each in levels if each.labels is not None]
    normals = np.concatenate([each.normals for each in levels], axis=1)
    return Points(points.T, normals.T, labels=np.concatenate(labels) if len(labels) == len(levels) else None)


def to_mesh(octree: Octree | Batch) -> Mesh:
    """Returns a mesh with one polygon for each node that `to_points` uses: where the node's plane cuts its cell.

    The polygons are not joined. Raises `DataError` as `to_points` does, and if no plane cuts its cell.
    """
    vertices, faces, count = [], [], 0
    for leaves in _leaves(octree):
        cuts, is_cut = plane_cuts(leaves.positions, leaves.normals)
        sizes = is_cut.sum(1)
        spokes = cuts - (cuts * is_cut[:, :, None]).sum(1, keepdims=True) / np.maximum(sizes, 1)[:, None, None]
        first = np.take_along_axis(spokes, is_cut.argmax(1)[:, None, None], 1)
        sines = (np.cross(first, spokes) * leaves.normals.T[:, None]).sum(2)
        order = np.where(is_cut, np.arctan2(sines, (first * spokes).sum(2)), np.inf).argsort(1)
        polygons = np.take_along_axis(cuts, order[:, :, None], 1) * leaves.side + leaves.corners.T[:, None]
        vertices.append(polygons[np.arange(12) < sizes[:, None]])
        starts = count + sizes.cumsum() - sizes
        faces += [starts[sizes > last, None] + [0, last - 1, last] for last in range(2, 6)]
        count += sizes.sum()
    if not count:
        raise DataError("no node's plane passes through its cell, as with an untrained decoder. Try to_points.")
    return Mesh(np.concatenate(vertices), np.concatenate(faces))


def _leaves(source: Octree | Batch) -> Iterator[_Leaves]:
    octree, *others = unbatch(source)
    if others:
        raise DataError(f"this holds {len(others) + 1} octrees. Take them one by one from octree.unbatch(...).")
    if len(octree.values[-1].get("feature", ())) < 3:
        raise DataError("the octree has no normals: its feature must have at least 3 channels.")
    ((lowest, highest),) = octree.boxes
    for level, (keys, children, values) in enumerate(zip(octree.keys(), octree.children, octree.values, strict=True)):
        if "feature" in values:
            lengths = np.linalg.norm(values["feature"][:3].astype(np.float64), axis=0)
            chosen = children >= 0 if level == octree.depth else (children < 0) & (lengths > 0)
            features, side = values["feature"][:, chosen], float((highest - lowest).max()) / 2**level
            normals = features[:3] / np.maximum(lengths[chosen], 1e-30)
            away = features[3] / DISPLACEMENT_SCALE if octree.header.node_dis and len(features) > 3 else 0
            labels = values["label"][0, chosen] if "label" in values else None
            yield _Leaves(lowest[:, None] + cells_of(keys[chosen]) * side, side, 0.5 + away * normals, normals, labels)
