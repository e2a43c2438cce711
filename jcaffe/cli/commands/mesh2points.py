"""Turn meshes into .points files, as a scanner would see them."""

import argparse

from jcaffe.cli import flags, octree_files, octree_flags
from jcaffe.cli.flags import flag
from jcaffe.errors import DataError, located
from jcaffe.octree import Mesh, read, scan
from jcaffe.octree.meshes import MESH_TYPES
from jcaffe.octree.scanner import RESOLUTION


def declare(parser: argparse.ArgumentParser) -> None:
    octree_flags.declare_files(parser)
    help = f"how many rays span a mesh; {RESOLUTION} unless given, which is enough for depth 7"
    flag(parser, "resolution", help, type=flags.positive, default=RESOLUTION)


def main(arguments: argparse.Namespace) -> None:
    def work(path: str, stem: str) -> None:
        mesh = read(path)
        with located(path):
            if not isinstance(mesh, Mesh):
                raise DataError("this is not a mesh.")
            points = scan(mesh, arguments.resolution)
        octree_files.write_new(f"{stem}.points", points)

    octree_files.for_each_file(arguments, MESH_TYPES, work)
