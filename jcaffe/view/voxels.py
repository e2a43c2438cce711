"""Draws an octree's levels as cubes, seen from a corner. Morton order is then the order from back to front."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jcaffe.errors import DataError
from jcaffe.extras import require
from jcaffe.octree import Batch, Octree, unbatch
from jcaffe.octree.keys import CORNERS, cells_of, morton
from jcaffe.view.chart import Chart, escaped, label_colours, new_figure
from jcaffe.view.formatting import counted

_ROTATIONS = {  # to axes of which the first two point to either side of the viewer, and the last points up
    "x": np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    "y": np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
    "z": np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]),  # ModelNet's objects face -y
}
_AZIMUTH, _ELEVATION = np.radians(33), np.radians(24)
_SCREEN = np.array(
    [
        [-np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0],
        [*-np.sin(_ELEVATION) * np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH)]), np.cos(_ELEVATION)],
    ]
).T
_FACES = np.stack(
    [np.roll([[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 0, 1]], axis, 1) for axis in range(3)]
)  # the near ones
_LIGHT = np.array([0.9, 0.74, 1.0])  # on each of them
_MOST_LEVELS, _MOST_OBJECTS, _MOST_COLUMNS = 4, 8, 4


class _Cubes(NamedTuple):
    cells: np.ndarray  # (3, n), in units of their side
    level: int
    colours: np.ndarray  # (n, 3)


def octree(
    octree: Octree | Batch | Sequence[Octree],
    *,
    levels: int | Iterable[int] | None = None,
    shapes: int | Iterable[int] | None = None,
    captions: Sequence[object] | None = None,
    up: str = "z",
) -> Chart:
    """Draws the non-empty nodes of octrees as cubes.

    The cubes are coloured by their labels if they have any, or else by their normals, or else by their height.

    Args:
        octree: an `Octree`, a `Batch`, or a list of them.
        levels: the levels to draw. By default they are the finest four of one object, or the finest one of several.
        shapes: the objects to draw, by their indices in the batch. By default they are the first eight.
        captions: a caption for each object that is drawn.
        up: the axis that points up: "x", "y" or "z".

    Raises:
        DataError: `octree` holds no octrees, or an option does not fit them.
    """
    parts: Any = octree if isinstance(octree, list | tuple) else [octree]
    if not parts or not all(isinstance(part, Octree | Batch) for part in parts):
        raise DataError(f"This draws an Octree, a Batch or a list of them, not {octree!r:.60}.")
    if up not in _ROTATIONS:
        raise DataError(f'up must be "x", "y" or "z", not {up!r}.')
    whole = [tree for part in parts for tree in unbatch(part)]
    chosen = _chosen(shapes, range(len(whole))[:_MOST_OBJECTS], len(whole), "shapes")
    count = min(whole[place].depth for place in chosen) + 1
    depths = _chosen(levels, range(count)[-1 if len(chosen) > 1 else -_MOST_LEVELS :], count, "levels")
    if captions is not None and len(captions) not in (len(chosen), len(whole)):
        raise DataError(f"There are {counted(len(captions), 'caption')} for {counted(len(chosen), 'object')}.")
    if captions is None:
        captions = [f"object {place}" * (len(whole) > 1) for place in chosen]
    elif len(captions) != len(chosen):
        captions = [captions[place] for place in chosen]

    columns = len(depths) if len(depths) > 1 else min(len(chosen), _MOST_COLUMNS)
    rows, side = -(-len(chosen) * len(depths) // columns), min(9.6 / columns, 3.6)
    title = f"The first {len(chosen)} of {len(whole)} objects" * (shapes is None and len(chosen) < len(whole))
    with new_figure(side * columns, (side + 0.2) * rows, title) as figure:
        for place, caption in zip(chosen, captions, strict=True):
            colours = _colours(whole[place], up)
            for depth in depths:
                cubes = list(_cubes(whole[place], depth, colours))
                axes = figure.add_subplot(rows, columns, len(figure.axes) + 1)
                _draw(axes, cubes, _ROTATIONS[up], side)
                nodes = counted(sum(len(each.colours) for each in cubes), "cell")
                axes.set_title(f"{escaped(caption)}\nlevel {depth}: {nodes}".strip(), fontsize=9)
    return Chart(figure)


def _chosen(given: int | Iterable[int] | None, default: range, count: int, name: str) -> list[int]:
    numbers = (
        list(default) if given is None else np.ravel(list(given) if isinstance(given, Iterable) else given).tolist()
    )
    if not numbers or not all(isinstance(number, int) and -count <= number < count for number in numbers):
        raise DataError(f"{name} must be numbers from 0 to {count - 1}, not {numbers}.")
    return [number % count for number in numbers]


def _colours(tree: Octree, up: str) -> list[np.ndarray]:
    """Returns the colours (nodes, 3) of each level. A node that has children takes the mean of their colours."""
    found: list[np.ndarray] = []
    for level, keys in reversed(list(enumerate(tree.keys()))):
        values = tree.values[level]
        if "label" in values and values["label"].max(initial=-1) >= 0:
            colours = label_colours(values["label"][0].astype(int))
        elif len(values.get("feature", ())) >= 3:
            normals = np.nan_to_num(_ROTATIONS[up] @ values["feature"][:3])
            colours = (normals / np.maximum(np.linalg.norm(normals, axis=0), 1e-30)).T * [-0.2, 0.1, 0.08]
            colours += [0.55, 0.74, 0.92]
        else:
            height = ((_ROTATIONS[up][-1] @ cells_of(keys))[:, None] + 0.5) / 2**level
            colours = (1 - height) * [0.3, 0.5, 0.92] + height * [0.6, 0.92, 0.8]
        if found:
            weights = _is_solid(tree, level + 1).reshape(-1, 8, 1)
            means = (found[-1].reshape(-1, 8, 3) * weights).sum(1) / np.maximum(weights.sum(1), 1)
            colours[tree.children[level] >= 0] = np.where(weights.any(1), means, 0.7)
        found.append(colours)
    return found[::-1]


def _is_solid(tree: Octree, level: int) -> np.ndarray:
    """Tells which nodes of a level are not empty.

    A node of an adaptive octree may hold a flat piece of the surface, and have no children.
    """
    is_pruned = tree.header.adaptive and tree.values[level].get("feature", np.zeros((1, 1)))[:3].any(0)
    return (tree.children[level] >= 0) | is_pruned


def _cubes(tree: Octree, depth: int, colours: Sequence[np.ndarray]) -> Iterator[_Cubes]:
    """Yields the cubes of level `depth`, and the larger ones that an adaptive octree does not split that far."""
    for level, keys in enumerate(tree.keys()[: depth + 1]):
        kept = _is_solid(tree, level) & ((tree.children[level] < 0) | (level == depth))
        yield _Cubes(cells_of(keys[kept]).astype(int), level, colours[level][kept])


def _draw(axes: Any, cubes: Sequence[_Cubes], rotation: np.ndarray, inches: float) -> None:
    depth, polygons, colours, keys = cubes[-1].level, [], [], []
    for cells, level, own in cubes:
        cells = rotation @ cells + (rotation.sum(1, keepdims=True) < 0) * (2**level - 1)
        for axis, step in enumerate(np.eye(3, dtype=int)[:, :, None]):
            is_seen = ~np.isin(morton(cells + step, level), morton(cells, level)) | (cells[axis] == 2**level - 1)
            polygons.append((cells.T[is_seen, None] + _FACES[axis]) / 2**level @ _SCREEN)
            colours.append(own[is_seen] * _LIGHT[axis])
            keys.append(morton(cells[:, is_seen] << depth - level, depth))
    back_to_front = np.concatenate(keys).argsort()
    faces, collections = np.concatenate(colours)[back_to_front].clip(0, 1), require("matplotlib.collections", "view")
    frame = np.array([(a, b) for a in CORNERS for b in CORNERS if (b - a).sum() == abs(b - a).sum() == 1]) @ _SCREEN
    axes.add_collection(collections.LineCollection(frame, colors="#d9dde5", linewidths=0.7, zorder=0))
    is_coarse = inches / 2**depth > 0.03  # finer faces get no outline, nor soft edges for the far side to show through
    style = {
        "facecolors": faces,
        "edgecolors": faces * 0.8 if is_coarse else "none",
        "antialiased": is_coarse,
        "linewidths": min(0.5, 5 * inches / 2**depth),
        "rasterized": True,
    }
    axes.add_collection(collections.PolyCollection(np.concatenate(polygons)[back_to_front], **style))
    axes.margins(0.01)
    axes.set_aspect("equal")
    axes.set_axis_off()
