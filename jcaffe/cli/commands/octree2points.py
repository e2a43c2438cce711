"""Turn .octree files into oriented points, one for each node that holds a piece of the surface."""

import argparse

from jcaffe.cli import octree_files, octree_flags
from jcaffe.octree import to_points


def declare(parser: argparse.ArgumentParser) -> None:
    octree_flags.declare_surfaces(parser)


def main(arguments: argparse.Namespace) -> None:
    octree_files.write_surfaces(arguments, to_points, "points")
