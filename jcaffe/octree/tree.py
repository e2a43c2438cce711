"""Defines `Octree`, an octree in NumPy arrays on the host, with no padding."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from jcaffe.octree.keys import child_keys, root_keys
from jcaffe.plugins import display

PROPERTIES = ("key", "child", "neigh", "feature", "label", "split")
"""All that a file can hold for each node, in its order. The first three are integers."""

Values = dict[str, np.ndarray]
"""One level's "feature", "label" and "split", as far as it has them. Each is (channels, nodes)."""


@dataclass(frozen=True)
class Header:
    """The settings with which an octree was built, under the names of the builder's options."""

    full_depth: int
    adp_depth: int
    adaptive: bool = False
    key2xyz: bool = False
    node_dis: bool = False
    th_distance: float = 0.0
    th_normal: float = 0.0
    extrapolate: bool = False
    save_pts: bool = False
    first_level: int = 0  # a grown octree's file leaves out the levels above its first


@dataclass(frozen=True, eq=False)
class Octree:
    """The octree of one object, or of several whose nodes lie one after another in each level.

    `children[d][i]` is -1 if node i of level d is empty. Otherwise it is the node's rank r among those that are not,
    and its children are the nodes 8r to 8r + 7 of level d + 1.
    """

    header: Header
    children: tuple[np.ndarray, ...]
    values: tuple[Values, ...]
    boxes: np.ndarray  # (objects, 2, 3): the lowest and the highest corner of each object's cube
    stored_keys: tuple[np.ndarray, ...] | None = field(default=None, repr=False)  # as a file had them
    point_keys: np.ndarray | None = field(default=None, repr=False)  # if built here, each point's finest cell

    _repr_mimebundle_ = display("octree_bundle")

    @property
    def depth(self) -> int:
        """Gives the number of the finest level. The roots are level 0."""
        return len(self.children) - 1

    @property
    def size(self) -> int:
        """Gives the number of objects that it holds."""
        return len(self.children[0])

    @property
    def counts(self) -> tuple[int, ...]:
        """Gives the number of nodes in each level, empty ones included."""
        return tuple(map(len, self.children))

    @property
    def point_nodes(self) -> np.ndarray | None:
        """Gives the index of the finest node that each point fell in, or None if that is not known."""
        return None if self.point_keys is None else np.searchsorted(self.keys()[-1], self.point_keys)

    def keys(self, as_bytes: bool = False) -> list[np.ndarray]:
        """Returns the keys of each level's nodes, as Morton codes or, with `as_bytes`, as x, y and z bytes."""
        levels = [root_keys(self.size)]
        for children in self.children[:-1]:
            levels.append(child_keys(levels[-1][children >= 0], as_bytes))
        return levels

    def __repr__(self) -> str:
        return f"Octree(depth={self.depth}, shapes={self.size}, nodes={self.counts})"


def ranks(is_occupied: np.ndarray) -> np.ndarray:
    """Returns a level's `children` from a mask of its non-empty nodes."""
    return ranks_of(np.flatnonzero(is_occupied), len(is_occupied))


def ranks_of(occupied: np.ndarray, nodes: int) -> np.ndarray:
    """Returns the `children` of a level with so many `nodes`, from the indices of the non-empty ones."""
    children = np.full(nodes, -1, np.int32)
    children[occupied] = np.arange(len(occupied), dtype=np.int32)
    return children


def selected(values: Values, nodes: np.ndarray | slice) -> Values:
    """Returns a level's values at these nodes."""
    return {name: array[:, nodes] for name, array in values.items()}


def blank(name: str, channels: int, nodes: int) -> np.ndarray:
    """Returns a property's (channels, nodes) values for empty nodes: -1 for labels, and otherwise 0."""
    return np.full((channels, nodes), -1 if name == "label" else 0, np.float32)


def total_counts(octrees: Iterable[Octree]) -> np.ndarray:
    """Returns the number of nodes in each level, summed over the octrees."""
    return np.sum([octree.counts for octree in octrees], axis=0)
