"""Reads and writes the files of octrees, points and meshes, in the format that each file's name or contents tell."""

from pathlib import Path
from typing import Any

from jcaffe.errors import DataError, located
from jcaffe.formats.files import StrPath, read_bytes, replacing
from jcaffe.octree import points
from jcaffe.octree.batches import Batch
from jcaffe.octree.encoding import octree_bytes, parse_octree
from jcaffe.octree.meshes import MESH_TYPES, Mesh, mesh_bytes, parse_mesh, ply_bytes
from jcaffe.octree.tree import Octree

GEOMETRY_TYPES = ("octree", "points", *MESH_TYPES)


def kind_of(path: StrPath) -> str:
    """Returns a path's extension, in lower case and without the dot."""
    return Path(path).suffix[1:].lower()


def read(path: StrPath) -> Any:
    """Reads an `Octree` (`.octree`), `Points` (`.points`, or PLY with no faces) or a `Mesh` (OFF, OBJ, PLY, STL).

    Raises `DataError` if the file is missing, damaged or of another type.
    """
    data, kind = read_bytes(path, DataError), kind_of(path)
    with located(path):
        if kind in MESH_TYPES:
            return parse_mesh(data, kind)
        if data.startswith(points.MAGIC) or (kind == "points" and not data.startswith(b"_OCTREE")):
            return points.parse_points(data)
        if kind != "octree" and not data.startswith(b"_OCTREE"):
            raise DataError(
                f"a 3-D object's file must end in .{', .'.join(GEOMETRY_TYPES)}. Convert it to one of these."
            )
        return parse_octree(data)


def write(path: StrPath, shape: Octree | Batch | points.Points | Mesh) -> None:
    """Writes an octree, a batch, points or a mesh, in the current form of the format that the extension names.

    The file is replaced only once it is whole. Raises `DataError` if the format cannot hold the object.
    """
    kind = kind_of(path)
    if isinstance(shape, Mesh) and kind in MESH_TYPES:
        data = mesh_bytes(shape, kind)
    elif isinstance(shape, points.Points) and kind == "ply":
        with located(path):
            data = ply_bytes(shape)
    elif isinstance(shape, points.Points) and kind not in ("octree", *MESH_TYPES):
        data = points.points_bytes(shape)
    elif isinstance(shape, Octree | Batch) and kind not in ("points", *MESH_TYPES):
        data = octree_bytes(shape.merged() if isinstance(shape, Batch) else shape)
    else:
        raise DataError(
            f"{path}: this {type(shape).__name__} does not fit such a file. An octree goes to .octree, points to "
            f".points or .ply, and a mesh to .{', .'.join(MESH_TYPES)}. See to_points and to_mesh."
        )
    with replacing(path, DataError) as draft:
        draft.write_bytes(data)
