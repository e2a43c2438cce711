"""Defines `Mesh`, and parses and writes mesh files. A PLY file may hold points instead."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from jcaffe.errors import DataError
from jcaffe.extras import require
from jcaffe.formats.files import decode
from jcaffe.octree.points import Points

MESH_TYPES = ("off", "obj", "ply", "stl")
_OFF = re.compile(rb"OFF\s*(\d+)\s+(\d+).*")  # ModelNet leaves out the line's end after OFF
_PLY_COLUMNS = {"points": ("x", "y", "z"), "normals": ("nx", "ny", "nz"), "labels": ("label",)}


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh: `vertices` (n, 3), and `faces` (m, 3) of indices into them. Bad arrays raise `DataError`."""

    vertices: Any
    faces: Any

    def __post_init__(self) -> None:
        try:
            vertices, faces = np.asarray(self.vertices, np.float64), np.asarray(self.faces, np.float64)
        except (TypeError, ValueError):
            raise DataError("a mesh's vertices and faces must be arrays of numbers, with three in each row.") from None
        if not faces.size or vertices.shape[1:] != (3,) or faces.shape[1:] != (3,):
            raise DataError(f"a mesh needs (n, 3) vertices and some faces, not {vertices.shape} and {faces.shape}.")
        if not (is_known := (faces >= 0) & (faces < len(vertices)) & (faces == faces.round())).all():
            raise DataError(f"a face names vertex {faces[~is_known][0]:.10g}, but there are {len(vertices)}, from 0.")
        if not np.abs(vertices).max() < 1e30:
            raise DataError("the vertices hold NaN, infinity or values beyond 1e30.")
        object.__setattr__(self, "vertices", vertices)
        object.__setattr__(self, "faces", faces.astype(np.int64))


def parse_mesh(data: bytes, kind: str) -> Mesh | Points:
    """Parses a file of one of the `MESH_TYPES`. A PLY file with no faces gives `Points`. Damage raises `DataError`."""
    if kind == "stl" and b"\0" in data[:84]:  # the count of faces ends with a zero byte
        data = _binary_stl(data)
    elif kind == "ply" and b"binary_" in (header := data.partition(b"end_header")[0]):
        data = decode(header).encode() + data[len(header) :]
    else:
        data = "".join(" ".join(words) + "\n" for words in map(str.split, decode(data).split("\n")) if words).encode()
        _check_not_truncated(data, kind)
    trimesh = require("trimesh", "meshes")
    try:
        data = _off_triangles(data) if kind == "off" else data
        if kind == "ply" and not re.search(rb"element\s+face\s+0*[1-9]", data.partition(b"end_header")[0]):
            return _ply_points(trimesh.exchange.ply.load_ply(io.BytesIO(data))["metadata"]["_ply_raw"]["vertex"])
        mesh = trimesh.load_mesh(io.BytesIO(data), kind, process=False, skip_materials=True)
    except DataError:
        raise
    except Exception as error:  # its parsers raise whatever they run into
        raise DataError(f"it cannot be read as a mesh in the {kind.upper()} format: {error}") from None
    if not len(mesh.faces):
        raise DataError("it has no faces. Save a cloud of points as PLY, or give its arrays to octree.build.")
    return Mesh(mesh.vertices, mesh.faces)


def _ply_points(vertices: dict[str, Any]) -> Points:
    def columns(names: tuple[str, ...]) -> np.ndarray | None:
        has_all = set(names) <= set(vertices["properties"])
        return np.column_stack([vertices["data"][name] for name in names]) if has_all else None

    return Points(**{field: columns(names) for field, names in _PLY_COLUMNS.items()})


def _off_triangles(data: bytes) -> bytes:
    """Returns an OFF file with its polygons cut into fans. trimesh fails on mixed polygons, and drops a short face."""
    if not (header := _OFF.search(data := re.sub(rb"#.*", b"", data))):
        raise DataError('it does not start with "OFF" and the numbers of its vertices and faces.')
    lines, count = [line for line in data[header.end() :].splitlines() if line.strip()], int(header[1])
    if len(lines) < (declared := count + int(header[2])):
        raise DataError(f"it is truncated: it declares {declared} vertices and faces, but holds {len(lines)}.")
    triangles = []
    for size, *corners in map(bytes.split, lines[count:declared]):
        if len(corners) < int(size):
            raise DataError(f"it is truncated or damaged: a face of {int(size)} vertices names {len(corners)}.")
        triangles += [b" ".join([b"3", corners[0], *corners[k : k + 2]]) for k in range(1, int(size) - 1)]
    return b"\n".join([b"OFF\n%d %d 0" % (count, len(triangles)), *lines[:count], *triangles])


def _binary_stl(data: bytes) -> bytes:
    """Checks a binary STL file's length, and returns it without the few bytes that some programs add at the end."""
    faces = int.from_bytes(data[80:84], "little")
    if not 0 <= len(data) - (size := 84 + 50 * faces) < 50:
        raise DataError(f"it is truncated or damaged: its {faces} faces take {size} bytes, but it has {len(data)}.")
    return data[:size]


def _check_not_truncated(data: bytes, kind: str) -> None:
    """Raises `DataError` for a truncated text file, which trimesh would read as a mesh with fewer faces."""
    if kind == "stl" and not data.rstrip().rpartition(b"\n")[2].lower().startswith(b"endsolid"):
        raise DataError('it is truncated, or no STL file: as text, its last line must start with "endsolid".')
    if kind == "obj" and (face := re.search(rb"(?m)^f( [^ \n\\]+){0,2}$", data)):
        raise DataError(f'it is truncated or damaged: the face "{decode(face[0])}" has fewer than three vertices.')
    if kind == "ply" and (header := re.match(rb"(?s)ply\s+format ascii.*?end_header\n", data)):
        declared = sum(map(int, re.findall(rb"(?m)^element \w+ (\d+)", header[0])))
        if (found := data.count(b"\n", header.end())) < declared:
            raise DataError(f"it is truncated: it declares {declared} vertices and faces, but holds {found}.")
        size, *corners = data.splitlines()[-1].split()
        ends_with_faces = re.search(rb"element face [1-9].*\nproperty list.*\nend_header", header[0])
        if ends_with_faces and size.isdigit() and len(corners) < float(size):
            raise DataError(f"it is truncated: its last face of {decode(size)} vertices names {len(corners)}.")


def ply_bytes(points: Points) -> bytes:
    """Serialises points as a binary PLY file. Raises `DataError` if they have features, which it cannot hold."""
    if points.features is not None:
        raise DataError("a PLY file would lose the points' features. Write a .points file.")
    held = {field: names for field, names in _PLY_COLUMNS.items() if getattr(points, field) is not None}
    properties = "".join(f"property float {name}\n" for names in held.values() for name in names)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n{properties}end_header\n"
    return header.encode() + np.column_stack([getattr(points, field) for field in held]).astype("<f4").tobytes()


def mesh_bytes(mesh: Mesh, kind: str) -> bytes:
    """Serialises a mesh as a file of one of the `MESH_TYPES`."""
    exported = require("trimesh", "meshes").Trimesh(mesh.vertices, mesh.faces, process=False).export(file_type=kind)
    return exported.encode() if isinstance(exported, str) else exported
