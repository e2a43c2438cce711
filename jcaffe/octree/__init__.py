"""Reads and writes O-CNN's octrees, builds them from points and meshes, and batches them for a net."""

from jcaffe.octree.batches import Batch
from jcaffe.octree.batching import batch, unbatch
from jcaffe.octree.building import build
from jcaffe.octree.files import read, write
from jcaffe.octree.meshes import Mesh
from jcaffe.octree.parts import part_iou, point_labels
from jcaffe.octree.points import Points
from jcaffe.octree.scanner import scan
from jcaffe.octree.surface import to_mesh, to_points
from jcaffe.octree.tree import Octree

__all__ = [
    "Batch",
    "Mesh",
    "Octree",
    "Points",
    "batch",
    "build",
    "part_iou",
    "point_labels",
    "read",
    "scan",
    "to_mesh",
    "to_points",
    "unbatch",
    "write",
]
