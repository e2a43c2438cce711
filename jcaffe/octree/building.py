"""Builds an octree from points, as O-CNN's `octree` tool does."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jcaffe.errors import DataError, located, suggest
from jcaffe.octree import files
from jcaffe.octree.averages import Samples, grouped, run_lengths, run_starts
from jcaffe.octree.keys import DEEPEST, cells_of, morton
from jcaffe.octree.meshes import Mesh
from jcaffe.octree.points import Points
from jcaffe.octree.pruning import pruned
from jcaffe.octree.scanner import RESOLUTION, scan
from jcaffe.octree.sphere import smallest_sphere, times
from jcaffe.octree.tree import Header, Octree, Values, blank, ranks_of

AXES = ("x", "y", "z")
DISPLACEMENT_SCALE = 2 / math.sqrt(3)


@dataclass(frozen=True)
class Options:
    """The options of O-CNN's octree builder, with its defaults. A bad value raises `DataError`."""

    depth: int = 6
    full_depth: int = 2
    axis: str = "y"
    offset: float = 0.55
    node_dis: bool = False
    node_feature: bool = False
    split_label: bool = False
    adaptive: bool = False
    adp_depth: int = 4
    th_distance: float = 2.0
    th_normal: float = 0.1
    key2xyz: bool = False
    save_pts: bool = False
    extrapolate: bool = False

    def __post_init__(self) -> None:
        for name in ("depth", "full_depth", "adp_depth"):
            if not isinstance(value := getattr(self, name), int | np.integer) or not 1 <= value <= DEEPEST:
                raise DataError(f"{name} must be a whole number from 1 to {DEEPEST}, not {value!r}.")
        for name in ("offset", "th_distance", "th_normal"):
            if not isinstance(value := getattr(self, name), int | float | np.number) or not 0 <= value < math.inf:
                raise DataError(f"{name} must be a number that is not negative, not {value!r}.")
        if self.axis not in AXES:
            raise DataError(f'axis must be "x", "y" or "z", not {self.axis!r}.')
        if self.adaptive and self.adp_depth < self.full_depth:
            raise DataError(f"adp_depth is {self.adp_depth}, but the levels down to {self.full_depth} must stay full.")
        if self.extrapolate:
            raise DataError("Not supported: extrapolate.")

    @property
    def header(self) -> Header:
        """Gives the header of an octree that is built with these options.

        The depths are clamped: O-CNN refuses a file unless full_depth <= adp_depth <= depth, even if it is not
        adaptive.
        """
        full, adp = min(self.full_depth, self.depth), min(max(self.adp_depth, self.full_depth), self.depth)
        switches = bool(self.adaptive), bool(self.key2xyz), bool(self.node_dis)
        limits = float(np.float32(self.th_distance)), float(np.float32(self.th_normal))
        return Header(int(full), int(adp), *switches, *limits, save_pts=bool(self.save_pts))


def build(
    points: Any,
    normals: Any = None,
    features: Any = None,
    labels: Any = None,
    *,
    rot_num: int | None = None,
    up: str | None = None,
    **options: Any,
) -> Any:
    """Builds an `Octree` from `Points`, arrays, a `Mesh`, or a file that holds points or a mesh.

    `points` (n, 3) as an array may come with `normals` (n, 3), `features` (n, channels) and `labels` (n,). The
    `options` are those of O-CNN's builder: see `Options`.

    With `rot_num`, it returns a list of that many poses, rotated evenly about `axis`. `up` names the object's upright
    axis. The object is then rotated to stand along z, and its poses turn about that.

    Raises `DataError` if an option is unknown or wrong, or the points make no octree.
    """
    known = [option.name for option in fields(Options)]
    for name in options.keys() - known:
        raise DataError(f'build has no option "{name}".{suggest(name, known)}')
    if hasattr(points, "vertices") and hasattr(points, "faces"):  # such as trimesh's
        points = Mesh(points.vertices, points.faces)
    if not isinstance(points, Points | Mesh | Octree | str | os.PathLike):
        points = Points(points, normals, features, labels)
    elif not (normals is None and features is None and labels is None):
        raise DataError("normals, features and labels go with an array of points. Give options by their names.")
    octrees = poses(points, options_for(up, **options), 1 if rot_num is None else rot_num, up)
    return octrees[0] if rot_num is None else octrees


def options_for(up: str | None, **options: Any) -> Options:
    """Returns the `Options` for objects whose upright axis is `up`. Raises `DataError` if `axis` conflicts with it."""
    if up not in (None, *AXES):
        raise DataError(f'up must be "x", "y" or "z", not {up!r}.')
    if up and options.setdefault("axis", "z") != "z":
        raise DataError("give up or axis, not both: an object that has been stood upright turns about z.")
    return Options(**options)


