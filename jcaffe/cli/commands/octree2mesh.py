"""Turn .octree files into meshes, with a polygon for each node that holds a piece of the surface."""

import argparse

from jcaffe.cli import octree_files, octree_flags
from jcaffe.cli.flags import flag
from jcaffe.octree import to_mesh
from jcaffe.octree.meshes import MESH_TYPES


def declare(parser: argparse.ArgumentParser) -> None:
    octree_flags.declare_surfaces(parser)
    flag(parser, "suffix", "the format; obj unless given", choices=MESH_TYPES, default="obj")


def main(arguments: argparse.Namespace) -> None:
    octree_files.write_surfaces(arguments, to_mesh, arguments.suffix)
