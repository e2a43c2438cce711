"""Finds where the plane that a node describes cuts its cell."""

import numpy as np

from jcaffe.octree.keys import CORNERS

_EDGES = np.array([(a, a | bit) for bit in (4, 2, 1) for a in range(8) if not a & bit])
"""The two corners of each edge of a cell."""


def plane_cuts(positions: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where n planes meet the edges of a unit cell, as (n, 12, 3), and which edges they meet, as (n, 12).

    The planes are given by `positions` within the cell and `normals`, both (3, n).
    """
    heights = normals.T @ CORNERS.T.astype(np.float32) - (positions * normals).sum(0)[:, None]
    start, end = heights[:, _EDGES[:, 0]], heights[:, _EDGES[:, 1]]
    is_cut = (start < 0) != (end < 0)
    along = start / np.where(is_cut, start - end, np.inf)
    first, second = CORNERS[_EDGES.T].astype(np.float32)
    return first + along[:, :, None] * (second - first), is_cut