def poses(source: Any, options: Options, count: int, up: str | None = None) -> list[Octree]:
    """Builds `count` octrees, rotated evenly about `options.axis`, from `Points`, a `Mesh` or a file of either."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise DataError(f"rot_num must be a whole number above 0, not {count!r}.")
    if isinstance(source, str | os.PathLike):
        contents = files.read(source)
        with located(source):
            return poses(contents, options, count, up)
    if isinstance(source, Octree):
        raise DataError("this is an octree already, not points or a mesh.")
    points = as_points(upright(source, up), options.depth)
    if options.adaptive and points.normals is None:
        raise DataError("an adaptive octree is pruned by normals, but the points have none.")
    return [_octree(points, options, *pose) for pose in _normalized_poses(points, options, count)]


def as_points(geometry: Any, depth: int) -> Any:
    """Returns points as they are, and scans a mesh finely enough that no cell at this depth is missed."""
    return scan(geometry, max(RESOLUTION, 3 * 2**depth // 2)) if isinstance(geometry, Mesh) else geometry


def upright(geometry: Any, up: str | None, back: bool = False) -> Any:
    """Rotates points or a mesh by the quarter turn that brings the axis `up` onto z, which is up in ModelNet.

    With `back`, it undoes that rotation.
    """
    if up in (None, "z"):
        return geometry
    turn = _rotation("x", 4).round().T if up == "y" else _rotation("y", 4).round()
    turn = turn.T if back else turn
    if isinstance(geometry, Mesh):
        return replace(geometry, vertices=geometry.vertices @ turn)
    return replace(
        geometry, points=geometry.points @ turn, normals=None if geometry.normals is None else geometry.normals @ turn
    )


def _normalized_poses(points: Points, options: Options, count: int) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
    """Yields, for each pose, the (3, n) positions in units of finest cells, the normals and the bounding box."""
    positions = np.ascontiguousarray(points.points.T)
    normals = None if points.normals is None else np.ascontiguousarray(points.normals.T)
    centre, radius = smallest_sphere(positions)
    if not 1e-30 < radius < 1e30:
        raise DataError(f"the points have no extent that can be divided into cells: their radius is {radius:g}.")
    if np.spacing(np.float32(np.abs(centre).max())) > radius / 2**options.depth / 2:
        raise DataError("the points are too far from the origin for float32 to tell them apart. Subtract their mean.")
    if normals is not None and not 0 < (longest := np.abs(normals).max()) < 4:
        raise DataError(f"normals need a length of about 1, but the largest value in these is {longest:g}.")
    positions = positions - centre.astype(np.float32)[:, None]
    shift = options.offset * 2 * radius / 2**options.depth
    radius += shift
    if normals is not None:  # the two faces of a thin sheet move into different cells
        positions += np.float32(shift) * normals
    box = np.array([[centre - radius, centre + radius]], np.float32)
    for pose in range(count):
        if pose:
            turn = _rotation(options.axis, count)
            positions, normals = times(turn, positions), None if normals is None else times(turn, normals)
        in_cells = positions + np.float32(radius)
        in_cells *= np.float32(2**options.depth / (2 * radius))
        yield in_cells, normals, box


def _rotation(axis: str, count: int) -> np.ndarray:
    cos, sin = math.cos(2 * math.pi / count), math.sin(2 * math.pi / count)
    return np.roll(np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], np.float32), AXES.index(axis), (0, 1))


def _octree(points: Points, options: Options, positions: np.ndarray, normals: Any, box: np.ndarray) -> Octree:
    depth, header = options.depth, options.header
    keys = morton(positions, depth)
    # With its index in the low bits, a plain sort of the keys is stable, and far quicker than argsort.
    bits = len(keys).bit_length()
    kind: Any = np.int32 if 3 * depth + bits < 32 else np.int64
    packed = keys.astype(kind, copy=False) << bits | np.arange(len(keys), dtype=kind)
    packed.sort()
    order = (packed & 2**bits - 1).astype(np.intp)
    features = None if points.features is None else points.features.T
    arrays = positions if options.node_dis or options.save_pts else None, normals, features, points.labels
    finest, _ = grouped(
        Samples(packed >> bits, *(x if x is None else x.take(order, -1, mode="clip") for x in arrays)), 0
    )

    everywhere = options.node_feature or options.adaptive
    coarser = {level: grouped(finest, depth - level) for level in range(depth if everywhere else 0)}
    children, values = [], []
    for level, (count, indices) in enumerate(_occupied_nodes(finest.keys, depth, header.full_depth)):
        occupied = np.arange(count) if level < header.full_depth else indices
        children.append(ranks_of(occupied, count))
        nodes = finest if level == depth else coarser[level][0] if everywhere else None
        values.append({} if nodes is None else _values(nodes, options, 2 ** (depth - level), indices, count))
        if options.split_label:
            values[level]["split"] = (children[level] >= 0)[None].astype(np.float32)

    octree = Octree(header, tuple(children), tuple(values), box, point_keys=keys)
    return pruned(octree, finest, coarser) if options.adaptive else octree


def _occupied_nodes(keys: np.ndarray, depth: int, full_depth: int) -> list[tuple[int, np.ndarray]]:
    """Returns each level's node count and the indices of its non-empty nodes, from the keys of the finest ones."""
    levels = []
    for level in range(depth, -1, -1):
        starts = run_starts(parents := keys >> 3)
        if level <= full_depth:
            levels.append((8**level, keys))
        else:
            firsts = np.repeat(np.arange(0, 8 * len(starts), 8), run_lengths(starts, len(keys)))
            levels.append((8 * len(starts), firsts | keys & 7))
        keys = parents[starts]
    return levels[::-1]


def _values(nodes: Samples, options: Options, side: int, indices: np.ndarray, count: int) -> Values:
    """Returns the features and labels of a level with `count` nodes, each `side` finest cells wide."""
    parts = [nodes.normals]
    if options.node_dis:
        away = nodes.positions / side - cells_of(nodes.keys).astype(np.float32) - 0.5
        if nodes.normals is None:
            parts += [away, np.full((1, len(indices)), DISPLACEMENT_SCALE)]
        else:
            parts.append((away * nodes.normals).sum(0, keepdims=True) * DISPLACEMENT_SCALE)
    parts += [nodes.features, nodes.positions / side if options.save_pts else None]
    values = {}
    for name, arrays in (("feature", parts), ("label", [None if nodes.labels is None else nodes.labels[None]])):
        if rows := [row for array in arrays if array is not None for row in array]:
            values[name] = blank(name, len(rows), count)
            for channel, row in zip(values[name], rows, strict=True):
                channel[indices] = row
    return values
