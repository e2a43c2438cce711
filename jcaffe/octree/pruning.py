"""Prunes adaptive octrees: a node whose surface is near enough to a plane loses its descendants."""

from collections.abc import Mapping

import numpy as np

from jcaffe.octree.averages import Samples, run_lengths
from jcaffe.octree.keys import cells_of
from jcaffe.octree.planes import plane_cuts
from jcaffe.octree.tree import Header, Octree, ranks, selected


def pruned(octree: Octree, finest: Samples, coarser: Mapping[int, tuple[Samples, np.ndarray]]) -> Octree:
    """Returns the octree without the descendants of flat nodes, from the level `adp_depth` down.

    `coarser` holds each level's non-empty nodes, with the index of each one's first descendant in `finest`.
    """
    header, children, values = octree.header, list(octree.children), list(octree.values)
    survives = np.ones(len(children[header.adp_depth]), bool)
    for level in range(header.adp_depth, octree.depth + 1):
        is_occupied = children[level] >= 0
        splits = survives[is_occupied]
        if level < octree.depth:
            errors, is_flat = _errors(header, finest, *coarser[level], 2 ** (octree.depth - level))
            roughest = np.where(splits, errors, -1).argmax()
            splits &= ~is_flat
            splits[roughest] |= not splits.any()
        stays_split = is_occupied.copy()
        stays_split[is_occupied] = splits
        if "split" in values[level]:
            values[level] = values[level] | {"split": (np.float32(2) * is_occupied - stays_split)[None]}
        children[level], values[level] = ranks(stays_split[survives]), selected(values[level], survives)
        survives = np.repeat(splits, 8)
    return Octree(header, tuple(children), tuple(values), octree.boxes)


def _errors(
    header: Header, finest: Samples, nodes: Samples, starts: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each node's normal error, and whether the node is flat. `side` is a node's width in finest cells."""
    sizes = run_lengths(starts, len(finest.keys))
    normals = np.repeat(nodes.normals, sizes, axis=1)
    errors = np.add.reduceat(np.square(finest.normals - normals).sum(0), starts) / sizes
    is_flat = errors < header.th_normal
    if header.node_dis:
        heights = ((finest.positions - np.repeat(nodes.positions, sizes, axis=1)) * normals).sum(0)
        is_flat &= np.maximum.reduceat(np.abs(heights), starts) < header.th_distance
        # The plane must not reach far beyond the surface either.
        cells = cells_of(nodes.keys).astype(np.float32)
        cuts, is_cut = plane_cuts(nodes.positions / side - cells, nodes.normals)
        cuts = np.repeat((cuts + cells.T[:, None]) * side, sizes, axis=0) - finest.positions.T[:, None]
        gaps = np.minimum.reduceat(np.einsum("nec,nec->ne", cuts, cuts), starts)
        is_flat &= is_cut.any(1) & (np.sqrt(np.where(is_cut, gaps, 0).max(1)) < header.th_distance)
    return errors, is_flat
