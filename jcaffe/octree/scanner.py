"""Samples points from a mesh by casting rays, as O-CNN's virtual scanner does."""

import itertools

import numpy as np

from jcaffe.errors import DataError
from jcaffe.octree.meshes import Mesh
from jcaffe.octree.points import Points

RESOLUTION = 200
_RESOLUTIONS = range(8, 2049)  # the finest gives some 40 million points
_VIEWS = [view for view in itertools.product((-1, 0, 1), repeat=3) if np.count_nonzero(view) in (1, 3)]
_PIXELS_AT_ONCE = 2**21


def scan(mesh: Mesh, resolution: int = RESOLUTION) -> Points:
    """Returns the points of a mesh that parallel rays hit first, from 14 directions, with normals that face the rays.

    Hidden surfaces are left out, and the winding of faces does not matter. `resolution` rays span the mesh. Raises
    `DataError` if `resolution` is not from 8 to 2048, or if no ray hits a face.
    """
    if not isinstance(mesh, Mesh):
        raise DataError(
            f"scan takes a Mesh, not this {type(mesh).__name__}. Use octree.read(path) or octree.Mesh(vertices, faces)."
        )
    if not isinstance(resolution, int | np.integer) or resolution not in _RESOLUTIONS:
        raise DataError(
            f"resolution must be a whole number from {_RESOLUTIONS[0]} to {_RESOLUTIONS[-1]}, not {resolution!r}."
        )
    triangles = mesh.vertices[mesh.faces]
    centre = (triangles.min((0, 1)) + triangles.max((0, 1))) / 2
    pixel = 2 * np.linalg.norm(triangles - centre, axis=2).max() / resolution or 1.0
    triangles = (triangles - centre) / pixel
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
    points, facing = [], []
    for view in _VIEWS:
        frame = _frame(np.array(view))
        seen = np.flatnonzero(np.abs(normals @ frame[2]) > 1e-3)
        hits, faces = _cast(triangles[seen] @ frame.T + resolution / 2, normals[seen] @ frame.T, resolution + 1)
        points.append((hits - resolution / 2) @ frame * pixel + centre)
        facing.append(normals[seen[faces]] * -np.sign(normals[seen[faces]] @ frame[2])[:, None])
    if not sum(map(len, points)):
        raise DataError("the mesh has no extent that a ray hits: its faces have no area, or are too thin.")
    return Points(np.concatenate(points), np.concatenate(facing))


def _frame(view: np.ndarray) -> np.ndarray:
    """Returns an orthonormal basis whose last row is the view. The others are askew, to line up with no mesh axis."""
    across = np.cross(view, [0.31, 0.57, 0.76])
    frame = np.array([across, np.cross(view, across), view])
    return frame / np.linalg.norm(frame, axis=1, keepdims=True)


def _cast(triangles: np.ndarray, normals: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Casts a ray along +z through each integer (x, y) below `side`. Returns their first hits and the triangles hit."""
    corners = np.take_along_axis(triangles, triangles[:, :, 1].argsort(1)[:, :, None], 1)
    faces, y = _integers_between(corners[:, 0, 1], corners[:, 2, 1])
    low, middle, high = corners[faces].transpose(1, 2, 0)
    is_below = y < middle[1]
    sides = (low, high), (np.where(is_below, low, middle), np.where(is_below, middle, high))
    left, right = np.sort([a[0] + (y - a[1]) * (b[0] - a[0]) / (b[1] - a[1]) for a, b in sides], axis=0)
    slope_x, slope_y = (-normals[faces, axis] / normals[faces, 2] for axis in (0, 1))
    at_zero = low[2] + (y - low[1]) * slope_y - low[0] * slope_x

    nearest, winners = np.full(side * side, np.inf), np.full(side * side, -1)
    for rows in np.array_split(np.arange(len(y)), int((right - left).sum()) // _PIXELS_AT_ONCE + 1):
        spans, x = _integers_between(left[rows], right[rows])
        spans = rows[spans]
        rays, z = y[spans] * side + x, at_zero[spans] + x * slope_x[spans]
        np.minimum.at(nearest, rays, z)
        is_first = z == nearest[rays]
        winners[rays[is_first]] = faces[spans[is_first]]
    rays = np.flatnonzero(winners >= 0)
    return np.stack([rays % side, rays // side, nearest[rays]], axis=1), winners[rays]


def _integers_between(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists the integers in each half-open interval. Returns the interval's index and the integer, for each."""
    firsts = np.ceil(starts).astype(np.intp)
    counts = np.ceil(ends).astype(np.intp) - firsts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - counts.cumsum() + counts)[owners]
